//! The values of a container's config keys: their parts, and when two spellings are one.

use std::collections::BTreeSet;

use pvelink_model::{DiskSize, property::is_on};

use crate::vm::setting::{self, Parts, family};

/// The keys that a VM has too, and that Proxmox spells in its own way.
const AS_FOR_A_VM: [&str; 5] = ["description", "nameserver", "searchdomain", "startup", "tags"];

pub fn is_mount(key: &str) -> bool {
    matches!(family(key), "rootfs" | "mp")
}

/// Whether a mount point's `volume` is a folder or a device of the host.
pub fn is_host_path(volume: &str) -> bool {
    volume.starts_with('/')
}

/// A mount point's first part has no name, and is called `volume`.
pub fn parts(text: &str) -> Parts {
    let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
    let pairs = parts.map(|part| part.split_once('=').unwrap_or(("volume", part)));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub(super) fn join(mut parts: Parts) -> String {
    let volume = parts.remove("volume");
    let rest = parts.iter().map(|(name, value)| format!("{name}={value}"));
    volume.into_iter().chain(rest).collect::<Vec<_>>().join(",")
}

/// `found`, changed as far as `wished` asks. Proxmox compares text, so a spelling stays.
pub(super) fn merge(key: &str, wished: &Parts, mut found: Parts) -> Parts {
    for (name, value) in wished {
        if value.is_empty() {
            found.remove(name);
        } else if !found.get(name).is_some_and(|found| satisfies(key, name, value, found)) {
            found.insert(name.clone(), value.clone());
        }
    }
    found
}

/// A whole value as Proxmox takes it.
pub(super) fn tidy(key: &str, text: &str) -> String {
    if AS_FOR_A_VM.contains(&key) { setting::tidy(key, text) } else { text.trim().to_owned() }
}

/// As people write a size. Telmate's provider also takes `8GB`, and 0 is ZFS's "no limit".
pub fn size(text: &str) -> Option<DiskSize> {
    let text = text.trim().to_ascii_uppercase();
    let text =
        text.strip_suffix('B').filter(|it| it.ends_with(char::is_alphabetic)).unwrap_or(&text);
    text.parse().ok().or(DiskSize::from_config(text).filter(|size| size.bytes() == 0))
}

/// Whether `found` is what `wanted` asks for, in a key (with an empty `part`) or in one of its parts.
pub fn satisfies(key: &str, part: &str, wanted: &str, found: &str) -> bool {
    let words = |text: &str| -> BTreeSet<String> {
        text.split([';', ' ']).filter(|word| !word.is_empty()).map(str::to_owned).collect()
    };
    wanted == found
        || match part {
            "" if AS_FOR_A_VM.contains(&key) => setting::satisfies(key, "", wanted, found),
            "hwaddr" => wanted.eq_ignore_ascii_case(found),
            "mount" | "trunks" => words(wanted) == words(found),
            "size" => {
                let sizes = size(wanted).zip(size(found));
                sizes.is_some_and(|(wanted, found)| crate::vm::is_rounded_up(wanted, found))
            }
            _ if wanted == "1" => is_on(found),
            _ => wanted.trim() == found.trim(),
        }
}
