//! From what is wanted, what was declared before, and what exists, to steps.
//!
//! No step destroys a disk, and nothing is touched whose declaration has not changed.

use std::collections::{BTreeMap, BTreeSet};

use pvelink_api::{Ha, Keys};
use pvelink_model::{DiskSize, PoolName, Slot, StorageId};

use super::setting::{self, Wish, family};
use super::{Attached, Disk, Drive, Error, Medium, Notice, Power, Reboot, Spec, Vm, hotplug};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Writes keys. An empty value deletes its key, which detaches a disk and keeps it.
    Configure(Keys),
    Move {
        slot: Slot,
        storage: StorageId,
        format: Option<String>,
    },
    Grow {
        slot: Slot,
        size: DiskSize,
    },
    Pool(Option<PoolName>),
    Ha(Option<Ha>),
    ShutDown,
    Start,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub notices: Vec<Notice>,
}

impl Step {
    /// What is left of this step, after an attempt that may have done all or part of it.
    pub(super) fn remaining(&self, vm: &Vm) -> Option<Self> {
        let is_done = match self {
            Self::Configure(keys) => {
                // `storage:8` makes another disk each time, and a NIC with no MAC gets another.
                let is_done = |key: &str, value: &str| match (vm.get(key), key.parse::<Slot>()) {
                    (None, _) => value.is_empty(),
                    (Some(found), Ok(slot)) if !value.is_empty() => {
                        let [found, written] = [found, value].map(|it| Attached::parse(slot, it));
                        // Nor may a disk that has been moved meanwhile be exchanged for its old name.
                        written.is_request() || found.holds_data() && found.file() != written.file()
                    }
                    (Some(_), _) => {
                        family(key) == "net"
                            && !value.is_empty()
                            && !setting::parts(key, value).contains_key("macaddr")
                    }
                };
                let mut keys = keys.clone();
                keys.retain(|key, value| !is_done(key, value));
                return (!keys.is_empty()).then_some(Self::Configure(keys));
            }
            Self::Move { slot, storage, format } => vm.drive(*slot).is_some_and(|drive| {
                drive.storage() == Some(storage)
                    && format.as_ref().is_none_or(|format| format == drive.format())
            }),
            Self::Grow { slot, size } => vm.drive(*slot).and_then(|d| d.size()) >= Some(*size),
            Self::Pool(pool) => vm.pool == *pool,
            Self::Ha(ha) => vm.ha == *ha,
            Self::ShutDown => !vm.running,
            Self::Start => vm.running,
        };
        (!is_done).then(|| self.clone())
    }
}

/// Plans all but the choice of node. `before` is absent for a VM that has just been made.
pub fn plan(wanted: &Spec, before: Option<&Spec>, vm: &Vm) -> Result<Plan, Error> {
    let placed = place_cloud_init(wanted, before, vm);
    let mut draft = Draft {
        wanted: placed.as_ref().unwrap_or(wanted),
        before,
        vm,
        emptied: Keys::new(),
        written: Keys::new(),
        reshaped: Vec::new(),
        notices: Vec::new(),
    };
    draft.settings();
    draft.drives()?;
    draft.tell_of_moves();
    draft.cloud_init();
    draft.order()
}

/// `wanted`, with a slot for its `cloud_init` if that is new: the drive's own, or an empty one.
fn place_cloud_init(wanted: &Spec, before: Option<&Spec>, vm: &Vm) -> Option<Spec> {
    let is_new = before.is_none_or(|before| before.cloud_init != wanted.cloud_init);
    let has_slot = wanted.drives.values().any(|drive| matches!(drive, Drive::CloudInit(_)));
    let storage = wanted.cloud_init.clone().filter(|_| is_new && !has_slot)?;
    let own = vm.drives().filter(|(_, it)| it.medium == Medium::CloudInit).map(|(slot, _)| slot);
    let usual = ["ide2", "ide3", "ide1", "ide0", "sata5"].into_iter();
    let empty = usual.filter(|key| vm.get(key).is_none()).filter_map(|key| key.parse().ok());
    let slot = own.chain(empty).find(|slot| !wanted.drives.contains_key(slot))?;
    let mut placed = wanted.clone();
    placed.drives.insert(slot, Drive::CloudInit(storage));
    Some(placed)
}

struct Draft<'a> {
    wanted: &'a Spec,
    before: Option<&'a Spec>,
    vm: &'a Vm,
    /// Slots to clear. This comes before `written`, which may fill them again.
    emptied: Keys,
    written: Keys,
    /// Moves and growth.
    reshaped: Vec<Step>,
    notices: Vec<Notice>,
}

impl Draft<'_> {
    fn settings(&mut self) {
        let Self { wanted, before, vm, .. } = *self;
        // A clone keeps its source's NICs and serial ports only if it declares none.
        let is_displaced = |key: &&String| {
            matches!(family(key), "net" | "serial")
                && wanted.settings.keys().any(|declared| family(declared) == family(key))
        };
        let earlier: Vec<&String> = match before {
            Some(before) => before.settings.keys().collect(),
            None => vm.config.keys.keys().filter(is_displaced).collect(),
        };
        for key in wanted.settings.keys().chain(earlier).filter(|key| *key != "boot") {
            let wish = wanted.settings.get(key);
            let earlier = before.and_then(|before| before.settings.get(key));
            if wish.zip(earlier).is_some_and(|(wish, earlier)| wish.follows_from(key, earlier)) {
                continue;
            }
            if let Some(value) = wish.unwrap_or(&Wish::ABSENT).change(key, vm.get(key)) {
                self.written.insert(key.clone(), value);
            }
        }
    }

    fn drives(&mut self) -> Result<(), Error> {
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
    fn new_slot_of(&self, attached: &Attached) -> Option<Slot> {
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
    fn tell_of_moves(&mut self) {
        for step in self.reshaped.iter().filter(|_| self.before.is_some()) {
            if let Step::Move { slot, storage, .. } = step {
                self.notices.push(Notice::Move(*slot, storage.clone()));
            }
        }
    }

    fn will_have(&self, key: &str) -> bool {
        match self.written.get(key) {
            Some(value) => !value.is_empty(),
            None => self.vm.get(key).is_some() && !self.emptied.contains_key(key),
        }
    }

    fn cloud_init(&mut self) {
        let vm = self.vm;
        let stays = |(slot, drive): (Slot, Attached)| {
            drive.medium == Medium::CloudInit && !self.emptied.contains_key(&slot.to_string())
        };
        let has_drive = vm.drives().any(stays)
            || self.wanted.drives.values().any(|drive| matches!(drive, Drive::CloudInit(_)));
        let is_set = |(key, value): (&String, &String)| {
            hotplug::is_cloud_init(key) && key != "ciupgrade" && !value.is_empty()
        };
        let renewing = self.written.iter().filter(|(k, v)| hotplug::renews_instance(vm, k, v));
        let renewing: Vec<String> = renewing.map(|(key, _)| key.clone()).collect();
        if !has_drive && self.written.iter().any(is_set) {
            self.notices.push(Notice::NoCloudInitDrive);
        } else if has_drive && self.before.is_some() && !renewing.is_empty() {
            self.notices.push(Notice::CloudInitAgain(renewing));
        }
    }

    /// The boot order to write once the devices are in place, and whether it is a new one. Proxmox
    /// adds any disc that is written to the order, so an order that stays is written again.
    fn boot(&mut self) -> Option<(String, bool)> {
        let stored = self.vm.get("boot").unwrap_or_default();
        let renamed = |device: &str| {
            let left = device.parse().ok().filter(|_| self.emptied.contains_key(device));
            let disk = left.and_then(|slot| self.vm.drive(slot)).filter(Attached::holds_data);
            let slot = disk.and_then(|disk| self.new_slot_of(&disk));
            slot.map_or_else(|| device.to_owned(), |slot| slot.to_string())
        };
        let declared = self.wanted.whole("boot");
        let is_new = declared.is_some() && self.before.is_none_or(|b| b.whole("boot") != declared);
        let wish = declared.unwrap_or(stored);
        let order = setting::boot_order(wish).unwrap_or_default();
        let followed: Vec<String> = order.iter().map(|device| renamed(device)).collect();
        let follows_disk = !is_new && followed != order;
        let wish = if follows_disk { &format!("order={}", followed.join(";")) } else { wish };
        let boot = setting::bootable(wish, |device| self.will_have(device));
        let absent = order.iter().filter(|device| !self.will_have(device));
        let absent: Vec<String> = absent.map(|device| (*device).to_owned()).collect();
        if is_new && !absent.is_empty() {
            self.notices.push(Notice::NotBootable(absent));
        }
        let adds_device = self.written.iter().any(|(key, value)| {
            value.contains("media=cdrom")
                || value.ends_with(":cloudinit")
                || order.contains(&&**key)
        });
        let differs = boot != stored.trim();
        (is_new && differs || follows_disk || declared.is_some() && adds_device)
            .then_some((boot, differs))
    }

    /// Puts the steps in an order that keeps the VM up for as long as possible.
    fn order(mut self) -> Result<Plan, Error> {
        let Self { wanted, before, vm, .. } = self;
        let boot = self.boot();
        let runs = match wanted.power {
            Power::Running => true,
            Power::Stopped => false,
            Power::StartedOnce => vm.running || before.is_none(),
        };
        // What takes another drive's place can be written only once that one is really gone.
        let waits = |slot: &String| {
            let drive = slot.parse().ok().and_then(|slot| vm.drive(slot));
            let is_needed = self.written.contains_key(slot)
                || drive.is_some_and(|drive| self.new_slot_of(&drive).is_some());
            is_needed && !hotplug::is_live(vm, slot, "")
        };
        let blocked: Vec<String> = self.emptied.keys().filter(|s| waits(s)).cloned().collect();
        let changes = self.emptied.iter().chain(&self.written);
        let not_live = changes.filter(|(key, value)| !hotplug::is_live(vm, key, value));
        let mut stuck: BTreeSet<String> = not_live.map(|(key, _)| key.clone()).collect();
        // Proxmox takes a device that goes out of the boot order, and that waits for a reboot.
        let prunes_boot = setting::boot_order(vm.get("boot").unwrap_or_default())
            .is_some_and(|order| order.iter().any(|d| vm.get(d).is_some() && !self.will_have(d)));
        if prunes_boot || boot.as_ref().is_some_and(|(_, differs)| *differs) {
            stuck.insert("boot".to_owned());
        }
        // A pending change names the disk's volume and size as they were when it was written.
        let must_rest = |step: &Step| match step {
            Step::Move { slot, .. } | Step::Grow { slot, .. } => {
                let key = slot.to_string();
                let is_pending = stuck.contains(&key) || vm.config.pending.contains_key(&key);
                (is_pending || slot.bus() == "tpmstate").then_some(key)
            }
            _ => None,
        };
        let resting: Vec<String> = self.reshaped.iter().filter_map(must_rest).collect();
        let needs_stop = !blocked.is_empty() || !resting.is_empty();
        stuck.extend(resting);
        if wanted.reboot == Reboot::Allowed {
            stuck.extend(vm.pending(wanted));
        }
        let stuck: Vec<String> = stuck.into_iter().filter(|_| vm.running && runs).collect();
        let reboots = !stuck.is_empty() && wanted.reboot == Reboot::Allowed;
        match wanted.reboot {
            _ if stuck.is_empty() => {}
            Reboot::Allowed => self.notices.push(Notice::Reboot(stuck)),
            Reboot::Later if !needs_stop => self.notices.push(Notice::RebootLater(stuck)),
            _ => return Err(Error::NeedsReboot(vm.path.vmid, stuck)),
        }

        let configure = |keys: Keys| (!keys.is_empty()).then_some(Step::Configure(keys));
        let one = |key: &str, value| Step::Configure(Keys::from([(key.to_owned(), value)]));
        // Protection forbids detaching, so it goes first and comes last.
        let protection = self.written.remove("protection").map(|value| one("protection", value));
        let (unprotect, protect) =
            if vm.is_protected() { (protection, None) } else { (None, protection) };
        let is_new_ha = wanted.ha != vm.ha && before.is_none_or(|before| before.ha != wanted.ha);
        let is_new_pool = wanted.pool != vm.pool && before.is_none_or(|b| b.pool != wanted.pool);
        let halts = vm.running && (reboots || !runs);
        // A guest may refuse to let a drive go, so none is asked to if it is stopped anyway.
        let halts_first = halts && (needs_stop || !runs || !self.emptied.is_empty());

        // Cloud-init's keys never show as pending. Written before a failure, they would lose their reboot.
        let (once_off, written): (Keys, Keys) = self
            .written
            .into_iter()
            .partition(|(key, _)| halts && !halts_first && hotplug::is_cloud_init(key));

        let mut steps = Vec::from_iter(unprotect);
        steps.extend((is_new_ha && wanted.ha.is_none()).then_some(Step::Ha(None)));
        steps.extend(halts_first.then_some(Step::ShutDown));
        steps.extend(configure(self.emptied));
        steps.extend(configure(written));
        steps.extend(boot.map(|(boot, _)| one("boot", boot)));
        steps.append(&mut self.reshaped);
        steps.extend(is_new_pool.then(|| Step::Pool(wanted.pool.clone())));
        steps.extend((halts && !halts_first).then_some(Step::ShutDown));
        steps.extend(configure(once_off));
        steps.extend((runs && (halts || !vm.running)).then_some(Step::Start));
        steps.extend(wanted.ha.clone().filter(|_| is_new_ha).map(|ha| Step::Ha(Some(ha))));
        steps.extend(protect);
        Ok(Plan { steps, notices: self.notices })
    }
}

/// Whether `has` is what a storage makes of `wanted`: LVM rounds up to its extents of 4 MiB.
pub fn is_rounded_up(wanted: DiskSize, has: DiskSize) -> bool {
    (wanted.bytes()..=wanted.bytes().next_multiple_of(4 << 20)).contains(&has.bytes())
}
