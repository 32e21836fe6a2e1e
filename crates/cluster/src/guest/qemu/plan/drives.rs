//! Which drives to detach, create, change, move or grow.

use std::collections::BTreeMap;

use pvelink_model::GuestKind::Qemu;
use pvelink_model::{Slot, StorageId};

use super::draft::VmPlanDraft;
use crate::guest::qemu::{AttachedDrive, DesiredDisk, DesiredDrive, DriveMedium};
use crate::guest::{GuestError, GuestNotice, GuestStep, Result};

impl VmPlanDraft<'_> {
    pub fn plan_drives(&mut self) -> Result<()> {
        let Self { wanted, previous, vm, .. } = *self;
        let mut attached: BTreeMap<Slot, AttachedDrive> = vm.drives().collect();
        let data_disks = attached.iter().filter(|(s, d)| d.holds_data() && !s.is_firmware());
        let undeclared: Vec<Slot> =
            data_disks.map(|(slot, _)| *slot).filter(|s| !wanted.drives.contains_key(s)).collect();
        self.plan_detaches(&mut attached)?;
        let is_disk = |drive: &DesiredDrive| matches!(drive, DesiredDrive::Disk(_));
        let adopts_a_disk =
            wanted.drives.iter().any(|(slot, drive)| is_disk(drive) && attached.contains_key(slot));
        // A clone that declares none of its source's disks may have put one in the wrong slot.
        let may_be_misplaced = previous.is_none() && !undeclared.is_empty() && !adopts_a_disk;
        for (&slot, drive) in &wanted.drives {
            let value = match attached.get(&slot) {
                _ if *drive == DesiredDrive::Ignored || self.is_slot_unchanged(slot) => continue,
                Some(attached) => {
                    if let DesiredDrive::Disk(disk) = drive {
                        self.plan_move_and_growth(slot, disk, attached)?;
                    }
                    drive.value_to_write(slot, attached)
                }
                None => {
                    if may_be_misplaced && is_disk(drive) && !slot.is_firmware() {
                        self.notices.push(GuestNotice::EmptyDisk(slot, undeclared.clone()));
                    }
                    Some(drive.new_value(slot))
                }
            };
            self.writes.extend(value.map(|value| (slot.to_string(), value)));
        }
        let is_new = |_: &&StorageId| previous.is_none_or(|it| it.storage != wanted.storage);
        if let Some(storage) = wanted.storage.as_ref().filter(is_new) {
            for (slot, drive) in &attached {
                let is_elsewhere =
                    drive.medium == DriveMedium::Disk && drive.storage() != Some(storage);
                if is_elsewhere && self.is_own(drive) && !wanted.drives.contains_key(slot) {
                    let (key, storage) = (slot.to_string(), storage.clone());
                    self.disk_steps.push(GuestStep::Move { key, storage, format: None });
                }
            }
        }
        if previous.is_some() {
            self.notices.extend(self.disk_steps.iter().filter_map(|step| step.move_notice(Qemu)));
        }
        Ok(())
    }

    /// Clears the slots whose drives must go, and takes those drives out of `attached`.
    fn plan_detaches(&mut self, attached: &mut BTreeMap<Slot, AttachedDrive>) -> Result<()> {
        let leaving = attached.iter().filter(|(slot, drive)| self.must_detach(**slot, drive));
        let leaving: Vec<Slot> = leaving.map(|(slot, _)| *slot).collect();
        for (slot, drive) in leaving.iter().filter_map(|slot| attached.remove_entry(slot)) {
            self.cleared_slots.insert(slot.to_string(), String::new());
            if drive.holds_data() && self.new_slot_of(&drive).is_none() {
                let (key, volume) = (slot.to_string(), drive.file().to_owned());
                self.notices.push(GuestNotice::Detach { kind: Qemu, key, volume });
            }
        }
        for (&ignored, drive) in attached.iter() {
            if let Some(wanted) = self.new_slot_of(drive).filter(|slot| *slot != ignored) {
                return Err(GuestError::InIgnoredSlot { ignored, wanted });
            }
        }
        Ok(())
    }

    fn must_detach(&self, slot: Slot, attached: &AttachedDrive) -> bool {
        if let Some(drive) = self.wanted.drives.get(&slot) {
            return !self.is_slot_unchanged(slot) && !drive.can_reuse(slot, attached);
        }
        let earlier = self.previous.and_then(|previous| previous.drives.get(&slot));
        earlier.is_some_and(|drive| *drive != DesiredDrive::Ignored)
            || self.new_slot_of(attached).is_some()
    }

    /// Only the VM's own volumes may be moved or grown: a move removes the old volume, whoever owns
    /// it. A new clone owns a copy of each of its source's volumes.
    fn is_own(&self, drive: &AttachedDrive) -> bool {
        self.previous.is_none() || self.vm.owns(drive)
    }

    fn plan_move_and_growth(
        &mut self,
        slot: Slot,
        disk: &DesiredDisk,
        attached: &AttachedDrive,
    ) -> Result<()> {
        let DesiredDisk { storage, format, .. } = disk.clone();
        let (key, mut steps) = (slot.to_string(), Vec::new());
        if attached.storage() != Some(&storage)
            || format.as_ref().is_some_and(|format| format != attached.format())
        {
            steps.push(GuestStep::Move { key: key.clone(), storage, format });
        }
        steps.extend(GuestStep::growth(Qemu, &key, attached.size(), disk.size)?);
        if !steps.is_empty() && !self.is_own(attached) {
            let volume = attached.file().to_owned();
            return Err(GuestError::ForeignVolume { kind: Qemu, key, volume });
        }
        self.disk_steps.extend(steps);
        Ok(())
    }
}
