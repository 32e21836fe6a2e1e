//! Parses property strings such as `virtio=MAC,bridge=vmbr0`, and formats them as Proxmox does.

use std::collections::BTreeSet;

use super::{is_one_of, options};
use crate::auth::uuid;
use crate::cluster::PveRelease;
use crate::files::guest::ConfigValues;
use crate::files::split_list;

/// Parses a property string. A value without a key is stored under `main`.
pub fn parse(text: &str, main: &str) -> ConfigValues {
    let parts = text.split(',').filter(|part| !part.trim().is_empty());
    let pairs = parts.map(|part| part.split_once('=').unwrap_or((main, part)));
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

/// Formats `first`, and then the others sorted by key. The values of `boolean_keys` become 0 or 1.
pub fn print(first: &str, others: &ConfigValues, boolean_keys: &str) -> String {
    let others = others.iter().map(|(key, value)| {
        if is_one_of(key, boolean_keys) {
            format!("{key}={}", u8::from(is_on(value)))
        } else {
            format!("{key}={value}")
        }
    });
    std::iter::once(first.to_owned()).chain(others).collect::<Vec<_>>().join(",")
}

pub fn is_on(value: &str) -> bool {
    is_one_of(&value.to_lowercase(), "1 on yes true")
}

/// Parses a NIC. The short form `virtio=MAC` becomes the keys `model` and `macaddr`.
pub fn parse_nic(text: &str) -> ConfigValues {
    let mut nic = parse(text, "model");
    for model in options::NIC_MODELS.split(' ') {
        if let Some(mac) = nic.remove(model) {
            nic.extend([("model".into(), model.into()), ("macaddr".into(), mac)]);
        }
    }
    nic
}

/// Formats a NIC, and generates a MAC if it has none.
pub fn print_nic(mut nic: ConfigValues) -> String {
    let mac = nic.remove("macaddr").unwrap_or_else(|| {
        let random = uuid().to_uppercase();
        format!("BC:24:11:{}:{}:{}", &random[..2], &random[2..4], &random[4..6])
    });
    let model = nic.remove("model").unwrap_or_default();
    print(&format!("{model}={mac}"), &nic, "firewall link_down")
}

pub fn normalize_tags(tags: &str) -> String {
    let tags: BTreeSet<_> = split_list(tags).map(str::to_lowercase).collect();
    Vec::from_iter(tags).join(";")
}

/// Formats the `boot` key. Proxmox writes a single space for an empty boot order.
pub fn boot_order(devices: &[String]) -> String {
    if devices.is_empty() { " ".into() } else { format!("order={}", devices.join(";")) }
}

pub fn boot_devices(boot: &str) -> Vec<String> {
    let order = parse(boot, "legacy").remove("order").unwrap_or_default();
    split_list(&order).map(String::from).collect()
}

pub fn is_windows(ostype: Option<&str>) -> bool {
    ostype.is_some_and(|it| it.starts_with('w'))
}

/// The machine type with a version, to which Proxmox pins a Windows guest that has none.
pub fn pinned_machine(release: PveRelease, machine: Option<&str>) -> Option<String> {
    let version = if release == PveRelease::Nine { "10.0" } else { "9.2" };
    match machine {
        None | Some("pc") => Some(format!("pc-i440fx-{version}")),
        Some("q35") => Some(format!("pc-q35-{version}")),
        Some(_) => None,
    }
}

/// Parses a size such as `8G` into bytes. A number without a unit is in bytes.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "as Perl's int")]
pub fn parse_size(text: &str) -> Option<u64> {
    let unit = ["K", "M", "G", "T"].into_iter().zip(1..).find(|(unit, _)| text.ends_with(unit));
    let number: f64 = text.trim_end_matches(['K', 'M', 'G', 'T']).parse().ok()?;
    Some((number * 1024_f64.powi(unit.map_or(0, |(_, power)| power))) as u64)
}

/// Formats a size in the largest unit that divides it exactly.
pub fn print_size(bytes: u64) -> String {
    let units = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];
    let exact = units.into_iter().find(|(_, shift)| bytes > 0 && bytes.trailing_zeros() >= *shift);
    exact.map_or(bytes.to_string(), |(unit, shift)| format!("{}{unit}", bytes >> shift))
}
