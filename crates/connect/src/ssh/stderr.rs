//! What `ssh` and the remote shell printed, and what it means.

use std::collections::VecDeque;
use std::fmt;

use pvelink_model::text::printable;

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
pub struct StderrTail(pub(super) VecDeque<String>);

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
        // Each hop of a chain repeats the same last lines, which would crowd out the cause. So
        // would the three starred lines on post-quantum key exchange, since OpenSSH 10.1.
        if !line.is_empty() && !self.0.contains(&line) && !line.starts_with("** ") {
            tracing::debug!("stderr: {line}");
            self.0.push_back(line);
        }
        if self.0.len() > Self::KEPT {
            self.0.pop_front();
        }
    }

    pub(super) fn has(&self, words: &str) -> bool {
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
    pub(super) fn names_who_hung_up(&self) -> bool {
        self.0
            .iter()
            .any(|it| Self::is_hang_up(it) && it.contains(" port ") && !it.contains("UNKNOWN"))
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
