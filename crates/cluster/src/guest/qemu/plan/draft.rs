//! The changes that the VM planner has collected, before it puts them in order.

use pvelink_api::Keys;
use pvelink_model::Slot;

use crate::guest::qemu::drive::{AttachedDrive, DesiredDrive, DriveMedium};
use crate::guest::qemu::spec::VmSpec;
use crate::guest::{GuestNotice, GuestState, GuestStep};

pub(super) struct VmPlanDraft<'a> {
    pub wanted: &'a VmSpec,
    pub previous: Option<&'a VmSpec>,
    pub vm: &'a GuestState,
    /// Slots to clear. This write comes before `writes`, which may fill them again.
    pub cleared_slots: Keys,
    pub writes: Keys,
    /// Moves and resizes.
    pub disk_steps: Vec<GuestStep>,
    pub notices: Vec<GuestNotice>,
}

impl<'a> VmPlanDraft<'a> {
    pub fn new(wanted: &'a VmSpec, previous: Option<&'a VmSpec>, vm: &'a GuestState) -> Self {
        let (cleared_slots, writes, disk_steps, notices) = Default::default();
        Self { wanted, previous, vm, cleared_slots, writes, disk_steps, notices }
    }

    /// Whether the VM has `key` once the changes are made.
    pub fn will_have(&self, key: &str) -> bool {
        match self.writes.get(key) {
            Some(value) => !value.is_empty(),
            None => self.vm.get(key).is_some() && !self.cleared_slots.contains_key(key),
        }
    }

    /// Whether `slot` is declared exactly as in the previous spec.
    pub fn is_slot_unchanged(&self, slot: Slot) -> bool {
        self.previous.is_some_and(|it| it.drives.get(&slot) == self.wanted.drives.get(&slot))
    }

    /// The slot that newly declares `attached`. A VM has only one cloud-init drive, and a volume
    /// can be in only one slot.
    pub fn new_slot_of(&self, attached: &AttachedDrive) -> Option<Slot> {
        let is_same = |drive: &DesiredDrive| match drive {
            DesiredDrive::CloudInit(_) => attached.medium == DriveMedium::CloudInit,
            DesiredDrive::Passthrough { file, .. } => file == attached.file(),
            _ => false,
        };
        let mut drives = self.wanted.drives.iter();
        let found = drives.find(|(slot, drive)| is_same(drive) && !self.is_slot_unchanged(**slot));
        found.map(|(slot, _)| *slot)
    }
}
