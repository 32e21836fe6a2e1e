//! Defines the kinds of fault and the steps of a command, and injects a fault through the stand-in
//! servers.

use std::cell::Cell;
use std::fmt;
use std::path::Path;

use pvelink_lab_awx::{AwxFault, AwxStandIn};
use pvelink_tests::wait_until;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum FaultKind {
    Drop,
    LoseReply,
    Error,
    Timeout,
    LockTimeout,
    ExpiredTicket,
    Interrupt,
    Kill,
}

impl FaultKind {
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

    /// The signal that this fault sends while the step's request is in progress, if any.
    pub fn signal(self) -> Option<&'static str> {
        match self {
            Self::Interrupt => Some("INT"),
            Self::Kill => Some("KILL"),
            _ => None,
        }
    }

    fn proxmox_fault(self) -> &'static str {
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

    fn awx_fault(self) -> AwxFault {
        match self {
            Self::Drop => AwxFault::Drop,
            Self::LoseReply => AwxFault::LoseReply,
            Self::Error => AwxFault::Status(500),
            Self::Timeout => AwxFault::Timeout,
            // AWX sets no limit on the wait for a row's lock. uWSGI ends the worker after 115 s,
            // which undoes the request's transaction and leaves nginx with no reply.
            Self::LockTimeout => AwxFault::Status(502),
            Self::ExpiredTicket => AwxFault::Status(401),
            Self::Interrupt | Self::Kill => AwxFault::Hang,
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.signal() {
            Some(name) => write!(f, "SIG{name}"),
            None => f.write_str(self.proxmox_fault()),
        }
    }
}

/// How a step's request reaches its server.
#[derive(Clone, Copy, PartialEq)]
enum StepTransport {
    Token,
    Ticket,
    /// A call of `pvesh`, over SSH.
    Pvesh,
    /// Any other step of an SSH session.
    Ssh,
    Awx,
}

/// One request of a command, at which a fault can be injected.
#[derive(PartialEq)]
pub struct FaultStep {
    transport: StepTransport,
    method: String,
    path: String,
    /// How many requests precede this step. For Proxmox only writes are counted, because polling
    /// makes the number of reads vary; of identical reads between two writes, only the first is a
    /// step. For AWX, earlier requests that start with the same method and path are counted.
    preceding: usize,
}

impl FaultStep {
    fn is_write(&self) -> bool {
        !["GET", "SSH"].contains(&&*self.method) && !self.path.ends_with("/ticket")
    }

    /// Whether this kind of fault can occur at this step.
    pub fn can_have(&self, kind: FaultKind) -> bool {
        let (transport, path) = (self.transport, &*self.path);
        let is_login =
            transport == StepTransport::Ssh && (path == "login" || path.starts_with("reach/"));
        match kind {
            FaultKind::Drop | FaultKind::Interrupt | FaultKind::Kill => true,
            FaultKind::LoseReply => !is_login,
            FaultKind::Error => !is_login && path != "upload",
            FaultKind::Timeout => !matches!(transport, StepTransport::Pvesh | StepTransport::Ssh),
            FaultKind::LockTimeout => {
                self.is_write() && !path.contains("/storage/") && !path.ends_with("/termproxy")
            }
            FaultKind::ExpiredTicket => {
                transport == StepTransport::Ticket
                    || transport == StepTransport::Awx && path != "/api/"
            }
        }
    }
}

impl fmt::Display for FaultStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} after {}", self.method, self.path, self.preceding)
    }
}

/// Runs a Proxmox tool on `pve` (such as `pvesh ...`), or a control command of the stand-in
/// (`api ...`), without starting a process.
#[track_caller]
pub fn on_node(line: &str) -> String {
    let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
    let output = pvelink_lab_api::run_remotely(Path::new("/run/lab/api.socket"), "pve", &words);
    let output = output.unwrap();
    assert!(output.code == 0, "{line}: {output:?}");
    output.stdout
}

/// The stand-ins that a command talks to.
pub struct StandIns<'a> {
    awx: Option<&'a AwxStandIn>,
    /// How many entries of the Proxmox request log belong to earlier runs.
    skipped_requests: Cell<usize>,
}

impl<'a> StandIns<'a> {
    pub fn new(awx: Option<&'a AwxStandIn>) -> Self {
        Self { awx, skipped_requests: Cell::new(0) }
    }

    /// Forgets the faults and the requests so far.
    pub fn clear(&self) {
        on_node("api clear");
        self.skipped_requests.set(self.skipped_requests.get() + self.requests().len());
        self.awx.inspect(|awx| awx.clear()).map(AwxStandIn::take_log);
    }

    /// The requests to Proxmox since [`Self::clear`].
    pub fn requests(&self) -> Vec<Value> {
        let log = on_node(&format!("api log --skip {}", self.skipped_requests.get()));
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn steps(&self) -> Vec<FaultStep> {
        let (mut steps, mut writes) = (Vec::new(), 0);
        for request in self.requests() {
            let [via, method, path] =
                ["via", "method", "path"].map(|it| request[it].as_str().unwrap());
            let transport = match via {
                "ssh" if method == "SSH" => StepTransport::Ssh,
                "ssh" | "pvesh" => StepTransport::Pvesh,
                _ if request["user"] == "root@pam" => StepTransport::Ticket,
                _ => StepTransport::Token,
            };
            let step = FaultStep {
                transport,
                method: method.into(),
                path: with_wildcards(path),
                preceding: writes,
            };
            writes += usize::from(via != "ssh" && step.is_write());
            // A `pvesh` call is logged twice: when it passes through SSH, and when it runs.
            if via != "pvesh" && !steps.contains(&step) {
                steps.push(step);
            }
        }
        let log = self.awx.map(AwxStandIn::take_log).unwrap_or_default();
        steps.extend(log.iter().enumerate().map(|(place, line)| {
            let preceding = log[..place].iter().filter(|earlier| earlier.starts_with(line)).count();
            let (method, path) = line.split_once(' ').unwrap();
            FaultStep {
                transport: StepTransport::Awx,
                method: method.into(),
                path: path.into(),
                preceding,
            }
        }));
        steps
    }

    pub fn inject(
        &self,
        kind: FaultKind,
        FaultStep { transport, method, path, preceding }: &FaultStep,
    ) {
        self.clear();
        let via = match (transport, kind) {
            (StepTransport::Awx, _) => {
                return self.awx.unwrap().fault(
                    kind.awx_fault(),
                    &format!("{method} {path}"),
                    *preceding,
                );
            }
            (StepTransport::Token | StepTransport::Ticket, _) => "api",
            (StepTransport::Ssh, _)
            | (StepTransport::Pvesh, FaultKind::Drop | FaultKind::LoseReply) => "ssh",
            (StepTransport::Pvesh, _) => "cli",
        };
        let fault = kind.proxmox_fault();
        on_node(&format!(
            "api fault {fault} --via {via} --after {preceding} --method {method} --path {path}"
        ));
    }

    pub fn was_triggered(&self, kind: FaultKind, step: &FaultStep) -> bool {
        if step.transport == StepTransport::Awx {
            return !self.awx.unwrap().has_faults();
        }
        self.faulted_request()
            .is_some_and(|it| kind != FaultKind::ExpiredTicket || it["user"].is_null())
    }

    /// Lets a held request run, and waits until it has.
    pub fn release(&self) {
        on_node("api clear");
        wait_until("the request has run", || {
            self.faulted_request().is_none_or(|it| !it["status"].is_null())
        });
    }

    fn faulted_request(&self) -> Option<Value> {
        self.requests().into_iter().find(|request| request["fault"] == true)
    }
}

/// Replaces task ids and token names in `path` with `*`, because they differ from run to run.
fn with_wildcards(path: &str) -> String {
    let is_token = |part: &str| part.starts_with('k') && path.contains("/token/");
    let parts =
        path.split('/').map(|it| if it.starts_with("UPID") || is_token(it) { "*" } else { it });
    parts.collect::<Vec<_>>().join("/")
}
