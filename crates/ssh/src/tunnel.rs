//! Runs the `ssh` that tunnels through jump hosts, and retries if one is too busy for a login.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use pvelink_connect::retry_ssh_login;
use pvelink_connect::ssh::StderrTail;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

/// How long stderr is read after `ssh` has ended. A `ControlPersist` master keeps it open.
const STDERR_GRACE: Duration = Duration::from_millis(200);

struct TunnelExit {
    was_dropped_before_login: bool,
    /// Held back, since they are of no interest if a later try succeeds.
    disconnect_lines: Vec<u8>,
}

/// Runs a [`crate::GuestRoute::tunnel`] to its end. It reads no input before it has logged in, so a
/// failed try loses none. The `ssh` that uses the tunnel reports a broken connection.
pub async fn run_tunnel(tunnel: &Command) -> io::Result<()> {
    let was_dropped =
        |exit: &io::Result<TunnelExit>| exit.as_ref().is_ok_and(|it| it.was_dropped_before_login);
    // A handler would undo `nohup`, for this process and for the tunnel.
    let mut hangup = (!is_sighup_ignored()).then(|| signal(SignalKind::hangup())).transpose()?;
    tokio::select! {
        exit = retry_ssh_login(|| attempt(tunnel), was_dropped) => {
            let _ = io::stderr().write_all(&exit?.disconnect_lines);
        }
        // ssh ends its proxy with SIGHUP. Returning drops the tunnel, which kills it.
        Some(()) = async { hangup.as_mut()?.recv().await } => {}
    }
    Ok(())
}

#[expect(unsafe_code, reason = "no crate has a safe way to read a signal's disposition")]
fn is_sighup_ignored() -> bool {
    // SAFETY: all zeros is a valid `sigaction`. With a null new action, the call changes nothing
    // and only writes the current one to `current`.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

async fn attempt(tunnel: &Command) -> io::Result<TunnelExit> {
    let mut ssh = tokio::process::Command::new(tunnel.get_program());
    let mut ssh = ssh.args(tunnel.get_args()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(ssh.stderr.take().expect("piped")).split(b'\n');
    let (mut stderr, mut disconnect_lines) = (StderrTail::default(), Vec::new());
    let forward_stderr = async {
        while let Ok(Some(mut line)) = lines.next_segment().await {
            line.push(b'\n');
            let text = String::from_utf8_lossy(&line);
            stderr.push(&text);
            if StderrTail::is_hang_up(&text) {
                disconnect_lines.extend(line);
            } else {
                let _ = io::stderr().write_all(&line);
            }
        }
    };
    tokio::select! {
        () = forward_stderr => {}
        () = async { drop(ssh.wait().await); sleep(STDERR_GRACE).await } => {}
    }
    let has_failed = ssh.wait().await?.code() == Some(255);
    let was_dropped_before_login = has_failed && stderr.was_dropped_before_login();
    Ok(TunnelExit { was_dropped_before_login, disconnect_lines })
}
