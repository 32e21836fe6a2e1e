//! A state that any release wrote, in the shape of the pinned one. All have schema version 0.
//!
//! Terraform takes out of it every attribute that the pinned schema lacks, before we see it. So a
//! shape is told only by attributes that both dialects have.

use pvelink_cluster::guest::qemu::setting::parts;
use pvelink_model::Slot;
use pvelink_tfplugin::Value;

use super::imported::{MIGRATED_FROM, Source};
use super::normalize::{is_owned, name_medium, number_by_position};
use crate::resources::guest::Guest;
use crate::resources::guest::field::is_zero;
use crate::resources::qemu::VmQemu;
use crate::resources::qemu::refresh::block;
use crate::resources::qemu::walk::slot_number;
use crate::telmate::dialect::Dialect;

pub fn upgrade(dialect: Dialect, mut state: Value) -> Value {
    let has_block = matches!(state["cpu"], Value::List(_));
    let source = match has(&state, "skip_ipv4") {
        _ if has_block => Source::Telmate302,
        true => Source::Telmate301,
        false => Source::Telmate2,
    };
    // Only we write this attribute.
    if !has(&state, MIGRATED_FROM) {
        adopt(&mut state);
        state.set(MIGRATED_FROM, source.name());
    }
    if dialect == Dialect::Current {
        let is_made_here =
            state[MIGRATED_FROM].is_null() && !state["force_recreate_on_change_of"].is_null();
        // A clone may have what the older dialect inherits, and this one would clear.
        if !has_block && is_made_here {
            state.set(MIGRATED_FROM, source.name());
        }
        to_current(&mut state);
    } else {
        to_older(&mut state);
    }
    state
}

/// A state has every attribute of the schema that it was written under, even those that are null.
fn has(value: &Value, name: &str) -> bool {
    value.entries().any(|(key, _)| key == name)
}

/// Gives Telmate's values the meaning that they have here.
fn adopt(state: &mut Value) {
    for name in ["network", "usb"] {
        number_by_position(state, name);
    }
    let vmid = VmQemu::stored_path(state).ok().map(|it| it.vmid.get()).into();
    for (position, disk) in (0u32..).zip(state.entry("disk").items_mut()) {
        if Slot::BUSES.iter().all(|(bus, _)| disk["type"].as_str() != Some(bus)) {
            continue;
        }
        // Where Telmate failed to read the disks back, it stored the configuration's, all in slot 0.
        let was_read =
            |slot: &u32| if has(disk, "volume") { !is_zero(&disk["volume"]) } else { *slot > 0 };
        let read = slot_number(disk).filter(was_read);
        disk.set("slot", read.unwrap_or(position).to_string());
        name_medium(disk, is_owned(disk, &vmid));
    }
    // Here null says that nobody knows how the VM was made, and so never replaces it.
    if state["force_recreate_on_change_of"].is_null() {
        state.set("force_recreate_on_change_of", "");
    }
    if is_zero(&state["iso"]) {
        state.set("iso", Value::Null);
    }
    if ["clone", "clone_id", "full_clone"].iter().all(|name| is_zero(&state[*name])) {
        state.set("full_clone", Value::Null);
    }
    // Telmate ignored it, and here it moves disks.
    state.set("storage", Value::Null);
}

/// The processor's arguments, as (at the top, in the block `cpu`).
const PROCESSOR: [(&str, &str); 5] = [
    ("cores", "cores"),
    ("sockets", "sockets"),
    ("numa", "numa"),
    ("cpu_type", "type"),
    ("vcpus", "vcores"),
];

fn to_older(state: &mut Value) {
    let Some(cpu) = state["cpu"].items().first().cloned() else { return };
    for (outside, inside) in PROCESSOR {
        state.set(outside, cpu[inside].clone());
    }
}

fn to_current(state: &mut Value) {
    if let Some(model) = parts("cpu", state["cpu"].as_str().unwrap_or_default()).remove("cputype") {
        state.set("cpu_type", model);
    }
    // The block says more than the arguments, and so suits a configuration with either.
    if !matches!(state["cpu"], Value::List(_)) {
        let cpu = block(PROCESSOR.map(|(outside, inside)| (inside, state[outside].clone())));
        state.set("cpu", cpu);
    }
    for disk in state.entry("disk").items_mut() {
        // The refresh reads the options that were renamed, and drops a block that holds no disk.
        if let Some(number) = slot_number(disk) {
            disk.set("slot", format!("{}{number}", disk["type"].as_str().unwrap_or_default()));
            disk.set("type", "disk");
        }
        for name in ["backup", "discard", "emulatessd", "iothread", "replicate"] {
            let is_on = match &disk[name] {
                Value::String(word) => matches!(&**word, "1" | "on" | "true"),
                Value::Number(number) => *number > 0.0,
                _ => continue,
            };
            disk.set(name, is_on);
        }
    }
}
