//! SSH host keys.

use std::str::FromStr;

use derive_more::Display;

use crate::{Invalid, serde_as_text};

/// A public key as `TYPE BASE64`, safe as it stands in an SSH option.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub struct HostKey(String);

impl FromStr for HostKey {
    type Err = Invalid;

    /// Also takes a line of a `.pub` or `known_hosts` file, or of `ssh-keyscan`'s output.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let made_of = |word: &str, more: &str| {
            word.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let words: Vec<&str> = crate::text::without_bom(text).split_whitespace().take(3).collect();
        let key = words.windows(2).find(|pair| {
            (pair[0].starts_with("ssh-") || pair[0].starts_with("ecdsa-"))
                && made_of(pair[0], "-")
                && pair[1].starts_with("AAAA")
                && made_of(pair[1], "+/=")
        });
        // The first word only: someone may have given a private key by mistake.
        let shown = words.first().and_then(|word| word.get(..word.len().min(20))).unwrap_or("");
        key.map(|pair| Self(pair.join(" ")))
            .ok_or_else(|| Invalid::new(shown, "the start of a host key (ssh-ed25519 AAAA...)"))
    }
}

serde_as_text!(HostKey);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_name_and_comment_around_a_key_are_dropped() {
        for line in ["ssh-rsa AAAAB3+/= root@pve\r\n", "pve ssh-rsa AAAAB3+/="] {
            assert_eq!(line.parse::<HostKey>().unwrap().to_string(), "ssh-rsa AAAAB3+/=");
        }
    }

    #[test]
    fn a_key_cannot_carry_a_token_or_a_quote_into_ssh() {
        for bad in ["ssh-rsa AAAA%h", "ssh-rsa AAAA\"", "ssh-$(x) AAAA", "SHA256:abc"] {
            assert!(bad.parse::<HostKey>().is_err(), "{bad}");
        }
    }
}
