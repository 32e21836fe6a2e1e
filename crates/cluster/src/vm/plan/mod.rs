//! From what is wanted, what was declared before, and what exists, to steps.
//!
//! No step destroys a disk, and nothing is touched whose declaration has not changed.

mod drives;
mod order;

use pvelink_api::Keys;
use pvelink_model::Slot;

use super::setting::{Wish, family};
use super::{Attached, Drive, Error, Medium, Notice, Spec, Step, Vm, hotplug};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub notices: Vec<Notice>,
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
}
