//! The steps that take a VM to another node.

use std::collections::BTreeMap;

use pvelink_model::{NodeName, StorageId};

use crate::guest::qemu::drive::DesiredDrive;
use crate::guest::qemu::spec::{DesiredPower, VmSpec};
use crate::guest::{GuestState, GuestStep};

/// A VM that is to be stopped anyway is shut down first, which spares it a live migration.
pub fn migration_steps(wanted: &VmSpec, vm: &GuestState, node: &NodeName) -> Vec<GuestStep> {
    let stops = vm.running && wanted.power == DesiredPower::Stopped;
    let migrate = GuestStep::Migrate(node.clone(), storage_map(wanted, vm));
    stops.then_some(GuestStep::ShutDown).into_iter().chain([migrate]).collect()
}

/// The storages whose disks the migration can take straight to another storage. Proxmox maps a
/// whole storage, so all of the VM's disks on it must have the same destination.
fn storage_map(wanted: &VmSpec, vm: &GuestState) -> BTreeMap<StorageId, StorageId> {
    let mut map = BTreeMap::new();
    for (slot, drive) in vm.drives().filter(|(_, drive)| drive.holds_data()) {
        let Some(from) = drive.storage() else { continue };
        let target =
            wanted.drives.get(&slot).map_or(wanted.storage.as_ref(), DesiredDrive::storage);
        let to = target.filter(|_| vm.owns(&drive)).unwrap_or(from);
        let agreed = map.entry(from.clone()).or_insert_with(|| to.clone());
        if agreed != to {
            agreed.clone_from(from);
        }
    }
    map.retain(|from, to| from != to);
    map
}
