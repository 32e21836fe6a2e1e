//! Trying the route as a job will take it, and collecting host keys on the way.
//!
//! `ssh` itself compares the keys, so lines that people wrote count as they will in a job.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use pvelink_connect::quoted;
use pvelink_connect::ssh::{Said, tool};
use pvelink_model::HostKey;
use pvelink_model::text::excerpt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::jump::{ALIAS, JumpHost, Targets};
use super::key::{JumpKey, fingerprint};
use super::known_hosts::KnownHosts;
use super::reach::Destination;
use super::{Error, JumpWish, Report};

/// sshd starts to drop logins when ten are under way.
const AT_ONCE: usize = 6;
const PATIENCE: Duration = Duration::from_secs(60);

/// What came of one connection.
enum Finding {
    /// With the host's key, if it was not known.
    Reached(Option<HostKey>),
    /// With the fingerprint of the key that the host has now.
    Changed(String),
    /// With all that ssh printed.
    Failed(String),
}

pub struct Route<'a> {
    pub wish: &'a JumpWish,
    pub key: &'a JumpKey,
    pub targets: &'a Targets,
    pub destinations: &'a [Destination],
    pub report: &'a dyn Report,
}

impl Route<'_> {
    /// Adds the host keys that it sees for the first time to `known`.
    pub async fn check(&self, known: &mut KnownHosts) -> Result<(), Error> {
        let io = |cause| Error::Io("write to /tmp", cause);
        // Not TMPDIR, whose name would need quoting. No secret is written here.
        let folder = tempfile::Builder::new().prefix("pvelink-").tempdir_in("/tmp").map_err(io)?;
        let folder = folder.path();
        let login = format!("IdentityAgent {}\nIdentityFile none", self.key.agent.socket.display());
        let files = format!("{}/known", folder.display());
        let config = self.wish.host.config(self.targets, &login, &files);
        std::fs::write(folder.join("config"), config).map_err(io)?;

        let mut trusted = known.clone();
        match &self.wish.host_key {
            Some(key) => trusted.pin(ALIAS, "", key),
            None if self.accepts(ALIAS) => trusted.forget(ALIAS),
            None => {}
        }
        std::fs::write(&files, trusted.to_string()).map_err(io)?;
        self.report.progress(&format!("logging in to {}", self.wish.host));
        if let Some(key) = self.first_hop(folder).await?.or_else(|| self.wish.host_key.clone()) {
            self.learn(known, &format!("the jump host {}", self.wish.host), ALIAS, "", &key);
        }

        let mut trusted = known.clone();
        let accepted = self.destinations.iter().filter(|it| self.accepts(&it.label));
        accepted.for_each(|destination| trusted.forget(&destination.name));
        std::fs::write(&files, trusted.to_string()).map_err(io)?;
        let visits = self.destinations.iter().enumerate().map(|(number, to)| async move {
            let count = self.destinations.len();
            self.report.progress(&format!("trying {} ({} of {count})", to.label, number + 1));
            second_hop(folder, number, to).await
        });
        let findings = stream::iter(visits).buffered(AT_ONCE).try_collect().await?;
        self.judge(findings, known)
    }

    /// sshd takes no ranges, so hosts that come and go need `*`.
    fn authorization(&self) -> String {
        let is_fixed = self.destinations.iter().all(|it| it.is_named);
        let hosts = self.destinations.iter();
        self.key.authorization(hosts.map(|it| (if is_fixed { &it.address } else { "*" }, it.port)))
    }

    fn accepts(&self, label: &str) -> bool {
        self.wish.accept_new_keys.iter().any(|name| name.eq_ignore_ascii_case(label))
    }

    fn learn(&self, known: &mut KnownHosts, label: &str, name: &str, owner: &str, key: &HostKey) {
        if known.key(name) != Some(key) {
            let kind = key.to_string();
            let kind = kind.split(' ').next().unwrap_or_default();
            self.report.note(&format!("New host key of {label}: {kind} {}", fingerprint(key)));
            known.pin(name, owner, key);
        }
    }

    async fn first_hop(&self, folder: &Path) -> Result<Option<HostKey>, Error> {
        let jump = self.wish.host.to_string();
        let arguments = ["-o", "LogLevel=VERBOSE", ALIAS];
        match connect(folder, "jump", &arguments, "Authenticated to ").await? {
            Finding::Reached(key) => Ok(key),
            Finding::Changed(shown) => {
                let fix = if self.wish.host_key.is_some() {
                    "compare --jump-host-key with /etc/ssh/ssh_host_*_key.pub there"
                } else {
                    "if it was reinstalled or replaced, add --accept-new-key pvelink-jump"
                };
                Err(Error::JumpChanged { jump, shown, fix })
            }
            Finding::Failed(text) if text.contains("Permission denied (") => {
                Err(Error::JumpRefused { jump, said: said(&text), line: self.authorization() })
            }
            Finding::Failed(text) => Err(Error::JumpUnreachable { jump, said: said(&text) }),
        }
    }

    /// Whether it was the connection to the jump host that failed, which says nothing of `to`.
    fn is_turned_away(&self, to: &Destination, text: &str) -> bool {
        let JumpHost { host, port, .. } = &self.wish.host;
        to.address != *host && text.contains(&format!("connect to host {host} port {port}: "))
    }

    /// A guest may well have no SSH server, or a firewall. The route is broken only if nothing
    /// answers at all, or a host that the user named does not.
    fn judge(&self, findings: Vec<Finding>, known: &mut KnownHosts) -> Result<(), Error> {
        let (mut changed, mut failures, mut has_answer) = (Vec::new(), Vec::new(), false);
        for (to, finding) in self.destinations.iter().zip(findings) {
            match finding {
                Finding::Reached(key) => {
                    has_answer = true;
                    key.inspect(|key| self.learn(known, &to.to_string(), &to.name, &to.owner, key));
                }
                Finding::Changed(shown) => changed.push((to, shown)),
                Finding::Failed(text) if self.is_turned_away(to, &text) => {
                    failures.push((to, text));
                }
                Finding::Failed(text) if text.contains("Connection refused") && !to.is_named => {
                    has_answer = true;
                    self.report.note(&format!("{to} has no SSH server, so jobs cannot reach it."));
                }
                Finding::Failed(text) => failures.push((to, text)),
            }
        }
        if !changed.is_empty() {
            return Err(changed_keys(&changed, known));
        }
        let mut fatal = None;
        for (to, text) in failures {
            let fix = if text.contains("administratively prohibited") {
                "let the jump host forward there: see permitopen in the key's line, and AllowTcpForwarding in its sshd_config"
            } else {
                "check that the host runs an SSH server, and the routes and firewalls from the jump host to it"
            };
            let (host, said) = (to.to_string(), said(&text));
            let error = if self.is_turned_away(to, &text) {
                Error::JumpLimits { jump: self.wish.host.to_string(), host, said }
            } else {
                Error::SecondHop { host, said, fix }
            };
            if fatal.is_none() && (to.is_named || !has_answer) {
                fatal = Some(error);
            } else if has_answer {
                self.report.warning(&error.to_string());
            }
        }
        fatal.map_or(Ok(()), Err)
    }
}

fn changed_keys(changed: &[(&Destination, String)], known: &KnownHosts) -> Error {
    let (mut hosts, mut fix) = (String::new(), "if you know why, add".to_owned());
    for (to, shown) in changed {
        let old = known.key(&to.name).map(fingerprint);
        let old = old.unwrap_or_else(|| "a line of yours, to be removed by hand".to_owned());
        let _ = write!(hosts, "\n{to} has {shown}, and the credential has {old}.");
        let _ = write!(fix, " --accept-new-key {}", quoted(&excerpt(&to.label)));
    }
    Error::HostsChanged { hosts, fix }
}

/// It goes as far as the login, for which only the job has a key.
async fn second_hop(folder: &Path, number: usize, to: &Destination) -> Result<Finding, Error> {
    let (alias, port) = (format!("HostKeyAlias={}", to.name), to.port.to_string());
    // A user that does not exist would look like an attack in the host's log.
    let mut arguments = vec!["-o", "PreferredAuthentications=none", "-l", "root", "-p", &port];
    arguments.extend(["-o", &alias, "-o", "ConnectTimeout=20", &to.address]);
    let at_login = format!("root@{}: Permission denied", to.address);
    connect(folder, &number.to_string(), &arguments, &at_login).await
}

/// Runs `ssh` until it prints `goal`. It reads no config but ours, so no
/// open connection of the user's can stand in for this one.
async fn connect(
    folder: &Path,
    id: &str,
    arguments: &[&str],
    goal: &str,
) -> Result<Finding, Error> {
    // ssh adds a new key to the first of its files.
    let new = folder.join(format!("new-{id}"));
    let files = format!("UserKnownHostsFile={} {}/known", new.display(), folder.display());
    let options = ["StrictHostKeyChecking=accept-new", "BatchMode=yes", "CheckHostIP=no", &files];
    let mut ssh = tool("ssh");
    ssh.arg("-F").arg(folder.join("config")).args(options.iter().flat_map(|it| ["-o", it]));
    ssh.args(arguments).arg("exit").kill_on_drop(true);
    let mut ssh = ssh.spawn().map_err(|cause| pvelink_connect::Error::NoProgram {
        program: "ssh".to_owned(),
        cause: cause.to_string(),
    })?;
    let mut lines = BufReader::new(ssh.stderr.take().expect("piped").take(1 << 20)).split(b'\n');
    let mut text = String::new();
    let listen = async {
        while let Ok(Some(line)) = lines.next_segment().await {
            let line = String::from_utf8_lossy(&line);
            // A server's banner comes first, and need not end its line.
            if line.contains(goal) {
                return true;
            }
            text.extend([&*line, "\n"]);
        }
        ssh.wait().await.is_ok_and(|status| status.success())
    };
    let is_reached = tokio::time::timeout(PATIENCE, listen).await.unwrap_or(false);
    Ok(if is_reached {
        Finding::Reached(std::fs::read_to_string(new).ok().and_then(|line| line.parse().ok()))
    } else if text.contains("IDENTIFICATION HAS CHANGED") {
        let shown = text.lines().find(|line| line.starts_with("SHA256:")).unwrap_or("another key");
        Finding::Changed(excerpt(shown.trim_end().trim_end_matches('.')))
    } else {
        Finding::Failed(text)
    })
}

/// Without the lines that follow any failure of a proxy, and tell nothing.
fn said(text: &str) -> String {
    const NOISE: [&str; 5] = [
        "Warning: Permanently added",
        "stdio forwarding failed",
        "kex_exchange_identification: Connection closed by remote host",
        "Connection closed by UNKNOWN",
        "Connection to UNKNOWN",
    ];
    let lines = text.lines().filter(|line| !NOISE.iter().any(|noise| line.starts_with(noise)));
    Said::of(lines.collect::<Vec<_>>().join("\n").as_bytes()).to_string()
}
