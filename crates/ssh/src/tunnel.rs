//! Running the `ssh` that leads through jump hosts, again if one of them is too busy for a login.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use pvelink_connect::retry_ssh_login;
use pvelink_connect::ssh::StderrTail;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

/// How long stderr is read after `ssh` has ended. A `ControlPersist` master keeps it open.
const LAST_WORDS: Duration = Duration::from_millis(200);

struct Ended {
    was_turned_away: bool,
    /// Held back, since they are of no interest if a later try succeeds.
    hang_ups: Vec<u8>,
}

/// Runs a [`crate::Route::tunnel`] to its end. It reads no input before it has logged in, so a
/// failed try loses none. The `ssh` that uses the tunnel reports a broken connection.
pub async fn run_tunnel(tunnel: &Command) -> io::Result<()> {
    let is_turned_away =
        |ended: &io::Result<Ended>| ended.as_ref().is_ok_and(|it| it.was_turned_away);
    // A handler would undo `nohup`, for this process and for the tunnel.
    let mut hangup = (!is_sighup_ignored()).then(|| signal(SignalKind::hangup())).transpose()?;
    tokio::select! {
        ended = retry_ssh_login(|| attempt(tunnel), is_turned_away) => {
            let _ = io::stderr().write_all(&ended?.hang_ups);
        }
        // This is how ssh ends its proxy. The tunnel must not outlive us.
        Some(()) = async { hangup.as_mut()?.recv().await } => {}
    }
    Ok(())
}

/// Asking `sigaction` would take unsafe code. A child inherits an ignored signal, and so survives it.
fn is_sighup_ignored() -> bool {
    let shell = Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).output();
    shell.is_ok_and(|shell| shell.status.success())
}

async fn attempt(tunnel: &Command) -> io::Result<Ended> {
    let mut ssh = tokio::process::Command::new(tunnel.get_program());
    let mut ssh = ssh.args(tunnel.get_args()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(ssh.stderr.take().expect("piped")).split(b'\n');
    let (mut said, mut hang_ups) = (StderrTail::default(), Vec::new());
    let pass_on = async {
        while let Ok(Some(mut line)) = lines.next_segment().await {
            line.push(b'\n');
            let text = String::from_utf8_lossy(&line);
            said.push(&text);
            if StderrTail::is_hang_up(&text) {
                hang_ups.extend(line);
            } else {
                let _ = io::stderr().write_all(&line);
            }
        }
    };
    tokio::select! {
        () = pass_on => {}
        () = async { drop(ssh.wait().await); sleep(LAST_WORDS).await } => {}
    }
    let has_failed = ssh.wait().await?.code() == Some(255);
    Ok(Ended { was_turned_away: has_failed && said.was_dropped_before_login(), hang_ups })
}
