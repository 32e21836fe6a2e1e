//! What each series of Telmate's releases left in a VM's state that no configuration gave.

use pvelink_cluster::guest::key_family;
use pvelink_cluster::guest::qemu::DesiredDrive;
use pvelink_model::advice::Message;
use pvelink_model::text::listed;
use pvelink_tfplugin::Value;

use super::attr;
use crate::resources::qemu::imported::{ImportedState, StateSource};
use crate::resources::qemu::plan::has_known_shape;
use crate::resources::qemu::spec::spec;
use crate::schema::{AttributeName, AttributeSpec, Attributes, Part, Table, Target, is_zero};

/// Keys that every release wrote from its default, so that any other value was declared.
const ALWAYS_WRITTEN: [&str; 7] =
    ["memory", "cores", "sockets", "numa", "kvm", "tablet", "hotplug"];
/// Keys that some release of 3.0.2 leaves on the VM when the configuration does not have them.
const LEFT_BY_302: [&str; 6] = ["args", "startup", "tags", "vga", "rng0", "tpmstate0"];
/// Arguments that 2.9 did not write if they were 0 or blank.
const UNWRITTEN_BY_29: [AttributeName; 5] =
    [attr::AGENT, attr::BALLOON, attr::CIUSER, attr::CIPASSWORD, attr::SSHKEYS];
/// Arguments whose default has varied, or that Telmate has filled in by itself.
const KEPT_IF_UNSET: [AttributeName; 4] = [
    attr::AGENT_TIMEOUT,
    attr::AUTOMATIC_REBOOT_SEVERITY,
    attr::CLOUDINIT_CDROM_STORAGE,
    attr::ISO,
];
/// Arguments that Telmate may not have stored as given, and that need no update for their own sake.
const NOT_STORED_AS_GIVEN: [AttributeName; 15] = [
    attr::ADDITIONAL_WAIT,
    attr::BOOTDISK,
    attr::BRIDGE,
    attr::CI_WAIT,
    attr::CLONE_WAIT,
    attr::DISK_GB,
    attr::GUEST_AGENT_READY_TIMEOUT,
    attr::MAC,
    attr::NIC,
    attr::ONCREATE,
    attr::PREPROVISION,
    attr::STORAGE_TYPE,
    attr::TARGET_NODE,
    attr::TARGET_NODES,
    attr::VLAN,
];

/// Releases that write the same kind of state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Series {
    /// 2.9, and 3.0.1-rc1.
    Telmate29,
    /// Up to 3.0.1-rc8.
    Telmate301,
    Telmate302,
}

impl Series {
    /// As `migrated_from` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Telmate29 => "2.9",
            Self::Telmate301 => "3.0.1",
            Self::Telmate302 => "3.0.2",
        }
    }

    /// `None` for a state that did not come from Telmate's provider.
    pub fn of(state: &Value) -> Option<&'static Self> {
        let all = &[Self::Telmate29, Self::Telmate301, Self::Telmate302];
        all.iter().find(|series| state.text(attr::MIGRATED_FROM) == series.name())
    }
}

impl StateSource for Series {
    fn may_be_undeclared(&self, target: &Target) -> bool {
        match (self, target) {
            (Self::Telmate302, Target::Config(key, _)) => LEFT_BY_302.contains(&key.as_str()),
            (Self::Telmate302, _) | (_, Target::Power | Target::Pool) => false,
            (_, Target::Config(key, _)) => !ALWAYS_WRITTEN.contains(&key.as_str()),
            (_, Target::HaState | Target::HaGroup) => true,
        }
    }

    fn need_not_store(&self, attribute: &AttributeSpec, _: &Value) -> bool {
        NOT_STORED_AS_GIVEN.contains(&attribute.name)
    }

    fn keeps_argument(&self, name: AttributeName) -> bool {
        KEPT_IF_UNSET.contains(&name)
    }

    fn allows_other_blocks(&self) -> bool {
        *self != Self::Telmate302
    }

    /// From 3.0.1-rc5 to at least 3.0.2-rc07, Telmate wrote a thousandth of a NIC's `rate`.
    fn wrote_as(&self, target: &Target, wanted: &str, found: &str) -> bool {
        let rates = wanted.parse::<f64>().ok().zip(found.parse::<f64>().ok());
        *self != Self::Telmate29
            && matches!(target, Target::Config(_, Part::Named("rate")))
            && rates.is_some_and(|(wanted, found)| (wanted - found * 1000.0).abs() < 1e-6)
    }
}

/// Takes out of `config` what Telmate 2.9 never wrote to the VM.
pub fn drop_unwritten(config: &mut Value, prior: &Value, imported: &ImportedState) {
    if Series::of(prior) != Some(&Series::Telmate29) {
        return;
    }
    for name in UNWRITTEN_BY_29 {
        if is_zero(&config[name]) && imported.is_undeclared(name.as_str()) {
            config.set(name, Value::Null);
        }
    }
    config.set(attr::STORAGE, prior[attr::STORAGE].clone());
}

/// Warns of the disks and NICs that only Telmate's state has. They may come from a template, or
/// their blocks may have been removed since the migration: there is no way to tell.
pub fn undeclared_devices(
    table: Table,
    config: &Value,
    prior: &Value,
    imported: &ImportedState,
) -> Option<Message> {
    Series::of(prior).filter(|_| has_known_shape(table, config))?;
    let (wanted, stored) = (spec(table, config), spec(table, prior));
    let disks = stored.drives.iter().filter(|(slot, drive)| {
        !slot.is_firmware()
            && matches!(drive, DesiredDrive::Disk(_) | DesiredDrive::Passthrough { .. })
    });
    let nics = stored.settings.keys().filter(|key| key_family(key) == "net").cloned();
    let keys = disks.map(|(slot, _)| slot.to_string()).chain(nics);
    let keys = listed(keys.filter(|key| !wanted.declares(key) && imported.is_undeclared(key)));
    let text = format!(
        "Telmate's state has {keys}, and the configuration does not\n\
         What may have come from a template is left on the VM."
    );
    (!keys.is_empty())
        .then(|| Message::new(text, "to keep it, declare it; else remove it in Proxmox"))
}
