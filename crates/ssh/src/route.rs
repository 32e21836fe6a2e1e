//! Getting to a guest's port, straight or through jump hosts.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use pvelink_connect::ssh::StderrTail;

use crate::JumpChain;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct GuestRoute {
    pub jump: Option<JumpChain>,
    /// In place of `~/.ssh/config`.
    pub config: Option<PathBuf>,
}

impl GuestRoute {
    pub(crate) fn ssh(&self) -> Command {
        let mut ssh = Command::new("ssh");
        if let Some(config) = &self.config {
            ssh.arg("-F").arg(config);
        }
        ssh
    }

    /// The `ssh` that joins its stdin and stdout to `guest`, a `HOST:PORT`, if there is a jump host.
    pub fn tunnel(&self, guest: &str) -> Option<Command> {
        let (before, last) = self.jump.as_ref()?.split_last();
        let mut ssh = self.ssh();
        ssh.args(before.map(|before| format!("-oProxyJump={before}")));
        ssh.arg("-W").arg(guest).args(last.arguments());
        Some(ssh)
    }

    /// Whether the last jump host cannot connect to `guest`, or a jump host is too busy for a
    /// login. Both may pass with time.
    pub async fn cannot_reach_yet(&self, guest: SocketAddr) -> bool {
        let Some(tunnel) = self.tunnel(&guest.to_string()) else { return false };
        let mut ssh = tokio::process::Command::from(tunnel);
        // Below this level, ssh does not say why a tunnel failed.
        ssh.arg("-oLogLevel=INFO").stdin(Stdio::null()).kill_on_drop(true);
        let Ok(output) = ssh.output().await else { return false };
        let stderr = String::from_utf8_lossy(&output.stderr);
        // Over a multiplexed connection, ssh prints only the second of these.
        ["connect failed", "Session open refused"].iter().any(|words| stderr.contains(words))
            || output.status.code() == Some(255)
                && StderrTail::of(&output.stderr).was_dropped_before_login()
    }
}

/// Joins stdin and stdout to `guest`, until the guest hangs up.
pub fn relay(guest: SocketAddr) -> io::Result<()> {
    let socket = TcpStream::connect_timeout(&guest, CONNECT_TIMEOUT)?;
    socket.set_nodelay(true)?;
    // Stdout itself would hold bytes back until a line end.
    let (stdout, to_guest) =
        (File::from(io::stdout().as_fd().try_clone_to_owned()?), socket.try_clone()?);
    std::thread::spawn(move || {
        copy(io::stdin().lock(), &to_guest);
        to_guest.shutdown(Shutdown::Write)
    });
    copy(&socket, stdout);
    Ok(())
}

/// Not `io::copy`, whose `splice` can keep a pipe locked while it waits for a socket. A broken
/// connection is for ssh to report.
fn copy(mut from: impl Read, mut to: impl Write) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && to.write_all(&buffer[..length]).is_ok()
    {}
}
