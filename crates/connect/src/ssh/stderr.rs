//! What `ssh` and the remote shell printed, and what it means.

use std::collections::VecDeque;
use std::fmt;

use pvelink_model::text::{printable, quoted};

use super::SshLogin;
use crate::ConnectError;

/// Words that tell a complaint of `ssh` or of a proxy from a jump host's banner.
const FAILURES: [&str; 11] = [
    "cannot",
    "could not",
    "denied",
    "error",
    "fail",
    "no route",
    "not found",
    "refused",
    "timed out",
    "unknown",
    "unreachable",
];

/// The last lines of output that were not the protocol's.
#[derive(Clone, Debug, Default)]
pub struct StderrTail(VecDeque<String>);

impl StderrTail {
    const KEPT: usize = 30;
    const SHOWN: usize = 4;

    pub fn of(output: &[u8]) -> Self {
        let mut stderr = Self::default();
        String::from_utf8_lossy(output).lines().for_each(|line| stderr.push(line));
        stderr
    }

    pub fn push(&mut self, line: &str) {
        let line = printable(&line.trim().chars().take(300).collect::<String>());
        // Each hop of a chain repeats the same last words, which would crowd out the cause. So
        // would the three starred lines on post-quantum key exchange, since OpenSSH 10.1.
        if !line.is_empty() && !self.0.contains(&line) && !line.starts_with("** ") {
            tracing::debug!("stderr: {line}");
            self.0.push_back(line);
        }
        if self.0.len() > Self::KEPT {
            self.0.pop_front();
        }
    }

    fn has(&self, words: &str) -> bool {
        self.0.iter().any(|line| line.contains(words))
    }

    /// Whether `line` is one of those in which `ssh` says that a server hung up before the login.
    pub fn is_hang_up(line: &str) -> bool {
        let starts = |starts: &[&str]| starts.iter().any(|start| line.starts_with(start));
        let is_cut = ["Connection reset by peer", "Broken pipe"].iter().any(|it| line.contains(it));
        starts(&["Connection closed by ", "Connection reset by ", "kex_exchange_identification: "])
            || is_cut && starts(&["ssh: connect to host ", "banner exchange: "])
    }

    /// Whether a server hung up for no reason given. A proxy that fails looks the same to `ssh`,
    /// but says why.
    pub fn was_dropped_before_login(&self) -> bool {
        let (hang_ups, others): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|it| Self::is_hang_up(it));
        let is_reason = |line: &&String| {
            let line = line.to_lowercase();
            FAILURES.iter().any(|word| line.contains(word))
        };
        !hang_ups.is_empty() && !others.iter().any(is_reason)
    }

    /// Whether `ssh` could name a host that hung up. Behind a proxy it cannot.
    fn names_who_hung_up(&self) -> bool {
        self.0
            .iter()
            .any(|it| Self::is_hang_up(it) && it.contains(" port ") && !it.contains("UNKNOWN"))
    }

    /// Why `ssh` ended before the remote command had printed anything.
    pub fn explain(&self, ssh: &SshLogin) -> ConnectError {
        let (place, stderr) = (ssh.destination(), self.to_string());
        let config =
            ssh.config.iter().map(|path| format!("-F {} ", quoted(&path.to_string_lossy())));
        let by_hand =
            format!("ssh {}{}", config.collect::<String>(), ssh.target.arguments().join(" "));
        // A proxy that ends before the node has spoken leaves ssh with no address to name.
        let at_jump_host = self.has("Connection closed by UNKNOWN");
        let culprit =
            if at_jump_host { format!("a jump host before {place}") } else { place.clone() };
        let pin_failed = self.has(super::PINNED_NAME) || self.has("no matching host key type");
        if pin_failed && !ssh.host_keys.is_empty() && !at_jump_host {
            // ssh's own advice is about a known_hosts file, and there is none.
            let mut lines = self.0.iter();
            let shown = lines.find(|line| line.starts_with("SHA256:"));
            let stderr = shown.map_or(stderr, |key| format!("\n  Its key is {key}"));
            let fix = "if the node was reinstalled, pin its new key: set PVELINK_SSH_HOST_KEY, or run `pvelink setup` again".to_owned();
            ConnectError::WrongHostKey { place, stderr, fix }
        } else if self.has("IDENTIFICATION HAS CHANGED") || self.has("REVOKED HOST KEY") {
            let fix = format!(
                "if the host was reinstalled, run `{by_hand}`, which says how to remove the old key"
            );
            ConnectError::WrongHostKey { place: culprit, stderr, fix }
        } else if self.has("Host key verification failed") {
            ConnectError::UnknownHostKey { place, stderr, ssh: by_hand }
        } else if self.has("Permission denied (") || self.has("Too many authentication failures") {
            let fix = if at_jump_host {
                "give the jump host a key in your SSH config or agent; a password is asked for only on a terminal".to_owned()
            } else if ssh.key.is_some() {
                "only the supplied key was offered: add its public half to that user's authorized_keys, or run `pvelink setup` again".to_owned()
            } else {
                format!(
                    "make `{by_hand} true` work with a key (ssh-copy-id does that), or set PVELINK_SSH_KEY; a password is asked for only on a terminal"
                )
            };
            ConnectError::LoginRefused { place: culprit, stderr, fix }
        } else if self.was_dropped_before_login() {
            ConnectError::HungUp {
                place: if self.names_who_hung_up() { culprit } else { place },
                stderr,
            }
        } else {
            ConnectError::Unreachable { place, stderr }
        }
    }
}

impl fmt::Display for StderrTail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last = self.0.iter().skip(self.0.len().saturating_sub(Self::SHOWN));
        last.try_for_each(|line| write!(f, "\n  {line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hang_up_is_told_from_a_proxy_that_fails() {
        let behind_proxy = "kex_exchange_identification: Connection closed by remote host\n\
                            Connection closed by UNKNOWN port 65535";
        for (stderr, was_turned_away) in [
            ("Connection reset by 192.0.2.1 port 22".to_owned(), true),
            ("ssh: connect to host pve port 22: Connection reset by peer".to_owned(), true),
            ("ssh: connect to host pve port 22: Connection refused".to_owned(), false),
            (format!("Welcome to the bastion\n{behind_proxy}"), true),
            (format!("stdio forwarding failed\n{behind_proxy}"), false),
            (format!("ops@bastion: Permission denied (publickey).\n{behind_proxy}"), false),
        ] {
            assert_eq!(
                StderrTail::of(stderr.as_bytes()).was_dropped_before_login(),
                was_turned_away,
                "{stderr}"
            );
        }
    }

    #[test]
    fn a_newer_sshs_advice_on_key_exchange_does_not_hide_the_cause() {
        let stderr =
            StderrTail::of(b"** WARNING: one\r\n** two\r\n** three\r\nPermission denied (a).\r\n");
        assert_eq!(stderr.to_string(), "\n  Permission denied (a).");
    }
}
