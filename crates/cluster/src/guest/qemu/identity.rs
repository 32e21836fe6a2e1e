//! Telling a VM from a later one with the same vmid, by its SMBIOS UUID.

use pvelink_api::{GuestPath, Keys};
use pvelink_model::GuestKind;

use super::setting::smbios_uuid;
use crate::guest::{GuestIdentity, GuestState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmIdentity {
    /// Where the VM was last seen.
    pub path: GuestPath,
    pub by: IdentifiedBy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IdentifiedBy {
    /// The VM's SMBIOS UUID.
    Uuid(String),
    /// The description that the VM was created with. A clone has no UUID until its copy ends.
    Mark(String),
    /// Whichever VM has the vmid, as for an import.
    Vmid,
}

impl GuestState {
    /// A VM's SMBIOS UUID.
    pub fn uuid(&self) -> Option<String> {
        smbios_uuid(self.get("smbios1")?)
    }
}

impl VmIdentity {
    pub fn of(vm: &GuestState) -> Self {
        Self { path: vm.path.clone(), by: vm.uuid().map_or(IdentifiedBy::Vmid, IdentifiedBy::Uuid) }
    }
}

impl GuestIdentity for VmIdentity {
    const KIND: GuestKind = GuestKind::Qemu;

    fn from_mark(path: GuestPath, mark: &str) -> Self {
        Self { path, by: IdentifiedBy::Mark(mark.to_owned()) }
    }

    fn path(&self) -> &GuestPath {
        &self.path
    }

    fn has_mark(&self) -> bool {
        matches!(self.by, IdentifiedBy::Mark(_))
    }

    fn matches(&self, vm: &GuestState) -> bool {
        match &self.by {
            IdentifiedBy::Vmid => true,
            IdentifiedBy::Mark(mark) => vm.get("description").is_some_and(|it| it.trim() == mark),
            IdentifiedBy::Uuid(uuid) => {
                let until_restart = vm.config.pending.get("smbios1").and_then(Option::as_deref);
                let values = vm.get("smbios1").into_iter().chain(until_restart);
                values.filter_map(smbios_uuid).any(|found| found.eq_ignore_ascii_case(uuid))
            }
        }
    }

    fn after_write(&self, keys: &Keys) -> Option<Self> {
        let uuid = smbios_uuid(keys.get("smbios1")?)?;
        Some(Self { path: self.path.clone(), by: IdentifiedBy::Uuid(uuid) })
    }
}
