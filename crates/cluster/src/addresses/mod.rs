//! Finding guests' addresses across a cluster: each node is asked about its own guests.

mod answer;

use std::collections::BTreeMap;
use std::time::Duration;

use pvelink_connect::Nodes;
use pvelink_model::{
    Code, Guest, GuestReport, NodeName, Problem, Question, SelectError, Selector, Vmid,
};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

pub use answer::shared_macs;

/// While waiting: how often to look for guests that have moved, and to retry a node that failed.
const RELIST: Duration = Duration::from_millis(500);
/// How long past the end of a wait a node may take over its first answer.
const GRACE: Duration = Duration::from_secs(25);

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub selector: Selector,
    pub question: Question,
    /// Keep asking for this long, until every guest has a verified address.
    pub wait: Option<Duration>,
    /// Accept only an address that a lease, the config or the caller names.
    pub strict: bool,
    /// Where there is no verified address, accept one that is only configured or allocated.
    pub unverified: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Node(#[from] pvelink_connect::Error),
    #[error(transparent)]
    Select(#[from] SelectError),
}

/// A report for each guest selected, in order of vmid. A guest without an address is no error: its
/// report says why. `progress` sees the reports so far, whenever they change during a wait.
pub async fn find(
    nodes: &Nodes,
    request: &Request,
    mut progress: impl FnMut(&[GuestReport]),
) -> Result<Vec<GuestReport>, Error> {
    let end = Instant::now() + request.wait.unwrap_or_default();
    let guests = request.selector.select(&nodes.first().guests(None).await?)?;
    let (sender, mut events) = unbounded_channel();
    let mut search = Search {
        nodes,
        question: Question { watch: request.wait.is_some(), ..request.question.clone() },
        entries: BTreeMap::new(),
        events: sender,
        tasks: JoinSet::new(),
    };
    search.follow(guests);
    if request.wait.is_some() {
        search.keep_listing();
    }
    loop {
        let reports =
            answer::compose(search.entries.values().map(Entry::report).collect(), request);
        let now = Instant::now();
        let all_heard = search.entries.values().all(|entry| entry.probed.is_some());
        let all_found = reports.iter().all(|report| report.problem.is_none());
        if all_heard && (all_found || now >= end) || now >= end + GRACE {
            return Ok(answer::finish(reports, request));
        }
        progress(&reports);
        tokio::select! {
            Some(event) = events.recv() => search.handle(event),
            () = sleep_until(if now < end { end } else { end + GRACE }) => {}
        }
        while let Ok(event) = events.try_recv() {
            search.handle(event);
        }
    }
}

struct Search<'a> {
    nodes: &'a Nodes,
    question: Question,
    entries: BTreeMap<Vmid, Entry>,
    events: UnboundedSender<Event>,
    /// Dropping these ends every watch.
    tasks: JoinSet<()>,
}

struct Entry {
    guest: Guest,
    /// The latest word from the node that the guest is on.
    probed: Option<GuestReport>,
    is_being_asked: bool,
}

enum Event {
    Listed(Vec<Guest>),
    Report(GuestReport),
    /// The node has stopped speaking of these guests, and why if it failed.
    Ended(NodeName, Vec<Vmid>, Option<pvelink_connect::Error>),
}

impl Entry {
    fn report(&self) -> GuestReport {
        self.probed.clone().unwrap_or_else(|| {
            let message = format!("{} gave no answer; check its load", self.guest.node);
            GuestReport::failed(self.guest.clone(), Problem::new(Code::NodeUnreachable, message))
        })
    }
}

impl Search<'_> {
    fn handle(&mut self, event: Event) {
        match event {
            Event::Listed(guests) => self.follow(guests),
            Event::Report(report) => {
                let entry = self.entries.get_mut(&report.guest.vmid);
                if let Some(entry) = entry.filter(|entry| entry.guest.node == report.guest.node) {
                    entry.probed = Some(report);
                }
            }
            Event::Ended(node, vmids, error) => {
                let failure = error.map(|error| answer::unreachable(&error));
                for entry in self
                    .entries
                    .values_mut()
                    .filter(|entry| entry.guest.node == node && vmids.contains(&entry.guest.vmid))
                {
                    entry.is_being_asked = false;
                    if failure.is_some() || entry.probed.is_none() {
                        let problem = failure.clone().unwrap_or_else(Problem::moved);
                        entry.probed = Some(GuestReport::failed(entry.guest.clone(), problem));
                    }
                }
            }
        }
    }

    /// Asks each guest's node, unless it is being asked already.
    fn follow(&mut self, guests: Vec<Guest>) {
        let mut by_node = BTreeMap::<NodeName, Vec<Vmid>>::new();
        for guest in guests {
            let earlier =
                self.entries.remove(&guest.vmid).filter(|entry| entry.guest.node == guest.node);
            if !earlier.as_ref().is_some_and(|entry| entry.is_being_asked) {
                by_node.entry(guest.node.clone()).or_default().push(guest.vmid);
            }
            let probed = earlier.and_then(|entry| entry.probed);
            self.entries.insert(guest.vmid, Entry { guest, probed, is_being_asked: true });
        }
        for (name, vmids) in by_node {
            let (nodes, question, events) =
                (self.nodes.clone(), self.question.clone(), self.events.clone());
            self.tasks.spawn(async move {
                let asked = async {
                    let mut reports = nodes.get(&name).await?.find(vmids.clone(), question);
                    while let Some(report) = reports.next().await? {
                        let _ = events.send(Event::Report(report));
                    }
                    Ok(())
                };
                let error = asked.await.err();
                let _ = events.send(Event::Ended(name, vmids, error));
            });
        }
    }

    /// Follows guests as they migrate.
    fn keep_listing(&mut self) {
        let (nodes, events) = (self.nodes.clone(), self.events.clone());
        let vmids: Vec<Vmid> = self.entries.keys().copied().collect();
        self.tasks.spawn(async move {
            loop {
                sleep(RELIST).await;
                let listed = async {
                    nodes.get(nodes.first().name()).await?.guests(Some(vmids.clone())).await
                };
                match listed.await {
                    Ok(guests) => drop(events.send(Event::Listed(guests))),
                    Err(error) => tracing::info!("cannot list the guests: {error}"),
                }
            }
        });
    }
}
