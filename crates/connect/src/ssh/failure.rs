//! Telling from the output of `ssh` why a login failed.

use pvelink_model::text::quoted;

use super::{PINNED_NAME, SshLogin, StderrTail};
use crate::ConnectError;

impl StderrTail {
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
        let pin_failed = self.has(PINNED_NAME) || self.has("no matching host key type");
        if pin_failed && !ssh.host_keys.is_empty() && !at_jump_host {
            // ssh's own advice is about a known_hosts file, and there is none.
            let mut lines = self.0.iter();
            let shown = lines.find(|line| line.starts_with("SHA256:"));
            let stderr = shown.map_or(stderr, |key| format!("\n  Its key is {key}"));
            let hint = "if the node was reinstalled, pin its new key: set PVELINK_SSH_HOST_KEY, or run `pvelink setup` again";
            ConnectError::WrongHostKey { place, stderr, hint: hint.into() }
        } else if self.has("IDENTIFICATION HAS CHANGED") || self.has("REVOKED HOST KEY") {
            let hint = format!(
                "if the host was reinstalled, run `{by_hand}`, which says how to remove the old key"
            );
            ConnectError::WrongHostKey { place: culprit, stderr, hint: hint.into() }
        } else if self.has("Host key verification failed") {
            ConnectError::UnknownHostKey { place, stderr, ssh: by_hand }
        } else if self.has("Permission denied (") || self.has("Too many authentication failures") {
            let hint = if at_jump_host {
                "give the jump host a key in your SSH config or agent; a password is asked for only on a terminal".to_owned()
            } else if ssh.key.is_some() {
                "only the supplied key was offered: add its public half to that user's authorized_keys, or run `pvelink setup` again".to_owned()
            } else {
                format!(
                    "make `{by_hand} true` work with a key (ssh-copy-id does that), or set PVELINK_SSH_KEY; a password is asked for only on a terminal"
                )
            };
            ConnectError::LoginRefused { place: culprit, stderr, hint: hint.into() }
        } else if self.was_dropped_before_login() {
            let place = if self.names_who_hung_up() { culprit } else { place };
            ConnectError::HungUp { place, stderr }
        } else {
            ConnectError::Unreachable { place, stderr }
        }
    }
}
