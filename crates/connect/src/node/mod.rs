//! The client of the node program.

mod link;
mod shell;
mod start;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pvelink_model::protocol::{self, Admin, Answer, Greeting, Member, Reply, Request};
use pvelink_model::snippet::SnippetRequest;
use pvelink_model::text::printable;
use pvelink_model::{Details, Guest, GuestReport, NodeName, Question, Vmid};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use crate::ssh::{Said, Ssh};
use crate::{Error, until_admitted};
use link::Link;
pub use start::Program;
use start::{Input, Process};

/// How long a node may take to read its own files.
const READ: Duration = Duration::from_secs(15);
/// How long it may take over a sweep or a change.
const WORK: Duration = Duration::from_secs(90);

/// A running node program. Clones share the connection, which ends with the last of them.
#[derive(Clone)]
pub struct Node {
    link: Arc<Link>,
    relayed: bool,
    /// Set once the node stops answering, although the connection that leads to it stays open.
    is_lost: Arc<AtomicBool>,
    greeting: Greeting,
}

impl Node {
    /// Starts the program through `ssh`, or else on this machine.
    pub async fn start(
        ssh: Option<&Ssh>,
        program: Program,
        interactive: bool,
    ) -> Result<Self, Error> {
        let start = || Process::start(ssh, program, interactive);
        Self::over(
            until_admitted(start, |outcome| matches!(outcome, Err(Error::HungUp { .. }))).await?,
        )
    }

    /// Starts the program in the shell of the node that answers `api`, whose login is root's.
    pub async fn start_in_shell(
        api: &pvelink_api::Client,
        program: Program,
    ) -> Result<Self, Error> {
        Self::over(Process::start_in_shell(api, program).await?)
    }

    fn over((process, stdin, greeting): (Process, Input, Greeting)) -> Result<Self, Error> {
        Self {
            link: Arc::new(Link::new(process, stdin)),
            relayed: false,
            is_lost: Arc::default(),
            greeting,
        }
        .checked()
    }

    /// Another member of the cluster, reached through this one.
    pub async fn relay_to(&self, name: &NodeName) -> Result<Self, Error> {
        let greeting = Greeting { node: name.clone(), ..self.greeting.clone() };
        let other =
            Self { link: Arc::clone(&self.link), relayed: true, is_lost: Arc::default(), greeting };
        let greet = || other.call(Request::Greet, READ);
        match until_admitted(greet, |outcome| outcome.as_ref().is_err_and(was_relay_turned_away))
            .await?
        {
            Reply::Greeting(greeting) => Self { greeting, ..other }.checked(),
            _ => Err(other.outdated()),
        }
    }

    pub fn greeting(&self) -> &Greeting {
        &self.greeting
    }

    pub fn name(&self) -> &NodeName {
        &self.greeting.node
    }

    pub fn is_alive(&self) -> bool {
        self.link.ended().is_none() && !self.is_lost.load(Ordering::Relaxed)
    }

    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        match self.call(Request::Cluster, READ).await? {
            Reply::Cluster(members) => Ok(members),
            _ => Err(self.outdated()),
        }
    }

    /// The guests of the whole cluster that this login may see: all, or those of `vmids`.
    pub async fn guests(&self, vmids: Option<Vec<Vmid>>) -> Result<Vec<Guest>, Error> {
        match self.call(Request::Guests { vmids }, READ).await? {
            Reply::Guests(guests) => Ok(guests),
            _ => Err(self.outdated()),
        }
    }

    pub async fn details(&self, vmids: Vec<Vmid>) -> Result<Vec<(Vmid, Details)>, Error> {
        match self.call(Request::Details { vmids }, READ).await? {
            Reply::Details(details) => Ok(details),
            _ => Err(self.outdated()),
        }
    }

    /// Whether this node has a snippet, or `None` if it cannot tell.
    pub async fn has_snippet(&self, volume: &str) -> Result<Option<bool>, Error> {
        match self.call(Request::HasSnippet { volume: volume.to_owned() }, READ).await? {
            Reply::Exists(exists) => Ok(exists),
            _ => Err(self.outdated()),
        }
    }

    /// The reply is never `Failed` or `Unsupported`: those are errors.
    pub async fn snippet(&self, request: SnippetRequest) -> Result<Reply, Error> {
        self.call(Request::Snippet(request), WORK).await
    }

    /// Asks about guests of this node.
    pub fn find(&self, vmids: Vec<Vmid>, question: Question) -> Reports {
        let limit = (!question.watch).then_some(WORK);
        Reports { pending: self.send(Request::Find { vmids, question }), limit }
    }

    /// The reply is never `Failed` or `Unsupported`: those are errors.
    pub async fn admin(&self, request: Admin) -> Result<Reply, Error> {
        self.call(Request::Admin(request), WORK).await
    }

    /// The error for a reply that does not fit its request.
    pub fn outdated(&self) -> Error {
        Error::Outdated { node: self.name().clone(), version: printable(&self.greeting.version) }
    }

    fn checked(self) -> Result<Self, Error> {
        if self.greeting.protocol == protocol::VERSION { Ok(self) } else { Err(self.outdated()) }
    }

    async fn call(&self, request: Request, limit: Duration) -> Result<Reply, Error> {
        self.send(request).reply(Some(limit)).await
    }

    fn send(&self, request: Request) -> Pending {
        tracing::trace!("to {}: {request:?}", self.name());
        let (id, replies) = self.link.call(self.relay(), request);
        Pending { node: self.clone(), id, replies }
    }

    fn relay(&self) -> Option<NodeName> {
        self.relayed.then(|| self.name().clone())
    }
}

/// The first node quotes the last line of its own `ssh`. A newer `ssh` says nothing of a hang-up.
fn was_relay_turned_away(error: &Error) -> bool {
    let Error::Failed { message, .. } = error else { return false };
    message
        .lines()
        .map(str::trim)
        .any(|line| Said::is_hang_up(line) || line == "the connection ended")
}

/// The answers to [`Node::find`]. Dropping this ends the search.
pub struct Reports {
    pending: Pending,
    limit: Option<Duration>,
}

impl Reports {
    /// The next report, or `None` once every guest has had one and none is being watched.
    pub async fn next(&mut self) -> Result<Option<GuestReport>, Error> {
        let reply = self.pending.reply(self.limit).await;
        // Otherwise each further search would have the first node wait for this one again.
        if reply.is_err() && self.pending.node.relayed {
            self.pending.node.is_lost.store(true, Ordering::Relaxed);
        }
        match reply? {
            Reply::Report(report) => Ok(Some(report)),
            Reply::Done => Ok(None),
            _ => Err(self.pending.node.outdated()),
        }
    }
}

struct Pending {
    node: Node,
    id: u64,
    replies: UnboundedReceiver<Answer>,
}

impl Pending {
    async fn reply(&mut self, limit: Option<Duration>) -> Result<Reply, Error> {
        let node = self.node.name().clone();
        let limit = limit.unwrap_or(Duration::MAX);
        match timeout(limit, self.replies.recv()).await {
            Err(_) => {
                self.node.is_lost.store(true, Ordering::Relaxed);
                Err(Error::TimedOut { node, seconds: limit.as_secs() })
            }
            Ok(None) => Err(Error::Lost { node, said: self.node.link.ended().unwrap_or_default() }),
            Ok(Some(Answer { reply: Reply::Failed(message), hint, .. })) => {
                let message = message.lines().map(printable).collect::<Vec<_>>().join("\n");
                Err(Error::Failed { node, message, hint })
            }
            Ok(Some(Answer { reply: Reply::Unsupported, .. })) => Err(self.node.outdated()),
            Ok(Some(answer)) => Ok(answer.reply),
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.node.link.cancel(self.id, self.node.relay());
    }
}
