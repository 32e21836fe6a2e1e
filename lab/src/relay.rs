//! A wrapper around `ssh` that can inject a fault at any step of a session with the node program.
//!
//! It stands between the client and the real `ssh`, and asks the stand-in API before each step
//! whether a fault is due. A call of `pvesh` is logged with its method and path. Other steps have
//! the method `SSH`, and the path `login`, `upload`, the call's name, or for a session that does not
//! start the node program, `reach/HOST`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{api, host, state};

/// `MARK` starts each line that the node program prints during start-up. `GREETING` is the last
/// such line.
const MARK: &str = "@pvelink:";
const GREETING: &str = "@pvelink:greeting";

#[derive(Default)]
struct RelaySession {
    /// Until the greeting, everything that the client sends is the upload of the node program.
    is_greeted: AtomicBool,
    /// Text that identifies the reply to lose. The connection breaks when a line contains it.
    lost: OnceLock<String>,
}

pub fn run(arguments: &[String]) -> Result<u8> {
    let mut ssh = Command::new("ssh");
    ssh.args(arguments).env("PATH", host::PATH);
    let [.., host, command] = arguments else { return Err(ssh.exec().into()) };
    let is_session = command.contains(MARK);
    let step = if is_session { "login".to_owned() } else { format!("reach/{host}") };
    if fault("SSH", &step)? == "drop" {
        disconnect();
    } else if !is_session {
        return Err(ssh.exec().into());
    }
    let mut ssh = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (input, output) = ssh.stdin.take().zip(ssh.stdout.take()).context("both are piped")?;
    let session = Arc::new(RelaySession::default());
    let sender = session.clone();
    std::thread::spawn(move || sender.send(input));
    // An error here only means that the client has gone.
    let _ = session.receive(output);
    Ok(ssh.wait()?.code().and_then(|code| code.try_into().ok()).unwrap_or(255))
}

impl RelaySession {
    fn send(&self, mut node: ChildStdin) -> Result<()> {
        let (mut client, mut has_begun) = (io::stdin().lock(), false);
        while !client.fill_buf()?.is_empty() && !self.is_greeted.load(Ordering::SeqCst) {
            let piece = client.fill_buf()?;
            let length = piece.len();
            node.write_all(piece)?;
            client.consume(length);
            if !std::mem::replace(&mut has_begun, true) {
                self.apply_fault(&fault("SSH", "upload")?, GREETING.into());
            }
        }
        for line in client.lines() {
            let line = line?;
            let call: Value = serde_json::from_str(&line)?;
            let (method, path) = name(&call["request"]);
            let fault = fault(method, path)?;
            self.apply_fault(&fault, format!("{{\"id\":{},", call["id"]));
            if fault == "error" {
                let answer = json!({"id": call["id"], "reply": {"failed": "Input/output error"}});
                io::stdout().write_all(format!("{answer}\n").as_bytes())?;
            } else {
                node.write_all((line + "\n").as_bytes())?;
            }
        }
        Ok(())
    }

    fn apply_fault(&self, fault: &str, reply: String) {
        match fault {
            "drop" => disconnect(),
            "lose-reply" => drop(self.lost.set(reply)),
            _ => {}
        }
    }

    fn receive(&self, node: ChildStdout) -> io::Result<()> {
        for line in BufReader::new(node).lines() {
            let line = line?;
            if self.lost.get().is_some_and(|lost| line.contains(lost)) {
                disconnect();
            }
            self.is_greeted.fetch_or(line.contains(GREETING), Ordering::SeqCst);
            io::stdout().write_all((line + "\n").as_bytes())?;
        }
        Ok(())
    }
}

/// The method and path under which a request is logged. A request is either a name, or an object
/// with the name as its only key.
fn name(request: &Value) -> (&'static str, &str) {
    match request.as_object().and_then(|it| it.iter().next()) {
        Some((key, inner)) if key == "admin" => name(inner),
        Some((key, call)) if key == "pvesh" => {
            let method = match call["method"].as_str() {
                Some("create") => "POST",
                Some("set") => "PUT",
                Some("delete") => "DELETE",
                _ => "GET",
            };
            (method, call["path"].as_str().unwrap_or_default())
        }
        Some((key, _)) => ("SSH", key),
        None => ("SSH", request.as_str().unwrap_or_default()),
    }
}

/// The fault that is due at this step. Empty if there is none.
fn fault(method: &str, path: &str) -> Result<String> {
    let line = ["api", "ssh-step", method, path].map(str::to_owned);
    Ok(pvelink_lab_api::run_remotely(&state::path(api::SOCKET), "", &line)?.stdout)
}

/// Ends as `ssh` does when its connection breaks. The node sees the end of its input.
fn disconnect() -> ! {
    eprintln!("client_loop: send disconnect: Broken pipe");
    std::process::exit(255)
}
