//! Proxmox's property strings, such as `virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=20`.

/// The parts of a property string, in order. A part with no `=` has an empty key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Properties<'a> {
    pub fn parse(text: &'a str) -> Self {
        let parts = text.split(',').map(|part| part.split_once('=').unwrap_or(("", part)));
        Self(parts.map(|(key, value)| (key.trim(), value.trim())).collect())
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| *value)
    }

    pub fn values(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|(_, value)| *value)
    }
}

/// Whether Proxmox would read `value` as true.
pub fn is_on(value: &str) -> bool {
    ["1", "on", "yes", "true"].iter().any(|word| value.eq_ignore_ascii_case(word))
}
