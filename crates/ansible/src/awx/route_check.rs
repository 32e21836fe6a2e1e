//! Trying the route as a job will take it, and collecting host keys on the way.

use std::fmt::Write;

use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use pvelink_connect::ssh::StderrTail;
use pvelink_model::HostKey;
use pvelink_model::advice::Message;
use pvelink_model::text::{excerpt, quoted};

use super::destinations::Destination;
use super::hop_check::{HopCheck, HopResult};
use super::key::{JumpKey, fingerprint};
use super::{AwxError, HostPatterns, JUMP_ALIAS, JumpHost, JumpOptions, KnownHosts, SyncReporter};

/// sshd starts to drop logins when ten are under way.
const PARALLEL_LOGINS: usize = 6;

pub struct RouteCheck<'a> {
    pub options: &'a JumpOptions,
    pub key: &'a JumpKey,
    pub targets: &'a HostPatterns,
    pub destinations: &'a [Destination],
    pub report: &'a dyn SyncReporter,
}

impl RouteCheck<'_> {
    /// Adds the host keys that it sees for the first time to `known`.
    pub async fn check(&self, known: &mut KnownHosts) -> Result<(), AwxError> {
        let hops = &HopCheck::new(&self.options.host, self.targets, self.key)?;
        let mut trusted = known.clone();
        match &self.options.host_key {
            Some(key) => trusted.pin(JUMP_ALIAS, "", key),
            None if self.accepts_new_key(JUMP_ALIAS) => trusted.forget(JUMP_ALIAS),
            None => {}
        }
        self.report.progress(&format!("logging in to {}", self.options.host));
        let new_key = self.evaluate_first_hop(hops.first_hop(&trusted).await?)?;
        if let Some(key) = new_key.or_else(|| self.options.host_key.clone()) {
            let label = format!("the jump host {}", self.options.host);
            self.record_key(known, &label, JUMP_ALIAS, "", &key);
        }

        let mut trusted = known.clone();
        let accepted = self.destinations.iter().filter(|it| self.accepts_new_key(&it.label));
        accepted.for_each(|destination| trusted.forget(&destination.name));
        let trusted = &trusted;
        hops.trust_jump_host(trusted)?;
        let checks = self.destinations.iter().enumerate().map(|(number, to)| async move {
            let count = self.destinations.len();
            self.report.progress(&format!("trying {} ({} of {count})", to.label, number + 1));
            hops.second_hop(number, to, trusted).await
        });
        let results = stream::iter(checks).buffered(PARALLEL_LOGINS).try_collect().await?;
        self.evaluate_second_hops(results, known)
    }

    /// `permitopen` takes no address ranges, so an inventory's changing hosts need `*`.
    fn authorized_keys_line(&self) -> String {
        let is_fixed = self.destinations.iter().all(|it| it.is_named);
        let hosts = self.destinations.iter();
        self.key.authorized_keys_line(
            hosts.map(|it| (if is_fixed { &it.address } else { "*" }, it.port)),
        )
    }

    fn accepts_new_key(&self, label: &str) -> bool {
        self.options.accept_new_keys.iter().any(|name| name.eq_ignore_ascii_case(label))
    }

    fn record_key(
        &self,
        known: &mut KnownHosts,
        label: &str,
        name: &str,
        owner: &str,
        key: &HostKey,
    ) {
        if known.key(name) != Some(key) {
            let kind = key.to_string();
            let kind = kind.split(' ').next().unwrap_or_default();
            self.report.note(&format!("New host key of {label}: {kind} {}", fingerprint(key)));
            known.pin(name, owner, key);
        }
    }

    fn evaluate_first_hop(&self, result: HopResult) -> Result<Option<HostKey>, AwxError> {
        let jump = &self.options.host;
        Err(AwxError::Route(match result {
            HopResult::Reached(key) => return Ok(key),
            HopResult::Changed(fingerprint) => Message::new(
                format!(
                    "first hop: the host key of the jump host {jump} is not the expected one, so this may be another machine\n\
                     Its key is {fingerprint}."
                ),
                if self.options.host_key.is_some() {
                    "compare --jump-host-key with /etc/ssh/ssh_host_*_key.pub there"
                } else {
                    "if it was reinstalled or replaced, add --accept-new-key pvelink-jump"
                },
            ),
            HopResult::Failed(text) if text.contains("Permission denied (") => {
                let (stderr, line) = (relevant_stderr(&text), self.authorized_keys_line());
                Message::new(
                    format!("first hop: the jump host {jump} does not accept the jump key{stderr}"),
                    format!(
                        "add this line to ~/.ssh/authorized_keys of that user, and run this again:\n  {line}"
                    ),
                )
            }
            HopResult::Failed(text) => Message::new(
                format!("first hop: cannot reach the jump host {jump}{}", relevant_stderr(&text)),
                "check its address and port",
            ),
        }))
    }

    /// Whether the connection to the jump host failed, in which case `to` was never tried.
    fn failed_at_jump_host(&self, to: &Destination, text: &str) -> bool {
        let JumpHost { host, port, .. } = &self.options.host;
        to.address != *host && text.contains(&format!("connect to host {host} port {port}: "))
    }

    /// A guest may well have no SSH server, or a firewall. The route is broken only if nothing
    /// answers at all, or a host that the user named does not.
    fn evaluate_second_hops(
        &self,
        results: Vec<HopResult>,
        known: &mut KnownHosts,
    ) -> Result<(), AwxError> {
        let (mut changed, mut failures, mut has_answer) = (Vec::new(), Vec::new(), false);
        for (to, result) in self.destinations.iter().zip(results) {
            match result {
                HopResult::Reached(key) => {
                    has_answer = true;
                    if let Some(key) = key {
                        self.record_key(known, &to.to_string(), &to.name, &to.owner, &key);
                    }
                }
                HopResult::Changed(fingerprint_now) => changed.push((to, fingerprint_now)),
                HopResult::Failed(text) if self.failed_at_jump_host(to, &text) => {
                    failures.push((to, text));
                }
                HopResult::Failed(text) if text.contains("Connection refused") && !to.is_named => {
                    has_answer = true;
                    self.report.note(&format!("{to} has no SSH server, so jobs cannot reach it."));
                }
                HopResult::Failed(text) => failures.push((to, text)),
            }
        }
        if !changed.is_empty() {
            return Err(AwxError::Route(changed_keys(&changed, known)));
        }
        let mut fatal = None;
        for (to, text) in failures {
            let failure = self.explain_failure(to, &text);
            if fatal.is_none() && (to.is_named || !has_answer) {
                fatal = Some(AwxError::Route(failure));
            } else if has_answer {
                self.report.warning(failure);
            }
        }
        fatal.map_or(Ok(()), Err)
    }

    /// `text` is what ssh printed when it failed to reach `to`.
    fn explain_failure(&self, to: &Destination, text: &str) -> Message {
        let (jump, stderr) = (&self.options.host, relevant_stderr(text));
        if self.failed_at_jump_host(to, text) {
            return Message::new(
                format!(
                    "first hop: the jump host {jump} took no further connection, so {to} was not tried{stderr}"
                ),
                "exempt this machine from its limit on connections, such as `ufw limit`: each host takes one",
            );
        }
        let hint = if text.contains("administratively prohibited") {
            "let the jump host forward there: see permitopen in the key's line, and AllowTcpForwarding in its sshd_config"
        } else {
            "check that the host runs an SSH server, and the routes and firewalls from the jump host to it"
        };
        Message::new(format!("second hop: the jump host cannot reach {to}{stderr}"), hint)
    }
}

fn changed_keys(changed: &[(&Destination, String)], known: &KnownHosts) -> Message {
    let mut text = "second hop: a host key has changed, so this may be another machine".to_owned();
    let mut hint = "if you know why, add".to_owned();
    for (to, fingerprint_now) in changed {
        let old = known.key(&to.name).map(fingerprint);
        let old = old.unwrap_or_else(|| "a line of yours, to be removed by hand".to_owned());
        let _ = write!(text, "\n{to} has {fingerprint_now}, and the credential has {old}.");
        let _ = write!(hint, " --accept-new-key {}", quoted(&excerpt(&to.label)));
    }
    text += "\nThe usual cause on a VM is a changed cloud-init setting, which makes new host keys.";
    Message::new(text, hint)
}

/// The end of ssh's stderr, without the lines that it prints after any failure of a proxy.
fn relevant_stderr(text: &str) -> String {
    const NOISE: [&str; 5] = [
        "Warning: Permanently added",
        "stdio forwarding failed",
        "kex_exchange_identification: Connection closed by remote host",
        "Connection closed by UNKNOWN",
        "Connection to UNKNOWN",
    ];
    let mut lines = text.lines().filter(|line| !NOISE.iter().any(|noise| line.starts_with(noise)));
    StderrTail::of(lines.join("\n").as_bytes()).to_string()
}
