//! What `ssh` and the remote shell printed, and what it means.

use std::collections::VecDeque;
use std::fmt;

use pvelink_model::text::printable;

use super::Ssh;
use crate::Error;

/// The last lines of output that were not the protocol's.
#[derive(Clone, Debug, Default)]
pub(crate) struct Said(VecDeque<String>);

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
        if !line.is_empty() && self.0.back() != Some(&line) {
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

    /// Why `ssh` ended before the remote command had printed anything.
    pub fn explain(&self, ssh: &Ssh) -> Error {
        let (place, said) = (ssh.place(), self.to_string());
        let by_hand = format!("ssh {}", ssh.target.arguments().join(" "));
        let pinned = !ssh.host_keys.is_empty();
        let pin_failed =
            pinned && (self.has(super::PINNED_NAME) || self.has("no matching host key type"));
        if pin_failed || self.has("IDENTIFICATION HAS CHANGED") || self.has("REVOKED HOST KEY") {
            let fix = if pin_failed {
                "if the node was reinstalled, pin its new key: set PVELINK_SSH_HOST_KEY, or run `pvelink setup` again".to_owned()
            } else {
                format!(
                    "if the host was reinstalled, run `{by_hand}`, which says how to remove the old key"
                )
            };
            Error::WrongHostKey { place, said, fix }
        } else if self.has("Host key verification failed") {
            Error::UnknownHostKey { place, said, ssh: by_hand }
        } else if self.has("Permission denied (") || self.has("Too many authentication failures") {
            let fix = if ssh.key.is_some() {
                "only the supplied key was offered: add its public half to that user's authorized_keys, or run `pvelink setup` again".to_owned()
            } else {
                format!(
                    "make `{by_hand} true` work with a key (ssh-copy-id does that), or set PVELINK_SSH_KEY; a password is asked for only on a terminal"
                )
            };
            Error::LoginRefused { place, said, fix }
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
