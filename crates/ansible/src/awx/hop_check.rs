//! Tests one SSH connection: to the jump host, or through it to a host.
//!
//! `ssh` itself compares the keys, so `known_hosts` lines that users wrote work as they will in a
//! job. It reads only our config, so it cannot reuse one of the user's open connections.

use std::time::Duration;

use pvelink_connect::ConnectError;
use pvelink_connect::ssh::piped_command;
use pvelink_model::HostKey;
use pvelink_model::text::excerpt;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::destinations::Destination;
use super::{AwxError, HostPatterns, JUMP_ALIAS, JumpHost, JumpKey, KnownHosts};

const TIMEOUT: Duration = Duration::from_secs(60);

/// The result of one connection.
pub enum HopResult {
    /// With the host's key, if it was not known.
    Reached(Option<HostKey>),
    /// With the fingerprint of the key that the host has now.
    Changed(String),
    /// With all that ssh printed.
    Failed(String),
}

pub struct HopCheck {
    /// No secret is written here.
    folder: TempDir,
}

impl HopCheck {
    pub fn new(jump: &JumpHost, targets: &HostPatterns, key: &JumpKey) -> Result<Self, AwxError> {
        // Not TMPDIR, whose name would need quoting.
        let folder = tempfile::Builder::new().prefix("pvelink-").tempdir_in("/tmp");
        let check = Self { folder: folder.map_err(unwritable)? };
        let login = format!("IdentityAgent {}\nIdentityFile none", key.agent.socket.display());
        check.write("config", &jump.config(targets, &login, &check.path("known-jump")))?;
        Ok(check)
    }

    /// Sets the host key that later connections require of the jump host.
    pub fn trust_jump_host(&self, trusted: &KnownHosts) -> Result<(), AwxError> {
        self.write("known-jump", &trusted.file_for(JUMP_ALIAS))
    }

    pub async fn first_hop(&self, trusted: &KnownHosts) -> Result<HopResult, AwxError> {
        self.trust_jump_host(trusted)?;
        self.connect("jump", &["-o", "LogLevel=VERBOSE", JUMP_ALIAS], "Authenticated to ").await
    }

    /// Stops at the host's login, because only the job has a key for that.
    pub async fn second_hop(
        &self,
        number: usize,
        to: &Destination,
        trusted: &KnownHosts,
    ) -> Result<HopResult, AwxError> {
        self.write(&format!("known-{number}"), &trusted.file_for(&to.name))?;
        let (alias, port) = (format!("HostKeyAlias={}", to.name), to.port.to_string());
        // A user that does not exist would look like an attack in the host's log.
        let mut arguments = vec!["-o", "PreferredAuthentications=none", "-l", "root", "-p", &port];
        arguments.extend(["-o", &alias, "-o", "ConnectTimeout=20", &to.address]);
        let at_login = format!("root@{}: Permission denied", to.address);
        self.connect(&number.to_string(), &arguments, &at_login).await
    }

    /// Runs `ssh` until it prints `success_text`.
    async fn connect(
        &self,
        id: &str,
        arguments: &[&str],
        success_text: &str,
    ) -> Result<HopResult, AwxError> {
        // ssh adds a new key to the first of its files.
        let [new, known] = ["new", "known"].map(|kind| self.path(&format!("{kind}-{id}")));
        let files = format!("UserKnownHostsFile={new} {known}");
        let options =
            ["StrictHostKeyChecking=accept-new", "BatchMode=yes", "CheckHostIP=no", &files];
        let mut ssh = piped_command("ssh");
        ssh.arg("-F").arg(self.path("config")).args(options.iter().flat_map(|it| ["-o", it]));
        ssh.args(arguments).arg("exit").kill_on_drop(true);
        let mut ssh = ssh.spawn().map_err(|why| ConnectError::no_program("ssh", &why))?;
        let mut lines =
            BufReader::new(ssh.stderr.take().expect("piped").take(1 << 20)).split(b'\n');
        let mut text = String::new();
        let listen = async {
            while let Ok(Some(line)) = lines.next_segment().await {
                let line = String::from_utf8_lossy(&line);
                // A server's banner comes first, and need not end its line.
                if line.contains(success_text) {
                    return true;
                }
                text.extend([&*line, "\n"]);
            }
            ssh.wait().await.is_ok_and(|status| status.success())
        };
        let is_reached = tokio::time::timeout(TIMEOUT, listen).await.unwrap_or(false);
        Ok(if is_reached {
            HopResult::Reached(std::fs::read_to_string(new).ok().and_then(|line| line.parse().ok()))
        } else if text.contains("IDENTIFICATION HAS CHANGED") {
            let fingerprint =
                text.lines().find(|it| it.starts_with("SHA256:")).unwrap_or("another key");
            HopResult::Changed(excerpt(fingerprint.trim_end().trim_end_matches('.')))
        } else {
            HopResult::Failed(text)
        })
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn write(&self, name: &str, text: &str) -> Result<(), AwxError> {
        std::fs::write(self.path(name), text).map_err(unwritable)
    }
}

fn unwritable(cause: std::io::Error) -> AwxError {
    AwxError::Io("write to /tmp", cause)
}
