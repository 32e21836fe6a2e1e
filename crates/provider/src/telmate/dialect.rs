//! Telmate's releases, and which of them read alike.
//!
//! `cpu` is a string up to 3.0.1-rc8 and a block from then on, and no schema can have both. The
//! schema is asked for before any configuration is sent, so only the pinned version can choose.

use pvelink_connect::Environment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// 2.9: the schema of `Older`, but it starts a VM once and then leaves its power alone.
    Oldest,
    /// 3.0.1, up to rc8.
    Older,
    Current,
}

/// Every version of Telmate's that a configuration may be pinned to.
pub fn releases() -> impl Iterator<Item = (String, Dialect)> {
    let oldest = (0..=14).map(|patch| (format!("2.9.{patch}"), Dialect::Oldest));
    let older = (1..=8).map(|rc| (format!("3.0.1-rc{rc}"), Dialect::Older));
    let current = (9..=10).map(|rc| format!("3.0.1-rc{rc}"));
    let current = current.chain((1..=9).map(|rc| format!("3.0.2-rc{rc:02}")));
    // With no pin, `init` takes the highest version that is no pre-release. That must not be 2.9.14.
    let current = current.chain(["3.0.2".to_owned()]);
    oldest.chain(older).chain(current.map(|version| (version, Dialect::Current)))
}

impl Dialect {
    pub fn of(version: &str) -> Self {
        releases().find(|(it, _)| it == version).map_or(Self::Current, |(_, dialect)| dialect)
    }

    /// That of the version under which the launcher was started.
    pub fn pinned() -> Self {
        Self::of(Environment::current().get("PVELINK_PROVIDER_VERSION").unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::Dialect::{self, Current, Older, Oldest};

    #[test]
    fn the_dialect_changes_where_cpu_became_a_block() {
        let versions = ["2.9.0", "2.9.14", "3.0.1-rc1", "3.0.1-rc8", "3.0.1-rc9", "3.0.1-rc10"];
        assert_eq!(versions.map(Dialect::of), [Oldest, Oldest, Older, Older, Current, Current]);
        assert_eq!(["3.0.2", "0.1.0", ""].map(Dialect::of), [Current; 3]);
    }
}
