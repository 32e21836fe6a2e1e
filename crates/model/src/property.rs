//! Proxmox's property strings, such as `virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=20`.

use std::collections::BTreeMap;
use std::fmt;

/// The parts of a property string, in order. A part with no `=` has an empty key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Properties<'a> {
    pub fn parse(text: &'a str) -> Self {
        let parts = text.split(',').filter(|part| !part.trim().is_empty());
        let parts = parts.map(|part| part.split_once('=').unwrap_or(("", part)));
        Self(parts.map(|(key, value)| (key.trim(), value.trim())).collect())
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| *value)
    }

    pub fn values(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|(_, value)| *value)
    }

    /// The parts by key, where a part with no key gets `default_key`.
    pub fn to_map(&self, default_key: &str) -> BTreeMap<String, String> {
        let named = |key: &str| if key.is_empty() { default_key } else { key }.to_owned();
        self.0.iter().map(|(key, value)| (named(key), (*value).to_owned())).collect()
    }
}

impl fmt::Display for Properties<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, (key, value))| {
            let comma = if index == 0 { "" } else { "," };
            let equals = if key.is_empty() { "" } else { "=" };
            write!(f, "{comma}{key}{equals}{value}")
        })
    }
}

/// Writes a property string: `first` as it is, and then the named `parts`.
pub fn join(first: Option<String>, parts: &BTreeMap<String, String>) -> String {
    let named = parts.iter().map(|(key, value)| format!("{key}={value}"));
    first.into_iter().chain(named).collect::<Vec<_>>().join(",")
}

/// Whether Proxmox would read `value` as true.
pub fn is_on(value: &str) -> bool {
    ["1", "on", "yes", "true"].iter().any(|word| value.eq_ignore_ascii_case(word))
}
