//! The values of a VM's config keys: their defaults, their parts, and when two spellings are one.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use pvelink_model::{Mac, Slot, property::is_on};

/// The parts of a property string by name. In a wish, an empty value asks for the default.
pub type Parts = BTreeMap<String, String>;

/// What a key should hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wish {
    /// All of its value. Empty means that the key should be absent.
    Whole(String),
    /// Some of its parts. The others stay as they are, which is how a NIC keeps its MAC.
    Parts(Parts),
}

/// What is percent-encoded inside `sshkeys`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// How Proxmox shows any password.
const HIDDEN: &str = "**********";

const OFF_BY_DEFAULT: [&str; 10] = [
    "enabled",
    "firewall",
    "link_down",
    "ssd",
    "iothread",
    "ro",
    "pcie",
    "x-vga",
    "usb3",
    "pre-enrolled-keys",
];

/// `net` for `net0`.
pub fn family(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// What Proxmox assumes for a key (with no `part`) or a part that is absent.
fn default(key: &str, part: &str) -> &'static str {
    match (family(key), part) {
        ("cores" | "sockets" | "kvm" | "tablet", "") | (_, "backup" | "replicate" | "rombar") => {
            "1"
        }
        ("numa" | "onboot" | "protection" | "cpulimit", "") => "0",
        _ if OFF_BY_DEFAULT.contains(&part) => "0",
        ("bios", "") => "seabios",
        ("scsihw", "") => "lsi",
        ("ostype", "") => "other",
        ("hotplug", "") => "network,disk,usb",
        ("memory", "current") => "512",
        ("cpu", "cputype") => "kvm64",
        ("vga", "type") => "std",
        ("rng", "max_bytes") => "1024",
        ("efidisk", "efitype") => "2m",
        ("tpmstate", "version") => "v1.2",
        (_, "discard") => "ignore",
        _ => "",
    }
}

/// The part that is written with no name.
fn unnamed_part(key: &str) -> &'static str {
    match family(key) {
        "agent" => "enabled",
        "cpu" => "cputype",
        "memory" => "current",
        "vga" | "machine" => "type",
        "hostpci" | "usb" => "host",
        "rng" => "source",
        "startup" => "order",
        "net" => "model",
        _ if key.parse::<Slot>().is_ok() => "file",
        _ => "",
    }
}

/// Splits a key's value, and gives each part its full name and its plain text.
pub fn parts(key: &str, text: &str) -> Parts {
    let mut parts = Parts::new();
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (name, value) = part.split_once('=').unwrap_or((unnamed_part(key), part));
        // `virtio=MAC` is short for `model=virtio,macaddr=MAC`.
        if family(key) == "net" && name != "macaddr" && value.parse::<Mac>().is_ok() {
            parts.insert("model".to_owned(), name.to_owned());
            parts.insert("macaddr".to_owned(), value.to_owned());
        } else {
            let name = if name == "volume" { "file" } else { name };
            parts.insert(name.to_owned(), value.to_owned());
        }
    }
    if key == "smbios1" && parts.remove("base64").is_some_and(|flag| is_on(&flag)) {
        for (_, value) in parts.iter_mut().filter(|(name, _)| *name != "uuid") {
            let bytes = BASE64_STANDARD.decode(&*value).unwrap_or_default();
            *value = String::from_utf8_lossy(&bytes).into_owned();
        }
    }
    parts
}

/// The reverse of [`parts`].
pub(super) fn join(key: &str, mut parts: Parts) -> String {
    parts.retain(|_, value| !value.is_empty());
    if key == "smbios1" && parts.keys().any(|name| name != "uuid") {
        for (_, value) in parts.iter_mut().filter(|(name, _)| *name != "uuid") {
            *value = BASE64_STANDARD.encode(&*value);
        }
        parts.insert("base64".to_owned(), "1".to_owned());
    }
    let first = match (family(key), parts.remove(unnamed_part(key))) {
        ("net", Some(model)) => {
            Some(parts.remove("macaddr").map(|mac| format!("{model}={mac}")).unwrap_or(model))
        }
        ("startup", Some(order)) => Some(format!("order={order}")),
        // Without its name, a vendor:product pair would not be told from a port.
        ("usb", Some(host)) if host != "spice" => Some(format!("host={host}")),
        (_, first) => first,
    };
    let rest = parts.iter().map(|(name, value)| format!("{name}={value}"));
    first.into_iter().chain(rest).collect::<Vec<_>>().join(",")
}

/// A key's value as a person would write it, given what the config holds.
pub fn whole(key: &str, stored: Option<&str>) -> String {
    match (key, stored.map(str::trim)) {
        (_, None) => default(key, "").to_owned(),
        ("sshkeys", Some(keys)) => percent_decode_str(keys).decode_utf8_lossy().into_owned(),
        (_, Some(text)) => text.to_owned(),
    }
}

/// One of a key's [`parts`], or its default.
pub fn part<'a>(key: &str, parts: &'a Parts, name: &str) -> &'a str {
    parts.get(name).map_or(default(key, name), String::as_str)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';', ' ', '\t', '\r', '\n']).filter(|word| !word.is_empty())
}

fn sorted<T: Ord + AsRef<str>>(words: impl Iterator<Item = T>) -> String {
    let words: BTreeSet<T> = words.collect();
    words.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(";")
}

/// Drops the separators and indentation that Proxmox would refuse or misread.
pub(super) fn tidy(key: &str, text: &str) -> String {
    let spaced = |words: &mut dyn Iterator<Item = &str>| words.collect::<Vec<_>>().join(" ");
    match family(key) {
        "nameserver" | "searchdomain" => spaced(&mut words(text)),
        "tags" => spaced(&mut words(text)).replace(' ', ";"),
        "hotplug" | "ipconfig" | "cicustom" | "startup" => {
            let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
            parts.collect::<Vec<_>>().join(",")
        }
        "sshkeys" => {
            let lines = pvelink_model::text::without_bom(text).lines();
            let lines = lines.map(|line| spaced(&mut line.split_whitespace()));
            lines.filter(|line| !line.is_empty()).map(|line| line + "\n").collect()
        }
        "description" => text.trim().lines().map(str::trim_end).collect::<Vec<_>>().join("\n"),
        _ => text.trim().to_owned(),
    }
}

fn canonical(key: &str, name: &str, text: &str) -> String {
    let text = if name.is_empty() { tidy(key, text) } else { text.to_owned() };
    let text = if text.is_empty() { default(key, name) } else { &text };
    match (family(key), name) {
        ("hotplug", _) if text == "1" => sorted(words(default(key, name))),
        ("tags" | "hotplug", _) | ("cpu", "flags") => sorted(words(&text.to_lowercase())),
        ("ipconfig" | "cicustom" | "startup", "") => join(key, parts(key, text)),
        (_, "macaddr") => text.to_lowercase().replace('-', ":"),
        (_, "uuid" | "wwn" | "host") => text.to_lowercase(),
        _ if name.ends_with("-id") => text.to_lowercase().replace("0x", ""),
        _ if name == "rate" || name.starts_with("mbps") || key == "cpulimit" => {
            text.parse::<f64>().map_or_else(|_| text.to_owned(), |number| number.to_string())
        }
        ("cores" | "sockets", _) => text.to_owned(),
        _ if matches!(default(key, name), "0" | "1") => u8::from(is_on(text)).to_string(),
        _ => text.to_owned(),
    }
}

/// Whether `found` is what `wanted` asks for, in a key (with an empty `name`) or in one of its parts.
pub fn satisfies(key: &str, name: &str, wanted: &str, found: &str) -> bool {
    // Proxmox pins the machine's version for Windows.
    let is_pinned = |prefix| key == "machine" && found.starts_with(prefix);
    canonical(key, name, wanted) == canonical(key, name, found)
        || key == "cipassword" && found == HIDDEN && !wanted.is_empty()
        // A clone keeps what installs its agent, unless it has snippets of its own.
        || key == "cicustom" && wanted.is_empty() && crate::snippet::is_only_agent(found)
        || wanted == "q35" && is_pinned("pc-q35-")
        || wanted == "pc" && is_pinned("pc-i440fx-")
}

/// The names of the wished parts that `found` does not satisfy.
pub(super) fn unmet<'a>(key: &str, wished: &'a Parts, found: &Parts) -> Vec<&'a str> {
    let is_met = |name: &str, value: &str| satisfies(key, name, value, part(key, found, name));
    wished.iter().filter(|(name, value)| !is_met(name, value)).map(|(name, _)| &**name).collect()
}

/// `found`, changed as far as `wished` asks. Defaults are left out, as Proxmox's own forms do.
pub(super) fn merge(key: &str, wished: &Parts, mut found: Parts) -> Parts {
    for (name, value) in wished {
        // Proxmox compares text: a MAC in another case would make it unplug the NIC.
        if found.get(name).is_some_and(|found| satisfies(key, name, value, found)) {
            continue;
        }
        if name != unnamed_part(key) && satisfies(key, name, value, "") {
            found.remove(name);
        } else {
            found.insert(name.clone(), value.clone());
        }
    }
    found
}

impl Wish {
    pub(super) const ABSENT: Self = Self::Whole(String::new());

    /// What to write over `stored`, if anything. An empty text deletes the key.
    pub(super) fn change(&self, key: &str, stored: Option<&str>) -> Option<String> {
        match self {
            // Each write of a password is a change, as it cannot be read back.
            Self::Whole(text) if key == "cipassword" => (!text.is_empty() && text != HIDDEN
                || text.is_empty() && stored.is_some())
            .then(|| text.clone()),
            Self::Whole(text) if satisfies(key, "", text, &whole(key, stored)) => None,
            Self::Whole(text) if key == "sshkeys" => {
                Some(utf8_percent_encode(&tidy(key, text), ESCAPED).to_string())
            }
            Self::Whole(text) => Some(tidy(key, text)),
            Self::Parts(wished) => {
                let found = parts(key, stored.unwrap_or_default());
                (!unmet(key, wished, &found).is_empty())
                    .then(|| join(key, merge(key, wished, found)))
            }
        }
    }

    /// Whether a key that meets `earlier` meets this wish too.
    pub fn follows_from(&self, key: &str, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Whole(now), Self::Whole(earlier)) if key == "cipassword" => {
                now == earlier || now == HIDDEN
            }
            (Self::Whole(now), Self::Whole(earlier)) => satisfies(key, "", now, earlier),
            (Self::Parts(now), Self::Parts(earlier)) => {
                now.keys().all(|name| earlier.contains_key(name))
                    && unmet(key, now, earlier).is_empty()
            }
            (Self::Whole(now), Self::Parts(earlier)) => {
                satisfies(key, "", now, &join(key, earlier.clone()))
            }
            (Self::Parts(now), Self::Whole(earlier)) => {
                unmet(key, now, &parts(key, earlier)).is_empty()
            }
        }
    }
}

/// The devices that a `boot` value names. `None` for the old form, such as `cdn`.
pub fn boot_order(boot: &str) -> Option<Vec<&str>> {
    boot.trim().strip_prefix("order=").map(|order| words(order).collect())
}

/// `boot` without the devices that do not exist, which Proxmox refuses and prunes.
pub fn bootable(boot: &str, exists: impl Fn(&str) -> bool) -> String {
    let Some(mut order) = boot_order(boot) else { return boot.trim().to_owned() };
    order.retain(|device| exists(device));
    if order.is_empty() { String::new() } else { format!("order={}", order.join(";")) }
}
