//! VMs that were not made here: imported ones, and those in a state of Telmate's.
//!
//! Our own state holds what was declared, so what leaves the configuration leaves the VM. Theirs
//! also holds what was only found there, and leaving that out must change nothing.

use std::collections::BTreeSet;

use pvelink_cluster::guest::key_family;
use pvelink_cluster::guest::qemu::{DesiredDrive, DesiredValue, VmSpec};
use pvelink_tfplugin::Value;

use super::normalize::equip;
use crate::resources::guest::field::{Field, Trait, is_zero};
use crate::resources::qemu::spec::spec;
use crate::resources::qemu::table;
use crate::resources::qemu::walk::{Target, items};

pub const MIGRATED_FROM: &str = "migrated_from";

/// Keys that every release has written from its default. Another value was therefore declared.
const ALWAYS_WRITTEN: [&str; 9] =
    ["memory", "cores", "sockets", "numa", "kvm", "tablet", "hotplug", "@power", "@pool"];
/// Keys that some release of 3.0.2 leaves on the VM when the configuration does not have them.
const LEFT_BY_302: [&str; 6] = ["args", "startup", "tags", "vga", "rng0", "tpmstate0"];
/// Arguments that 2.9 did not write if they were 0 or blank.
const UNWRITTEN_BY_2: [&str; 5] = ["agent", "balloon", "ciuser", "cipassword", "sshkeys"];
/// Arguments whose default has varied, or that Telmate has filled in by itself.
const KEPT_IF_UNSET: [&str; 4] =
    ["agent_timeout", "automatic_reboot_severity", "cloudinit_cdrom_storage", "iso"];
/// Arguments that do nothing to a VM in its place, and that Telmate may not have stored as given.
const IDLE: [&str; 15] = [
    "additional_wait",
    "bootdisk",
    "bridge",
    "ci_wait",
    "clone_wait",
    "disk_gb",
    "guest_agent_ready_timeout",
    "mac",
    "nic",
    "oncreate",
    "preprovision",
    "storage_type",
    "target_node",
    "target_nodes",
    "vlan",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Import,
    /// 2.9, and 3.0.1-rc1.
    Telmate2,
    /// Up to rc8.
    Telmate301,
    Telmate302,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Import => "imported",
            Self::Telmate2 => "2.9",
            Self::Telmate301 => "3.0.1",
            Self::Telmate302 => "3.0.2",
        }
    }

    /// Whether its state can have a value for `key` that no configuration gave.
    fn finds(self, key: &str) -> bool {
        match self {
            Self::Import => true,
            Self::Telmate2 | Self::Telmate301 => !ALWAYS_WRITTEN.contains(&key),
            Self::Telmate302 => LEFT_BY_302.contains(&key),
        }
    }
}

#[derive(Clone, Default)]
pub struct Imported {
    /// `None` for a VM that was made here.
    source: Option<Source>,
    /// What the configuration has named so far. It is the private state.
    named: BTreeSet<String>,
}

impl Imported {
    pub fn fresh() -> Self {
        Self { source: Some(Source::Import), named: BTreeSet::new() }
    }

    pub fn read(state: &Value, private: &[u8]) -> Self {
        let private =
            Value::from(serde_json::from_slice(private).unwrap_or(serde_json::Value::Null));
        let named = &private[Source::Import.name()];
        let migrated = [Source::Telmate2, Source::Telmate301, Source::Telmate302]
            .into_iter()
            .find(|source| state[MIGRATED_FROM].as_str() == Some(source.name()));
        let imported = (!named.is_null() && !state.is_null()).then_some(Source::Import);
        let named = named.items().iter().filter_map(Value::as_str).map(str::to_owned).collect();
        Self { source: migrated.or(imported), named }
    }

    /// A JSON object, since Telmate's provider fails on any other private state.
    pub fn write(&self) -> Vec<u8> {
        let json = |_| serde_json::json!({ Source::Import.name(): self.named }).to_string();
        self.source.map(json).unwrap_or_default().into_bytes()
    }

    pub fn is_import(&self) -> bool {
        self.source == Some(Source::Import)
    }

    pub fn is_migrated(&self) -> bool {
        self.source.is_some() && !self.is_import()
    }

    /// Whether the state may have a block in another form than the configuration, for good.
    pub fn has_any_form(&self) -> bool {
        !matches!(self.source, None | Some(Source::Telmate302))
    }

    pub fn is_found(&self, key: &str, part: Option<&str>) -> bool {
        let name = part.map_or_else(|| key.to_owned(), |part| format!("{key}.{part}"));
        self.source.is_some_and(|source| source.finds(key)) && !self.named.contains(&name)
    }

    /// Whether the stored value stays when the configuration leaves `field` out.
    pub fn keeps(&self, field: &Field, target: Option<&Target>) -> bool {
        match target {
            Some((key, part)) => self.is_found(key, Some(part)),
            None => self.is_migrated() && KEPT_IF_UNSET.contains(&&*field.name),
        }
    }

    /// Whether an argument that only the provider reads may stay as `stored`, whatever is given.
    pub fn need_not_store(&self, field: &Field, stored: &Value) -> bool {
        match self.source {
            None => false,
            Some(Source::Import) => {
                field.name == "target_node" || stored.is_null() && !field.has(Trait::GuidesRefresh)
            }
            Some(_) => IDLE.contains(&&*field.name),
        }
    }

    /// From 3.0.1-rc5 to at least 3.0.2-rc07, Telmate wrote a thousandth of a NIC's `rate`.
    pub fn has_rate_of(&self, (_, part): &Target, wanted: &str, found: &str) -> bool {
        let rates = wanted.parse::<f64>().ok().zip(found.parse::<f64>().ok());
        matches!(self.source, Some(Source::Telmate301 | Source::Telmate302))
            && *part == "rate"
            && rates.is_some_and(|(wanted, found)| (wanted - found * 1000.0).abs() < 1e-6)
    }

    /// Takes out of `config` what Telmate 2.9 never put on the VM.
    pub fn drop_unwritten(&self, config: &mut Value, prior: &Value) {
        if self.source != Some(Source::Telmate2) {
            return;
        }
        for name in UNWRITTEN_BY_2 {
            if is_zero(&config[name]) && self.is_found(name, None) {
                config.set(name, Value::Null);
            }
        }
        config.set("storage", prior["storage"].clone());
    }

    pub fn with(mut self, config: &Value, prior: &Value) -> Self {
        if self.source.is_none() {
            return self;
        }
        // Blocks that `ignore_changes` has copied from the state are not the configuration's own.
        let mut config = config.clone();
        for group in &table::of(prior).groups {
            if config[&*group.name] == prior[&*group.name] {
                config.set(&group.name, Value::Null);
            }
        }
        for item in items(&config) {
            self.named.extend(item.device.as_ref().map(|(key, _)| key.clone()));
            for (_, (key, part)) in item.mapped().filter(|(f, _)| !f.is_unset(item.get(f))) {
                let part = if key == "cpu" && part != "cputype" { "flags" } else { part };
                self.named.extend([format!("{key}.{part}"), key]);
            }
        }
        self
    }

    /// What is wanted, and what was declared before.
    pub fn specs(&self, planned: &Value, prior: &Value) -> (VmSpec, VmSpec) {
        let (mut wanted, mut before) = (spec(planned), spec(prior));
        if prior.is_null() {
            equip(&mut wanted, planned);
        }
        let counts = |key: &str| wanted.declares(key) || !self.is_found(key, None);
        before.settings.retain(|key, _| counts(key));
        before.drives.retain(|slot, _| counts(&slot.to_string()));
        // A part that was declared, and no longer is, goes back to its default.
        for (key, wish) in &mut wanted.settings {
            if let (DesiredValue::Parts(now), Some(DesiredValue::Parts(then))) =
                (wish, before.settings.get(key))
            {
                let is_dropped = |part: &&String| {
                    !matches!(&***part, "macaddr" | "uuid") && !self.is_found(key, Some(part))
                };
                for part in then.keys().filter(is_dropped) {
                    now.entry(part.clone()).or_default();
                }
            }
        }
        (wanted, before)
    }

    /// The disks and NICs that only Telmate's state has. They may be a template's, or their blocks
    /// may have been removed since the migration: nothing tells which.
    pub fn left_alone(&self, config: &Value, prior: &Value) -> Vec<String> {
        if !self.is_migrated() {
            return Vec::new();
        }
        let (wanted, stored) = (spec(config), spec(prior));
        let disks = stored.drives.iter().filter(|(slot, drive)| {
            !slot.is_firmware()
                && matches!(drive, DesiredDrive::Disk(_) | DesiredDrive::Passthrough { .. })
        });
        let nics = stored.settings.keys().filter(|key| key_family(key) == "net").cloned();
        let keys = disks.map(|(slot, _)| slot.to_string()).chain(nics);
        keys.filter(|key| !wanted.declares(key) && self.is_found(key, None)).collect()
    }
}
