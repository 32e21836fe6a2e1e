//! What `ssh` and the remote shell printed, and what it means.

use std::collections::VecDeque;
use std::fmt;

use pvelink_model::text::{printable, quoted};

use super::Ssh;
use crate::Error;

/// The last lines of output that were not the protocol's.
#[derive(Clone, Debug, Default)]
pub struct Said(VecDeque<String>);

impl Said {
    const KEPT: usize = 30;
    const SHOWN: usize = 4;

    pub fn of(output: &[u8]) -> Self {
        let mut said = Self::default();
        String::from_utf8_lossy(output).lines().for_each(|line| said.push(line));
        said
    }

    pub fn push(&mut self, line: &str) {
        let line = printable(&line.trim().chars().take(300).collect::<String>());
        // Each hop of a chain repeats the same last words, which would crowd out the cause. So
        // would the three starred lines on post-quantum key exchange, since OpenSSH 10.1.
        if !line.is_empty() && !self.0.contains(&line) && !line.starts_with("** ") {
            tracing::debug!("said: {line}");
            self.0.push_back(line);
        }
        if self.0.len() > Self::KEPT {
            self.0.pop_front();
        }
    }

    fn has(&self, words: &str) -> bool {
        self.0.iter().any(|line| line.contains(words))
    }

    /// Whether a server, and not just a proxy, ended the connection.
    fn has_hung_up(&self) -> bool {
        let starts = ["Connection closed by ", "Connection reset by "];
        let mut who = self.0.iter().filter_map(|it| starts.iter().find_map(|s| it.strip_prefix(s)));
        who.any(|who| !who.starts_with("UNKNOWN"))
    }

    /// Why `ssh` ended before the remote command had printed anything.
    pub fn explain(&self, ssh: &Ssh) -> Error {
        let (place, said) = (ssh.place(), self.to_string());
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
            let said = shown.map_or(said, |key| format!("\n  Its key is {key}"));
            let fix = "if the node was reinstalled, pin its new key: set PVELINK_SSH_HOST_KEY, or run `pvelink setup` again".to_owned();
            Error::WrongHostKey { place, said, fix }
        } else if self.has("IDENTIFICATION HAS CHANGED") || self.has("REVOKED HOST KEY") {
            let fix = format!(
                "if the host was reinstalled, run `{by_hand}`, which says how to remove the old key"
            );
            Error::WrongHostKey { place: culprit, said, fix }
        } else if self.has("Host key verification failed") {
            Error::UnknownHostKey { place, said, ssh: by_hand }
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
            Error::LoginRefused { place: culprit, said, fix }
        } else if self.has_hung_up() {
            Error::HungUp { place: culprit, said }
        } else {
            Error::Unreachable { place, said }
        }
    }
}

impl fmt::Display for Said {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last = self.0.iter().skip(self.0.len().saturating_sub(Self::SHOWN));
        last.try_for_each(|line| write!(f, "\n  {line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_sshs_advice_on_key_exchange_does_not_hide_the_cause() {
        let said = Said::of(b"** WARNING: one\r\n** two\r\n** three\r\nPermission denied (a).\r\n");
        assert_eq!(said.to_string(), "\n  Permission denied (a).");
    }
}
