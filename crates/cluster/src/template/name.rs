//! A template's name.

use std::str::FromStr;

use pvelink_model::{Invalid, NodeName};

/// A template's name, which Proxmox wants to be a DNS name.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub struct TemplateName(String);

impl TemplateName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name of the copy on `node` until it is complete.
    pub(super) fn unfinished(&self, node: &NodeName) -> String {
        format!("{self}.unfinished-on-{node}")
    }
}

impl FromStr for TemplateName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_label = |label: &str| {
            label.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-')
                && !label.is_empty()
                && label.trim_matches('-') == label
        };
        let valid = text.len() <= 100 && text.split('.').all(is_label);
        let expected = "a name (up to 100 letters and digits, with '-' or '.' between them)";
        valid.then(|| Self(text.to_owned())).ok_or_else(|| Invalid::new(text, expected))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_dns_name() {
        assert!("Ubuntu-24.04".parse::<TemplateName>().is_ok());
        for bad in ["", "a_b", "-a", "a-", "a..b", "a/b", "é"] {
            assert!(bad.parse::<TemplateName>().is_err(), "{bad}");
        }
    }
}
