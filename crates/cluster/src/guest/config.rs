//! What the config keys of VMs and containers have in common.

use std::collections::BTreeMap;

use pvelink_model::DiskSize;

/// The parts of a property string by name, such as `bridge` and `tag` of `net0`.
pub type Parts = BTreeMap<String, String>;

/// A config key without its number: `net` for `net0`.
pub fn key_family(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Whether a storage that is asked for `wanted` may allocate `actual`. LVM rounds up to 4 MiB.
pub fn is_rounded_up(wanted: DiskSize, actual: DiskSize) -> bool {
    (wanted.bytes()..=wanted.bytes().next_multiple_of(4 << 20)).contains(&actual.bytes())
}
