//! Which config keys to write, apart from drives and the boot order.

use pvelink_model::Slot;

use super::draft::VmPlanDraft;
use crate::guest::qemu::drive::{AttachedDrive, DesiredDrive, DriveMedium};
use crate::guest::qemu::hotplug;
use crate::guest::qemu::setting::DesiredValue;
use crate::guest::{GuestNotice, key_family};

impl VmPlanDraft<'_> {
    pub fn plan_settings(&mut self) {
        let Self { wanted, previous, vm, .. } = *self;
        // A clone keeps its source's NICs only if it declares none. So too for serial ports.
        let is_displaced = |key: &&String| {
            matches!(key_family(key), "net" | "serial")
                && wanted.settings.keys().any(|declared| key_family(declared) == key_family(key))
        };
        let removable: Vec<&String> = match previous {
            Some(previous) => previous.settings.keys().collect(),
            None => vm.config.keys.keys().filter(is_displaced).collect(),
        };
        let absent = DesiredValue::Whole(String::new());
        for key in wanted.settings.keys().chain(removable).filter(|key| *key != "boot") {
            if previous.is_some_and(|previous| wanted.is_unchanged(key, previous))
                || wanted.keeps(key, vm.get(key))
            {
                continue;
            }
            let desired = wanted.settings.get(key).unwrap_or(&absent);
            if let Some(value) = desired.value_to_write(key, vm.get(key)) {
                self.writes.insert(key.clone(), value);
            }
        }
    }

    /// Warns if the cloud-init settings have no drive, or make cloud-init run again.
    pub fn warn_of_cloud_init(&mut self) {
        let vm = self.vm;
        let stays = |(slot, drive): (Slot, AttachedDrive)| {
            drive.medium == DriveMedium::CloudInit
                && !self.cleared_slots.contains_key(&slot.to_string())
        };
        let has_drive = vm.drives().any(stays)
            || self.wanted.drives.values().any(|drive| matches!(drive, DesiredDrive::CloudInit(_)));
        let needs_drive = |(key, value): (&String, &String)| {
            hotplug::is_cloud_init(key) && key != "ciupgrade" && !value.is_empty()
        };
        let causes = self.writes.iter().filter(|(k, v)| hotplug::changes_instance_id(vm, k, v));
        let rerun_causes: Vec<String> = causes.map(|(key, _)| key.clone()).collect();
        if !has_drive && self.writes.iter().any(needs_drive) {
            self.notices.push(GuestNotice::NoCloudInitDrive);
        } else if has_drive && self.previous.is_some() && !rerun_causes.is_empty() {
            self.notices.push(GuestNotice::CloudInitRerun(rerun_causes));
        }
    }
}
