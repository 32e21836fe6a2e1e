//! Keeping track of what is declared about a VM that this provider did not create.
//!
//! The state of a VM that was created here holds only what was declared, so a setting that leaves
//! the configuration is removed from the VM. An imported or migrated state also holds settings
//! that were only found on the VM. Those must stay until the configuration has declared them once.

use std::collections::BTreeSet;

use pvelink_cluster::guest::qemu::{DesiredValue, VmSpec};
use pvelink_tfplugin::Value;

use super::attr;
use crate::schema::{AttributeFlag, AttributeName, AttributeSpec, Attributes, Part, Table, Target};

/// The key of the private state's one entry.
const PRIVATE_KEY: &str = "imported";

/// Who first wrote a state, and so what may be in it that no configuration gave.
pub trait StateSource {
    /// Whether the state can hold a value for `target` that no configuration gave.
    fn may_be_undeclared(&self, target: &Target) -> bool;

    /// Whether an argument that only the provider reads may stay as `stored`, whatever is given.
    fn need_not_store(&self, attribute: &AttributeSpec, stored: &Value) -> bool;

    /// Whether such an argument keeps its stored value when the configuration leaves it out.
    fn keeps_argument(&self, _name: AttributeName) -> bool {
        false
    }

    /// Whether a device may stay in another block than the configuration's, such as `disks`
    /// in place of `disk`.
    fn allows_other_blocks(&self) -> bool {
        true
    }

    /// Whether the source wrote `found` to the VM when it was asked for `wanted`.
    fn wrote_as(&self, _target: &Target, _wanted: &str, _found: &str) -> bool {
        false
    }
}

struct TerraformImport;

impl StateSource for TerraformImport {
    fn may_be_undeclared(&self, _: &Target) -> bool {
        true
    }

    fn need_not_store(&self, attribute: &AttributeSpec, stored: &Value) -> bool {
        attribute.name == attr::TARGET_NODE
            || stored.is_null() && !attribute.has(AttributeFlag::UsedByRefresh)
    }
}

/// The default is that of a VM that was created here.
#[derive(Clone, Default)]
pub struct ImportedState {
    pub source: Option<&'static dyn StateSource>,
    /// Whether the source is `terraform import`.
    pub is_import: bool,
    /// What the configuration has declared so far, each as `KEY` or `KEY.PART`.
    declared: BTreeSet<String>,
}

impl ImportedState {
    pub fn just_imported() -> Self {
        Self { source: Some(&TerraformImport), is_import: true, declared: BTreeSet::new() }
    }

    pub(super) fn read(
        state: &Value,
        private: &[u8],
        migrated_from: Option<&'static dyn StateSource>,
    ) -> Self {
        let private: serde_json::Value = serde_json::from_slice(private).unwrap_or_default();
        let declared = serde_json::from_value(private[PRIVATE_KEY].clone()).ok();
        let is_import = migrated_from.is_none() && declared.is_some() && !state.is_null();
        let source = if is_import { Self::just_imported().source } else { migrated_from };
        Self { source, is_import, declared: declared.unwrap_or_default() }
    }

    /// The private state. It is a JSON object, because Telmate's provider fails on anything else.
    pub fn to_private(&self) -> Vec<u8> {
        let json = |_| serde_json::json!({ PRIVATE_KEY: self.declared }).to_string();
        self.source.map(json).unwrap_or_default().into_bytes()
    }

    /// Whether the state's config key `key` may be one that no configuration has declared.
    pub fn is_undeclared(&self, key: &str) -> bool {
        self.lacks(&Target::Config(key.to_owned(), Part::Whole), key)
    }

    fn lacks(&self, target: &Target, entry: &str) -> bool {
        self.source.is_some_and(|it| it.may_be_undeclared(target)) && !self.declared.contains(entry)
    }

    /// Whether the stored value stays when the configuration leaves `attribute` out.
    pub fn keeps(&self, attribute: &AttributeSpec, target: Option<&Target>) -> bool {
        let Some(target) = target else {
            return self.source.is_some_and(|source| source.keeps_argument(attribute.name));
        };
        let (key, part) = private_name(target);
        self.lacks(target, &format!("{key}.{part}"))
    }

    /// Adds what `config` declares.
    pub fn with_declared(mut self, table: Table, config: &Value, prior: &Value) -> Self {
        if self.source.is_none() {
            return self;
        }
        // Blocks that `ignore_changes` has copied from the state are not the configuration's own.
        let mut config = config.clone();
        for name in table.blocks.iter().map(|block| block.name) {
            if config[name] == prior[name] {
                config.set(name, Value::Null);
            }
        }
        for item in table.items(&config) {
            self.declared.extend(item.device.as_ref().map(|(key, _)| key.clone()));
            for (_, target) in item.mapped().filter(|(it, _)| !it.is_unset(item.get(it))) {
                let (key, part) = private_name(&target);
                let part = if key == "cpu" && part != "cputype" { "flags" } else { part };
                self.declared.extend([format!("{key}.{part}"), key.to_owned()]);
            }
        }
        self
    }

    /// Takes out of `previous` what was never declared, so that it is not removed. Then makes
    /// `wanted` reset each part that was declared and no longer is.
    pub(super) fn reconcile(&self, mut wanted: VmSpec, mut previous: VmSpec) -> (VmSpec, VmSpec) {
        let is_managed = |key: &str| wanted.declares(key) || !self.is_undeclared(key);
        previous.settings.retain(|key, _| is_managed(key));
        previous.drives.retain(|slot, _| is_managed(&slot.to_string()));
        for (key, value) in &mut wanted.settings {
            if let (DesiredValue::Parts(new), Some(DesiredValue::Parts(old))) =
                (value, previous.settings.get(key))
            {
                let target = Target::Config(key.clone(), Part::Whole);
                let is_reset = |part: &&String| {
                    !matches!(part.as_str(), "macaddr" | "uuid")
                        && !self.lacks(&target, &format!("{key}.{part}"))
                };
                for part in old.keys().filter(is_reset) {
                    new.entry(part.clone()).or_default();
                }
            }
        }
        (wanted, previous)
    }
}

/// The key and the part by which the private state names `target`. States hold these spellings,
/// so they cannot change.
fn private_name(target: &Target) -> (&str, &str) {
    let (key, part) = match target {
        Target::Config(key, part) => (key, part),
        Target::Pool => return ("@pool", ""),
        Target::HaState => return ("@ha-state", ""),
        Target::HaGroup => return ("@ha-group", ""),
        Target::Power => return ("@power", ""),
    };
    let part = match part {
        Part::Whole => "",
        Part::Named(name) | Part::CpuFlag(name) => name,
        Part::Volume => "@volume",
        Part::Storage => "@storage",
        Part::FileName => "@file",
        Part::DiskNumber => "@number",
        Part::BaseDiskNumber => "@base",
        Part::Iso => "@iso",
        Part::HostDrive => "@host",
    };
    (key, part)
}
