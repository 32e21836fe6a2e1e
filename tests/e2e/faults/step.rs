//! The kinds of fault, the steps that they hit, and the stand-ins that bring them about.

use std::cell::Cell;
use std::fmt;
use std::path::Path;

use pvelink_lab_awx::{Awx, Fault};
use pvelink_tests::wait_until;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Drop,
    LoseReply,
    Error,
    Timeout,
    LockTimeout,
    ExpiredTicket,
    Interrupt,
    Kill,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Drop,
        Self::LoseReply,
        Self::Error,
        Self::Timeout,
        Self::LockTimeout,
        Self::ExpiredTicket,
        Self::Interrupt,
        Self::Kill,
    ];

    /// It arrives while the step's request is under way.
    pub fn signal(self) -> Option<&'static str> {
        match self {
            Self::Interrupt => Some("INT"),
            Self::Kill => Some("KILL"),
            _ => None,
        }
    }

    fn at_proxmox(self) -> &'static str {
        match self {
            Self::Drop => "drop",
            Self::LoseReply => "lose-reply",
            Self::Error => "error",
            Self::Timeout => "timeout",
            Self::LockTimeout => "lock-timeout",
            Self::ExpiredTicket => "expired-ticket",
            Self::Interrupt | Self::Kill => "hold",
        }
    }

    fn at_awx(self) -> Fault {
        match self {
            Self::Drop => Fault::Drop,
            Self::LoseReply => Fault::LoseReply,
            Self::Error => Fault::Status(500),
            Self::Timeout => Fault::Timeout,
            // AWX sets no limit on the wait for a row's lock. uWSGI ends the worker after 115 s,
            // which undoes the request's transaction and leaves nginx with no reply.
            Self::LockTimeout => Fault::Status(502),
            Self::ExpiredTicket => Fault::Status(401),
            Self::Interrupt | Self::Kill => Fault::Hang,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.signal() {
            Some(name) => write!(f, "SIG{name}"),
            None => f.write_str(self.at_proxmox()),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Token,
    Ticket,
    /// A call of `pvesh`, over SSH.
    Pvesh,
    /// Any other step of an SSH session.
    Ssh,
    Awx,
}

#[derive(PartialEq)]
pub struct Step {
    way: Way,
    method: String,
    path: String,
    /// At Proxmox, the writes before it: polling makes the number of reads vary, so of those that
    /// are alike only the first is a step. At AWX, the requests before it that start alike.
    after: usize,
}

impl Step {
    fn is_write(&self) -> bool {
        !["GET", "SSH"].contains(&&*self.method) && !self.path.ends_with("/ticket")
    }

    pub fn can_meet(&self, kind: Kind) -> bool {
        let (way, path) = (self.way, &*self.path);
        let is_login = way == Way::Ssh && (path == "login" || path.starts_with("reach/"));
        match kind {
            Kind::Drop | Kind::Interrupt | Kind::Kill => true,
            Kind::LoseReply => !is_login,
            Kind::Error => !is_login && path != "upload",
            Kind::Timeout => !matches!(way, Way::Pvesh | Way::Ssh),
            Kind::LockTimeout => {
                self.is_write() && !path.contains("/storage/") && !path.ends_with("/termproxy")
            }
            Kind::ExpiredTicket => way == Way::Ticket || way == Way::Awx && path != "/api/",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} after {}", self.method, self.path, self.after)
    }
}

/// Runs a tool of `pve`, or throws a switch of `api`, and starts no process for it.
#[track_caller]
pub fn on_node(line: &str) -> String {
    let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
    let output = pvelink_lab_api::run_remotely(Path::new("/run/lab/api.socket"), "pve", &words);
    let output = output.unwrap();
    assert!(output.code == 0, "{line}: {output:?}");
    output.stdout
}

/// The stand-ins that a command talks to.
pub struct Servers<'a> {
    awx: Option<&'a Awx>,
    /// How much of Proxmox's log is about earlier runs.
    past: Cell<usize>,
}

impl<'a> Servers<'a> {
    pub fn new(awx: Option<&'a Awx>) -> Self {
        Self { awx, past: Cell::new(0) }
    }

    /// Forgets the faults and the requests so far.
    pub fn clear(&self) {
        on_node("api clear");
        self.past.set(self.past.get() + self.requests().len());
        self.awx.inspect(|awx| awx.clear()).map(Awx::take_log);
    }

    /// Those since [`Self::clear`].
    pub fn requests(&self) -> Vec<Value> {
        let log = on_node(&format!("api log --skip {}", self.past.get()));
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn steps(&self) -> Vec<Step> {
        let (mut steps, mut writes) = (Vec::new(), 0);
        for request in self.requests() {
            let [via, method, path] =
                ["via", "method", "path"].map(|it| request[it].as_str().unwrap());
            let way = match via {
                "ssh" if method == "SSH" => Way::Ssh,
                "ssh" | "pvesh" => Way::Pvesh,
                _ if request["user"] == "root@pam" => Way::Ticket,
                _ => Way::Token,
            };
            let step = Step { way, method: method.into(), path: general(path), after: writes };
            writes += usize::from(via != "ssh" && step.is_write());
            // `pvesh` is in the log twice: as its call passes SSH, and as it runs.
            if via != "pvesh" && !steps.contains(&step) {
                steps.push(step);
            }
        }
        let log = self.awx.map(Awx::take_log).unwrap_or_default();
        steps.extend(log.iter().enumerate().map(|(place, line)| {
            let after = log[..place].iter().filter(|earlier| earlier.starts_with(line)).count();
            let (method, path) = line.split_once(' ').unwrap();
            Step { way: Way::Awx, method: method.into(), path: path.into(), after }
        }));
        steps
    }

    pub fn order(&self, kind: Kind, Step { way, method, path, after }: &Step) {
        self.clear();
        let via = match (way, kind) {
            (Way::Awx, _) => {
                return self.awx.unwrap().fault(kind.at_awx(), &format!("{method} {path}"), *after);
            }
            (Way::Token | Way::Ticket, _) => "api",
            (Way::Ssh, _) | (Way::Pvesh, Kind::Drop | Kind::LoseReply) => "ssh",
            (Way::Pvesh, _) => "cli",
        };
        let fault = kind.at_proxmox();
        on_node(&format!(
            "api fault {fault} --via {via} --after {after} --method {method} --path {path}"
        ));
    }

    pub fn is_met(&self, kind: Kind, step: &Step) -> bool {
        if step.way == Way::Awx {
            return !self.awx.unwrap().has_faults();
        }
        self.hit().is_some_and(|it| kind != Kind::ExpiredTicket || it["user"].is_null())
    }

    /// Lets a request run that has been held.
    pub fn release(&self) {
        on_node("api clear");
        wait_until("the request has run", || self.hit().is_none_or(|it| !it["status"].is_null()));
    }

    fn hit(&self) -> Option<Value> {
        self.requests().into_iter().find(|request| request["fault"] == true)
    }
}

/// The names of tasks and tokens differ from run to run.
fn general(path: &str) -> String {
    let is_token = |part: &str| part.starts_with('k') && path.contains("/token/");
    let parts =
        path.split('/').map(|it| if it.starts_with("UPID") || is_token(it) { "*" } else { it });
    parts.collect::<Vec<_>>().join("/")
}
