//! The credential's `known_hosts`, which is all that sync remembers of host keys.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use pvelink_model::HostKey;

/// Starts the comment of each line that sync wrote. The owner follows it.
const OWNER_PREFIX: &str = "by-pvelink:";
/// AWX never returns a secret, so this comment's fingerprint shows when the jump key has changed.
const JUMP_KEY_PREFIX: &str = "# The jump key is ";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KnownHosts {
    /// The fingerprint of the jump key that was uploaded with these.
    pub jump_key: Option<String>,
    /// By name and owner. The owner is the inventory that needs the line, so that inventories which
    /// share a credential do not remove each other's. Lines that no inventory needs have none.
    pins: BTreeMap<(String, String), HostKey>,
    by_hand: Vec<String>,
}

impl KnownHosts {
    pub fn parse(text: &str) -> Self {
        let mut known = Self::default();
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let words: Vec<&str> = line.split_whitespace().collect();
            let owner = words.get(3).and_then(|comment| comment.strip_prefix(OWNER_PREFIX));
            if let Some(fingerprint) = line.strip_prefix(JUMP_KEY_PREFIX) {
                known.jump_key = Some(fingerprint.to_owned());
            } else if let (Some(owner), Ok(key), false) =
                (owner, line.parse(), line.starts_with('#'))
            {
                known.pins.insert((words[0].to_owned(), owner.to_owned()), key);
            } else {
                known.by_hand.push(line.to_owned());
            }
        }
        known
    }

    pub fn key(&self, name: &str) -> Option<&HostKey> {
        self.pins.range(lines_of(name)).next().map(|(_, key)| key)
    }

    /// A `known_hosts` file with only the lines that could match `name`. It is kept short because
    /// ssh reads all of it for each connection.
    pub fn file_for(&self, name: &str) -> String {
        let own = self.key(name).map(|key| format!("{name} {key}"));
        own.iter().chain(&self.by_hand).flat_map(|line| [line.as_str(), "\n"]).collect()
    }

    pub fn forget(&mut self, name: &str) {
        self.pins.retain(|(own, _), _| own != name);
    }

    /// Makes `key` the only key of `name`, for every owner.
    pub fn pin(&mut self, name: &str, owner: &str, key: &HostKey) {
        for (_, old) in self.pins.range_mut(lines_of(name)) {
            old.clone_from(key);
        }
        self.pins.insert((name.to_owned(), owner.to_owned()), key.clone());
    }

    /// Gives each owner a line for each of its names whose key is known, and no other line.
    pub fn keep(&mut self, names_by_owner: &BTreeMap<String, BTreeSet<String>>) {
        let before = self.clone();
        self.pins.retain(|(_, owner), _| owner.is_empty() || !names_by_owner.contains_key(owner));
        for (owner, names) in names_by_owner {
            let known = names.iter().filter_map(|name| Some((name, before.key(name)?)));
            self.pins.extend(known.map(|(name, key)| ((name.clone(), owner.clone()), key.clone())));
        }
    }
}

fn lines_of(name: &str) -> Range<(String, String)> {
    (name.to_owned(), String::new())..(format!("{name}\0"), String::new())
}

impl fmt::Display for KnownHosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.jump_key
            .iter()
            .try_for_each(|fingerprint| writeln!(f, "{JUMP_KEY_PREFIX}{fingerprint}"))?;
        for ((name, owner), key) in &self.pins {
            writeln!(f, "{name} {key} {OWNER_PREFIX}{owner}")?;
        }
        self.by_hand.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "# The jump key is SHA256:abc\n\
        db ssh-ed25519 AAAAdb by-pvelink:two\n\
        pvelink-jump ssh-ed25519 AAAAjump by-pvelink:\n\
        web ssh-ed25519 AAAAweb by-pvelink:one\n\
        web ssh-ed25519 AAAAweb by-pvelink:two\n\
        @cert-authority *.lan ssh-ed25519 AAAAca\n\
        #old ssh-ed25519 AAAAold by-pvelink:one\n";

    #[test]
    fn it_reads_back_as_it_was_written_even_after_a_web_form() {
        assert_eq!(KnownHosts::parse(&TEXT.replace('\n', "\r\n\r\n")).to_string(), TEXT);
    }

    #[test]
    fn an_inventory_drops_only_its_own_lines_and_takes_over_keys_that_are_known() {
        let mut known = KnownHosts::parse(TEXT);
        known.keep(&[("one".into(), ["db".into(), "unseen".into()].into())].into());
        let expected = TEXT
            .replace("web ssh-ed25519 AAAAweb by-pvelink:one\n", "")
            .replace("\ndb ", "\ndb ssh-ed25519 AAAAdb by-pvelink:one\ndb ");
        assert_eq!(known.to_string(), expected);
    }

    #[test]
    fn an_accepted_key_replaces_the_old_one_for_every_inventory() {
        let mut known = KnownHosts::parse(TEXT);
        known.pin("web", "one", &"ssh-ed25519 AAAAnew".parse().unwrap());
        assert_eq!(known.to_string(), TEXT.replace("AAAAweb", "AAAAnew"));
    }

    #[test]
    fn a_connection_gets_its_own_line_and_those_written_by_hand() {
        let by_hand = &TEXT[TEXT.find('@').unwrap()..];
        let known = KnownHosts::parse(TEXT);
        assert_eq!(known.file_for("web"), format!("web ssh-ed25519 AAAAweb\n{by_hand}"));
        assert_eq!(known.file_for("we"), by_hand);
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default()
        })]
        #[test]
        fn whatever_it_reads_it_reads_again_from_its_own_text(
            text in "((a|#|é|ssh-rsa|AAAA|by-pvelink:|# The jump key is) ?\r?\n?){0,14}"
        ) {
            let known = KnownHosts::parse(&text);
            proptest::prop_assert_eq!(KnownHosts::parse(&known.to_string()), known);
        }
    }
}
