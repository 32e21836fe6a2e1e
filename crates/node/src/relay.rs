//! Passing calls on to another member, through the SSH that Proxmox sets up between them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, PipeReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use pvelink_model::advice::Message;
use pvelink_model::bootstrap::{self, StartupLine};
use pvelink_model::protocol::{NodeRequest, ReplyEnvelope, RequestEnvelope, encode};
use pvelink_model::text::excerpt;
use pvelink_model::{NodeName, Scope};

use crate::{lines, pve};

const OPTIONS: [&str; 8] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=none",
    "UpdateHostKeys=no",
    "LogLevel=ERROR",
    "ConnectTimeout=4",
    "ServerAliveInterval=3",
    "ServerAliveCountMax=2",
];

/// The calls that await an answer, or `None` once the connection has ended.
type PendingCalls = Mutex<Option<BTreeSet<u64>>>;

#[derive(Default)]
pub struct Relay {
    peers: BTreeMap<NodeName, (Sender<String>, Arc<PendingCalls>)>,
}

impl Relay {
    /// The other node's answers go to our client as they come.
    pub fn forward(
        &mut self,
        node: &NodeName,
        id: u64,
        request: NodeRequest,
        scope: Option<&Scope>,
    ) -> io::Result<()> {
        let is_cancel = request == NodeRequest::Cancel;
        let line = encode(&RequestEnvelope { id, relay: None, request });
        if let Some((calls, pending)) = self.peers.get(node)
            && let Some(pending) = lock(pending).as_mut()
        {
            if is_cancel {
                pending.remove(&id)
            } else {
                pending.insert(id)
            };
            let _ = calls.send(line);
        } else if !is_cancel {
            let (calls, queue) = channel();
            let _ = calls.send(line);
            let pending = Arc::new(Mutex::new(Some(BTreeSet::from([id]))));
            connect(node, scope, queue, Arc::clone(&pending))?;
            self.peers.insert(node.clone(), (calls, pending));
        }
        Ok(())
    }
}

fn connect(
    node: &NodeName,
    scope: Option<&Scope>,
    queue: Receiver<String>,
    pending: Arc<PendingCalls>,
) -> io::Result<()> {
    let member = pve::members()?.into_iter().find(|member| &member.name == node);
    let ip = member
        .and_then(|member| member.ip)
        .ok_or_else(|| io::Error::other("the cluster knows no address for it"))?;
    let (remote, program) = match scope {
        // A restricted key starts what `setup` installed, with its own limits, and uploads nothing.
        Some(scope) => (scope.command(), Vec::new()),
        None => own_program()?,
    };
    let (output, writer) = io::pipe()?;
    let pins = [
        format!("HostKeyAlias={node}"),
        format!("UserKnownHostsFile={}", pve::known_hosts(node).display()),
    ];
    let options = OPTIONS.into_iter().chain(pins.iter().map(String::as_str));
    let mut ssh = Command::new("ssh")
        .args(options.flat_map(|option| ["-o", option]))
        .args(["-T", &format!("root@{ip}"), &remote])
        .stdin(Stdio::piped())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let (node, input) = (node.clone(), ssh.stdin.take().expect("piped"));
    thread::Builder::new().spawn(move || {
        let last_output =
            forward_lines(&node, input, BufReader::new(output), &program, queue, &pending);
        let fix = if last_output.contains(bootstrap::INSTALLED_PATH) {
            "run `pvelink setup` again"
        } else {
            "see `pvecm status`, and try `pvecm updatecerts`"
        };
        let text = format!("it cannot be reached from the first node either\n  {last_output}");
        for id in lock(&pending).take().unwrap_or_default() {
            lines::answer(id, Err(Message::new(&text, fix)));
        }
        let _ = ssh.kill();
        let _ = ssh.wait();
    })?;
    Ok(())
}

/// The command that starts this very program elsewhere, and its bytes.
fn own_program() -> io::Result<(String, Vec<u8>)> {
    let path = std::env::current_exe()?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let sha256 = name.strip_prefix("node-").and_then(|rest| rest.get(..64));
    let sha256 = sha256.ok_or_else(|| {
        io::Error::other("only an uploaded node program relays for an administrator")
    })?;
    let program = std::fs::read("/proc/self/exe")?;
    Ok((bootstrap::command(sha256, program.len()), program))
}

/// Forwards lines both ways until the connection ends. Returns the reason, or the last output.
fn forward_lines(
    node: &NodeName,
    mut input: ChildStdin,
    mut output: BufReader<PipeReader>,
    program: &[u8],
    queue: Receiver<String>,
    pending: &PendingCalls,
) -> String {
    let mut last_output = "the connection ended".to_owned();
    loop {
        match lines::read(&mut output).map(|line| StartupLine::parse(&line)) {
            None => return last_output,
            Some(StartupLine::Greeting(greeting)) if &greeting.node == node => break,
            Some(StartupLine::Greeting(greeting)) => {
                return format!("its address leads to {}", greeting.node);
            }
            Some(StartupLine::Upload) => drop(input.write_all(program)),
            Some(StartupLine::Other(text)) if text.is_empty() => {}
            Some(StartupLine::Other(text)) => last_output = excerpt(&text),
            Some(other) => return format!("the node program cannot start there: {other:?}"),
        }
    }
    thread::spawn(move || queue.iter().try_for_each(|line| input.write_all(line.as_bytes())));
    while let Some(line) = lines::read(&mut output) {
        let Some(answer) = ReplyEnvelope::decode(&line).filter(|_| line.ends_with(b"\n")) else {
            continue;
        };
        if let Some(pending) = lock(pending).as_mut().filter(|_| answer.is_last()) {
            pending.remove(&answer.id);
        }
        lines::write(&line);
    }
    "the connection ended".to_owned()
}

fn lock(pending: &PendingCalls) -> MutexGuard<'_, Option<BTreeSet<u64>>> {
    pending.lock().expect("a panic aborts this program")
}
