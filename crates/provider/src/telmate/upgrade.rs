//! Converting a VM's state from any release to the pinned schema. All have schema version 0.
//!
//! Terraform first removes every attribute that the pinned schema lacks. So the release that wrote
//! a state can be told only by attributes that both schemas have.

use pvelink_cluster::guest::qemu::setting::parts;
use pvelink_model::{GuestKind, Slot};

use super::attr;
use super::disks::{is_owned, translate_volume};
use super::imported::Series;
use super::table::slot_number;
use crate::resources::guest::id;
use crate::schema::prelude::*;

names! { crate::resources::qemu::table::VM => VCORES }

/// The processor's arguments, as (at the top level, in the block `cpu`).
const PROCESSOR: [(AttributeName, AttributeName); 5] = [
    (attr::CORES, attr::CORES),
    (attr::SOCKETS, attr::SOCKETS),
    (attr::NUMA, attr::NUMA),
    (attr::CPU_TYPE, attr::TYPE),
    (attr::VCPUS, VCORES),
];

pub fn to_older(mut state: Value) -> Value {
    adopt(&mut state);
    if let Some(cpu) = state[attr::CPU].items().first().cloned() {
        state.set_all(PROCESSOR.map(|(outside, inside)| (outside, cpu[inside].clone())));
    }
    state
}

pub fn to_current(mut state: Value) -> Value {
    let series = adopt(&mut state);
    if series != Series::Telmate302 {
        // A clone that was created under the older schema may have inherited settings that the
        // current one would clear, so it is treated as migrated.
        if state[attr::MIGRATED_FROM].is_null()
            && !state[attr::FORCE_RECREATE_ON_CHANGE_OF].is_null()
        {
            state.set(attr::MIGRATED_FROM, series.name());
        }
        if let Some(model) = parts("cpu", state.text(attr::CPU)).remove("cputype") {
            state.set(attr::CPU_TYPE, model);
        }
        // The block holds more than the top-level arguments, so it suits a configuration with either.
        let cpu = single_block(PROCESSOR.map(|(outside, inside)| (inside, state[outside].clone())));
        state.set(attr::CPU, cpu);
    }
    for disk in state.entry(attr::DISK).items_mut() {
        // The refresh reads the options that were renamed, and drops a block that holds no disk.
        if let Some(number) = slot_number(disk) {
            disk.set(attr::SLOT, format!("{}{number}", disk.text(attr::TYPE)));
            disk.set(attr::TYPE, "disk");
        }
        for name in [attr::BACKUP, attr::DISCARD, attr::EMULATESSD, attr::IOTHREAD, attr::REPLICATE]
        {
            let is_on = match &disk[name] {
                Value::String(word) => matches!(&**word, "1" | "on" | "true"),
                Value::Number(number) => *number > 0.0,
                _ => continue,
            };
            disk.set(name, is_on);
        }
    }
    state
}

/// Gives each NIC and USB device without an `id` its position as one.
pub fn number_devices(value: &mut Value) {
    for name in [attr::NETWORK, attr::USB] {
        for (position, block) in (0u32..).zip(value.entry(name).items_mut()) {
            if block[attr::ID].is_null() {
                block.set(attr::ID, position);
            }
        }
    }
}

/// If Telmate wrote `state`, gives its values the meaning that they have here. Returns the series
/// whose shape it has.
fn adopt(state: &mut Value) -> Series {
    let series = match state[attr::CPU] {
        Value::List(_) => Series::Telmate302,
        _ if state.has(attr::SKIP_IPV4) => Series::Telmate301,
        _ => Series::Telmate29,
    };
    // Only this provider has the attribute.
    if state.has(attr::MIGRATED_FROM) {
        return series;
    }
    state.set(attr::MIGRATED_FROM, series.name());
    number_devices(state);
    let vmid = id::stored_path(GuestKind::Qemu, state).ok().map(|path| path.vmid);
    for (position, disk) in (0u32..).zip(state.entry(attr::DISK).items_mut()) {
        if Slot::BUSES.iter().all(|(bus, _)| disk.text(attr::TYPE) != *bus) {
            continue;
        }
        // Where Telmate failed to read the disks back, it stored the configuration's, all in slot 0.
        let was_read = |slot: &u32| {
            if disk.has(attr::VOLUME) { !is_zero(&disk[attr::VOLUME]) } else { *slot > 0 }
        };
        let slot = slot_number(disk).filter(was_read).unwrap_or(position);
        disk.set(attr::SLOT, slot.to_string());
        translate_volume(disk, is_owned(disk, vmid));
    }
    // Here null means that nobody knows how the VM was created, and so never replaces it.
    if state[attr::FORCE_RECREATE_ON_CHANGE_OF].is_null() {
        state.set(attr::FORCE_RECREATE_ON_CHANGE_OF, "");
    }
    if is_zero(&state[attr::ISO]) {
        state.set(attr::ISO, Value::Null);
    }
    if [attr::CLONE, attr::CLONE_ID, attr::FULL_CLONE].iter().all(|name| is_zero(&state[*name])) {
        state.set(attr::FULL_CLONE, Value::Null);
    }
    // Telmate ignored it, and here it moves disks.
    state.set(attr::STORAGE, Value::Null);
    series
}
