//! Trying the route as a job will take it, and collecting host keys on the way.

use std::fmt::Write;

use futures_util::{StreamExt, TryStreamExt, stream};
use pvelink_connect::ssh::StderrTail;
use pvelink_model::HostKey;
use pvelink_model::text::{excerpt, quoted};

use super::jump::{ALIAS, JumpHost, Targets};
use super::key::{JumpKey, fingerprint};
use super::known_hosts::KnownHosts;
use super::reach::Destination;
use super::scout::{Finding, Scout};
use super::{Error, JumpWish, Report};

/// sshd starts to drop logins when ten are under way.
const AT_ONCE: usize = 6;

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
        let scout = &Scout::new(&self.wish.host, self.targets, self.key)?;
        let mut trusted = known.clone();
        match &self.wish.host_key {
            Some(key) => trusted.pin(ALIAS, "", key),
            None if self.accepts(ALIAS) => trusted.forget(ALIAS),
            None => {}
        }
        self.report.progress(&format!("logging in to {}", self.wish.host));
        let new_key = self.judge_first_hop(scout.first_hop(&trusted).await?)?;
        if let Some(key) = new_key.or_else(|| self.wish.host_key.clone()) {
            self.learn(known, &format!("the jump host {}", self.wish.host), ALIAS, "", &key);
        }

        let mut trusted = known.clone();
        let accepted = self.destinations.iter().filter(|it| self.accepts(&it.label));
        accepted.for_each(|destination| trusted.forget(&destination.name));
        let trusted = &trusted;
        scout.trust_jump_host(trusted)?;
        let visits = self.destinations.iter().enumerate().map(|(number, to)| async move {
            let count = self.destinations.len();
            self.report.progress(&format!("trying {} ({} of {count})", to.label, number + 1));
            scout.second_hop(number, to, trusted).await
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

    fn judge_first_hop(&self, finding: Finding) -> Result<Option<HostKey>, Error> {
        let jump = self.wish.host.to_string();
        match finding {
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
    StderrTail::of(lines.collect::<Vec<_>>().join("\n").as_bytes()).to_string()
}
