//! Which drives leave their slots, and which are made, changed, moved or grown.

use std::collections::BTreeMap;

use pvelink_model::{Slot, StorageId};

use super::Draft;
use crate::vm::{Attached, Disk, Drive, Error, Medium, Notice, Step, is_rounded_up};

impl Draft<'_> {
    pub(super) fn drives(&mut self) -> Result<(), Error> {
        let Self { wanted, before, vm, .. } = *self;
        let mut attached: BTreeMap<Slot, Attached> = vm.drives().collect();
        let own_disks = attached.iter().filter(|(s, d)| d.holds_data() && !s.is_firmware());
        let undeclared: Vec<Slot> =
            own_disks.map(|(slot, _)| *slot).filter(|s| !wanted.drives.contains_key(s)).collect();
        let leaving: Vec<Slot> =
            attached.iter().filter(|(s, drive)| self.leaves(**s, drive)).map(|(s, _)| *s).collect();
        for (slot, drive) in leaving.iter().filter_map(|slot| attached.remove_entry(slot)) {
            self.emptied.insert(slot.to_string(), String::new());
            if drive.holds_data() && self.new_slot_of(&drive).is_none() {
                self.notices.push(Notice::Detach(slot, drive.file().to_owned()));
            }
        }
        for (&ignored, drive) in &attached {
            if let Some(wanted) = self.new_slot_of(drive).filter(|slot| *slot != ignored) {
                return Err(Error::Ignored { ignored, wanted });
            }
        }
        for (&slot, drive) in &wanted.drives {
            let value = match attached.get(&slot) {
                _ if *drive == Drive::Ignored || self.is_as_before(slot) => continue,
                Some(attached) => {
                    if let Drive::Disk(disk) = drive {
                        self.reshape(slot, disk, attached)?;
                    }
                    drive.change(slot, attached)
                }
                None => {
                    let is_disk = matches!(drive, Drive::Disk(_)) && !slot.is_firmware();
                    let takes_over = wanted.drives.iter().any(|(slot, drive)| {
                        matches!(drive, Drive::Disk(_)) && attached.contains_key(slot)
                    });
                    if before.is_none() && is_disk && !undeclared.is_empty() && !takes_over {
                        self.notices.push(Notice::EmptyDisk(slot, undeclared.clone()));
                    }
                    Some(drive.new_value(slot))
                }
            };
            self.written.extend(value.map(|value| (slot.to_string(), value)));
        }
        let is_new = |_: &&StorageId| before.is_none_or(|before| before.storage != wanted.storage);
        if let Some(storage) = wanted.storage.as_ref().filter(is_new) {
            for (&slot, drive) in &attached {
                let is_elsewhere = drive.medium == Medium::Disk && drive.storage() != Some(storage);
                if is_elsewhere && self.may_reshape(drive) && !wanted.drives.contains_key(&slot) {
                    self.reshaped.push(Step::Move { slot, storage: storage.clone(), format: None });
                }
            }
        }
        Ok(())
    }

    /// A move removes the old volume, whoever owns it. A clone owns a copy of all its source's.
    fn may_reshape(&self, drive: &Attached) -> bool {
        self.before.is_none() || self.vm.owns(drive)
    }

    fn is_as_before(&self, slot: Slot) -> bool {
        self.before.is_some_and(|before| before.drives.get(&slot) == self.wanted.drives.get(&slot))
    }

    /// Whether `attached` must come out of `slot`.
    fn leaves(&self, slot: Slot, attached: &Attached) -> bool {
        if let Some(drive) = self.wanted.drives.get(&slot) {
            return !self.is_as_before(slot) && !drive.can_be(slot, attached);
        }
        let earlier = self.before.and_then(|before| before.drives.get(&slot));
        earlier.is_some_and(|drive| *drive != Drive::Ignored)
            || self.new_slot_of(attached).is_some()
    }

    /// Where `attached` is declared now. A VM has one cloud-init drive, and a volume one slot.
    pub(super) fn new_slot_of(&self, attached: &Attached) -> Option<Slot> {
        let is_it = |drive: &Drive| match drive {
            Drive::CloudInit(_) => attached.medium == Medium::CloudInit,
            Drive::Passthrough { file, .. } => file == attached.file(),
            _ => false,
        };
        let mut drives = self.wanted.drives.iter();
        drives.find(|(slot, drive)| is_it(drive) && !self.is_as_before(**slot)).map(|(s, _)| *s)
    }

    fn reshape(&mut self, slot: Slot, disk: &Disk, attached: &Attached) -> Result<(), Error> {
        let Disk { storage, format, .. } = disk.clone();
        let earlier = self.reshaped.len();
        if attached.storage() != Some(&storage)
            || format.as_ref().is_some_and(|format| format != attached.format())
        {
            self.reshaped.push(Step::Move { slot, storage, format });
        }
        match (attached.size(), disk.size) {
            (Some(has), Some(wanted)) if wanted < has && !is_rounded_up(wanted, has) => {
                return Err(Error::Shrink { slot, has, wanted });
            }
            (has, Some(size)) if has < Some(size) => self.reshaped.push(Step::Grow { slot, size }),
            _ => {}
        }
        if self.reshaped.len() > earlier && !self.may_reshape(attached) {
            return Err(Error::Foreign(slot, attached.file().to_owned()));
        }
        Ok(())
    }

    /// A move takes as long as a copy, and makes a linked disk a full one.
    pub(super) fn tell_of_moves(&mut self) {
        for step in self.reshaped.iter().filter(|_| self.before.is_some()) {
            if let Step::Move { slot, storage, .. } = step {
                self.notices.push(Notice::Move(*slot, storage.clone()));
            }
        }
    }
}
