//! The order of the steps, and whether they take a reboot.

use std::collections::BTreeSet;

use pvelink_api::Keys;

use super::{Draft, Plan};
use crate::vm::{Attached, Error, Notice, Power, Reboot, Step, hotplug, setting};

impl Draft<'_> {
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
    pub(super) fn order(mut self) -> Result<Plan, Error> {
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
