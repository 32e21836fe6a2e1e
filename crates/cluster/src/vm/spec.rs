//! A VM as it is wanted, as it is, and how it is told from any other.

use std::collections::BTreeMap;

use pvelink_api::{ConfigWithPending, GuestPath, Ha};
use pvelink_model::{NodeName, PoolName, Slot, StorageId, Vmid, VolumeId, property::is_on};

use super::setting::{self, Wish};
use super::{Attached, Drive, Medium};

/// What is declared about a VM. Whatever it leaves out stays as it is, unless it was declared before.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spec {
    /// By config key, drives excepted.
    pub settings: BTreeMap<String, Wish>,
    pub drives: BTreeMap<Slot, Drive>,
    /// Where the disks go that `drives` does not name.
    pub storage: Option<StorageId>,
    /// Where the cloud-init drive is, in whichever slot, unless `drives` has one.
    pub cloud_init: Option<StorageId>,
    /// The nodes that it may be on. Empty means any.
    pub nodes: Vec<NodeName>,
    pub pool: Option<PoolName>,
    pub ha: Option<Ha>,
    pub power: Power,
    pub reboot: Reboot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    #[default]
    Running,
    Stopped,
    /// Started when it is made, and left alone from then on.
    StartedOnce,
}

/// What to do about a change that a running VM cannot take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reboot {
    #[default]
    Allowed,
    /// Leave the change pending.
    Later,
    /// Refuse the change.
    Refused,
}

/// Where a new VM comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// If absent, the next that is free.
    pub vmid: Option<Vmid>,
    /// If absent, it starts empty.
    pub source: Option<Source>,
    pub linked: bool,
    /// Whether another VM of the same name is to be expected.
    pub namesakes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Name(String),
    Vmid(Vmid),
}

/// A VM, and what tells it from a later one with the same vmid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Where it was last seen.
    pub path: GuestPath,
    pub proof: Proof,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    /// Its SMBIOS UUID.
    Uuid(String),
    /// The description that it was made with. A clone's UUID is not known until the copy ends.
    Mark(String),
    /// Whichever VM has the vmid, as for an import.
    None,
}

const MARK: &str = "pvelink has not finished creating this VM. Attempt ";

impl Proof {
    pub(super) fn new_mark() -> String {
        format!("{MARK}{:016x}", fastrand::u64(..))
    }

    pub fn is_mark(description: &str) -> bool {
        description.starts_with(MARK)
    }
}

/// A VM as Proxmox has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vm {
    pub path: GuestPath,
    pub config: ConfigWithPending,
    pub running: bool,
    pub pool: Option<PoolName>,
    /// Read only on request, as it takes a privilege of its own.
    pub ha: Option<Ha>,
}

impl Vm {
    pub(crate) fn stopped(path: GuestPath, config: ConfigWithPending) -> Self {
        Self { path, config, running: false, pool: None, ha: None }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.keys.get(key).map(String::as_str)
    }

    pub fn drives(&self) -> impl Iterator<Item = (Slot, Attached)> {
        self.config.keys.iter().filter_map(|(key, value)| {
            key.parse().ok().map(|slot| (slot, Attached::parse(slot, value)))
        })
    }

    pub fn drive(&self, slot: Slot) -> Option<Attached> {
        self.get(&slot.to_string()).map(|value| Attached::parse(slot, value))
    }

    /// Whether `drive` is a volume of this VM, and not one that is only attached to it.
    pub fn owns(&self, drive: &Attached) -> bool {
        drive.volume.as_ref().and_then(VolumeId::owner) == Some(self.path.vmid)
    }

    pub fn has_cloud_init(&self) -> bool {
        self.drives().any(|(_, drive)| drive.medium == Medium::CloudInit)
    }

    /// Each NIC's key and value, and then the values that stay in force until a restart.
    pub fn nics(&self) -> impl Iterator<Item = (&String, &String)> {
        let until_restart = self.config.pending.iter().filter_map(|(k, v)| Some((k, v.as_ref()?)));
        let keys = self.config.keys.iter().chain(until_restart);
        keys.filter(|(key, _)| setting::family(key) == "net")
    }

    pub fn is_set(&self, flag: &str) -> bool {
        self.get(flag).is_some_and(is_on)
    }

    pub fn is_protected(&self) -> bool {
        self.is_set("protection")
    }

    pub fn uuid(&self) -> Option<String> {
        setting::parts("smbios1", self.get("smbios1")?).remove("uuid")
    }

    pub fn identity(&self) -> Identity {
        Identity { path: self.path.clone(), proof: self.uuid().map_or(Proof::None, Proof::Uuid) }
    }

    /// The keys that `spec` speaks of, and whose change waits for a reboot.
    pub fn pending(&self, spec: &Spec) -> Vec<String> {
        let keys = self.config.pending.keys().filter(|_| self.running);
        keys.filter(|key| spec.declares(key) || self.get(key).is_none()).cloned().collect()
    }
}

impl Spec {
    pub fn declares(&self, key: &str) -> bool {
        self.settings.contains_key(key) || key.parse().is_ok_and(|s| self.drives.contains_key(&s))
    }

    /// The whole value that is wanted for `key`, unless that is empty.
    pub fn whole(&self, key: &str) -> Option<&str> {
        match self.settings.get(key)? {
            Wish::Whole(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    pub fn part(&self, key: &str, name: &str) -> Option<&str> {
        match self.settings.get(key)? {
            Wish::Parts(parts) => parts.get(name).map(String::as_str).filter(|v| !v.is_empty()),
            Wish::Whole(_) => None,
        }
    }

    /// The files that `cicustom` names.
    pub fn snippets(&self) -> Vec<VolumeId> {
        let files = setting::parts("cicustom", self.whole("cicustom").unwrap_or_default());
        files.values().filter_map(|file| file.parse().ok()).collect()
    }

    /// Whether the step from `before` can give the VM other addresses: a change of MAC, bridge,
    /// VLAN, `ipconfigN` or power.
    pub fn readdresses(&self, before: &Self) -> bool {
        let differs = |key: &String| {
            let same = |name, now: Option<&str>, then: Option<&str>| {
                setting::satisfies(key, name, now.unwrap_or_default(), then.unwrap_or_default())
            };
            match setting::family(key) {
                "ipconfig" => !same("", self.whole(key), before.whole(key)),
                "net" => {
                    self.declares(key) != before.declares(key)
                        || ["macaddr", "bridge", "tag"]
                            .into_iter()
                            .any(|name| !same(name, self.part(key, name), before.part(key, name)))
                }
                _ => false,
            }
        };
        self.power != before.power && self.power != Power::StartedOnce
            || self.settings.keys().chain(before.settings.keys()).any(differs)
    }
}
