//! The VM planner: from the wanted spec, the previous spec and the VM as it is, to steps.
//!
//! No step destroys a disk, and nothing is touched whose declaration has not changed.

mod draft;
mod drives;
mod migration;
mod order;
mod settings;

use super::drive::{DesiredDrive, DriveMedium};
use super::spec::VmSpec;
use crate::guest::{GuestError, GuestPlan, GuestState};
use draft::VmPlanDraft;

pub(super) use migration::migration_steps;

/// Plans everything but a migration. `previous` is `None` for a VM that has just been created.
pub fn plan(
    wanted: &VmSpec,
    previous: Option<&VmSpec>,
    vm: &GuestState,
) -> Result<GuestPlan, GuestError> {
    let with_slot = assign_cloud_init_slot(wanted, previous, vm);
    let mut draft = VmPlanDraft::new(with_slot.as_ref().unwrap_or(wanted), previous, vm);
    draft.plan_settings();
    draft.plan_drives()?;
    draft.warn_of_moves();
    draft.warn_of_cloud_init();
    draft.into_plan()
}

/// If `wanted.cloud_init` is new, returns `wanted` with a cloud-init drive in the slot where the VM
/// has one, or else in an empty slot.
fn assign_cloud_init_slot(
    wanted: &VmSpec,
    previous: Option<&VmSpec>,
    vm: &GuestState,
) -> Option<VmSpec> {
    let is_new = previous.is_none_or(|previous| previous.cloud_init != wanted.cloud_init);
    let has_slot = wanted.drives.values().any(|drive| matches!(drive, DesiredDrive::CloudInit(_)));
    let storage = wanted.cloud_init.clone().filter(|_| is_new && !has_slot)?;
    let current = vm.drives().filter(|(_, it)| it.medium == DriveMedium::CloudInit);
    let usual = ["ide2", "ide3", "ide1", "ide0", "sata5"].into_iter();
    let empty = usual.filter(|key| vm.get(key).is_none()).filter_map(|key| key.parse().ok());
    let mut slots = current.map(|(slot, _)| slot).chain(empty);
    let slot = slots.find(|slot| !wanted.drives.contains_key(slot))?;
    let mut spec = wanted.clone();
    spec.drives.insert(slot, DesiredDrive::CloudInit(storage));
    Some(spec)
}
