//! From the VM as it is to Terraform's values.
//!
//! The state holds what was declared, in the form and spelling that it was declared in. What a
//! clone has from its template stays out of it, and so out of every plan.

use pvelink_cluster::guest::qemu::{DriveMedium, setting};
use pvelink_cluster::guest::{GuestState, is_rounded_up, key_family};
use pvelink_cluster::snippet::is_only_agent;
use pvelink_model::{DiskSize, Slot, VolumeId};
use pvelink_tfplugin::Value;

use super::VmQemu;
use super::spec::{declares, spec};
use super::walk::{Target, attributes, rewrite};
use crate::resources::guest::Guest;
use crate::resources::guest::field::{Field, Unset, parsed};
use crate::resources::guest::group::Kind;

/// What the VM has for a key's part.
fn observed(vm: &GuestState, (key, part): &Target) -> String {
    let text = |value: Option<&str>| value.unwrap_or_default().to_owned();
    let number = |number: Option<u32>| number.map(|n| n.to_string()).unwrap_or_default();
    let parts = setting::parts(key, vm.get(key).unwrap_or_default());
    if let Some(drive) = key.parse().ok().and_then(|slot| vm.drive(slot)) {
        let volume = drive.volume.as_ref();
        return match *part {
            "@storage" => text(drive.storage().map(pvelink_model::StorageId::as_str)),
            "@iso" => text(Some(drive.file()).filter(|file| !matches!(*file, "none" | "cdrom"))),
            "@volume" => drive.file().to_owned(),
            "@file" => text(drive.file().split_once(':').map(|(_, name)| name)),
            "@host" => u8::from(drive.file() == "cdrom").to_string(),
            "@number" => number(volume.and_then(VolumeId::number)),
            "@base" => number(volume.and_then(VolumeId::base).map(|(_, number)| number)),
            "format" => drive.format().to_owned(),
            "size" => drive.size().map(|size| size.to_string()).unwrap_or_default(),
            _ => setting::part_or_default(key, &parts, part).to_owned(),
        };
    }
    match (key.as_str(), part.strip_prefix('@')) {
        ("@pool", _) => text(vm.pool.as_ref().map(pvelink_model::PoolName::as_str)),
        ("@ha-state", _) => text(vm.ha.as_ref().map(|ha| &*ha.state)),
        ("@ha-group", _) => text(vm.ha.as_ref().and_then(|ha| ha.group.as_deref())),
        ("@power", _) => if vm.running { "running" } else { "stopped" }.to_owned(),
        ("cpu", Some(flag)) => {
            let mut flags = setting::part_or_default(key, &parts, "flags").split(';');
            let sign = flags.find_map(|f| f.strip_suffix(flag).filter(|sign| sign.len() == 1));
            text(sign.map(|sign| if sign == "+" { "on" } else { "off" }))
        }
        _ if part.is_empty() => setting::value_or_default(key, vm.get(key)),
        _ => setting::part_or_default(key, &parts, part).to_owned(),
    }
}

/// Whether two spellings of a key's part mean the same, or `found` is what comes of `wanted`.
pub fn means((key, part): &Target, wanted: &str, found: &str) -> bool {
    match (key.as_str(), *part) {
        (_, "size") => {
            let sizes = wanted.parse::<DiskSize>().ok().zip(found.parse().ok());
            sizes.map_or(wanted == found, |(wanted, found)| is_rounded_up(wanted, found))
        }
        ("cicustom", _) if wanted.is_empty() && is_only_agent(found) => true,
        ("@ha-state", _) if wanted == "enabled" => found == "enabled" || found == "started",
        _ => setting::satisfies(key, part, wanted, found),
    }
}

fn has(vm: &GuestState, key: &str, kind: Kind) -> bool {
    let medium = key.parse().ok().and_then(|slot| vm.drive(slot)).map(|drive| drive.medium);
    match kind {
        Kind::Ignored => true,
        // These blocks may hold nothing but defaults, which leaves no key.
        Kind::Setting => vm.get(key).is_some() || matches!(key, "startup" | "vga" | "smbios1"),
        Kind::Disk => medium == Some(DriveMedium::Disk),
        Kind::Passthrough => matches!(medium, Some(DriveMedium::Disk | DriveMedium::Device)),
        Kind::Cdrom => medium == Some(DriveMedium::Cdrom),
        Kind::CloudInit => medium == Some(DriveMedium::CloudInit),
    }
}

/// `stored`, corrected wherever the VM differs from it.
pub fn refresh(stored: &Value, vm: &GuestState) -> Value {
    let mut value =
        read(stored, vm, |field, stored| field.is_computed() || declares(field, stored));
    let node = Value::from(vm.path.node.as_str());
    if parsed::<String>(&value["target_node"]).is_some() {
        value.set("target_node", node.clone());
    }
    let nodes = value["target_nodes"].items();
    if !nodes.is_empty() && !nodes.contains(&node) {
        value.set("target_nodes", Value::List(vec![node]));
    }
    let waiting = !spec(stored).pending_keys(vm).is_empty();
    for (name, result) in results(vm, waiting) {
        value.set(name, result);
    }
    if value["smbios"].items().is_empty() {
        value.set("smbios", smbios(vm));
    }
    value
}

fn read(stored: &Value, vm: &GuestState, is_read: impl Fn(&Field, &Value) -> bool) -> Value {
    rewrite(stored, &mut |item| {
        if item.device.as_ref().is_some_and(|(key, kind)| !has(vm, key, *kind)) {
            return None;
        }
        Some(attributes(item, |field| {
            let stored = item.get(field);
            let Some(target) = item.target(field).filter(|_| is_read(field, stored)) else {
                return stored.clone();
            };
            let (mut wanted, found) = (field.encode(stored), observed(vm, &target));
            if target.0 == "boot" {
                wanted = setting::prune_boot_order(&wanted, |device| vm.get(device).is_some());
            }
            let is_blank = stored.is_null() && field.unset != Unset::Clear;
            let is_right = !is_blank && !stored.is_unknown() && means(&target, &wanted, &found);
            if is_right { stored.clone() } else { field.decode(&found) }
        }))
    })
}

/// `planned`, with what was unknown in it.
pub fn complete(planned: &Value, vm: &GuestState) -> Value {
    let mut value = rewrite(planned, &mut |item| {
        Some(attributes(item, |field| match (item.get(field), item.target(field)) {
            (Value::Unknown, Some(target)) => field.decode(&observed(vm, &target)),
            (Value::Unknown, None) if !item.is_root() => field.decode(""),
            (planned, _) => planned.clone(),
        }))
    });
    let waiting = !spec(planned).pending_keys(vm).is_empty();
    let others = [("smbios", smbios(vm)), ("bootdisk", vm.get("bootdisk").unwrap_or("").into())];
    for (name, result) in results(vm, waiting).into_iter().chain(others) {
        if value[name].is_unknown() {
            value.set(name, result);
        }
    }
    value
}

fn results(vm: &GuestState, reboot_required: bool) -> Vec<(&'static str, Value)> {
    let base = vm.drives().find_map(|(_, drive)| drive.volume?.base());
    let unused = vm.config.keys.iter().filter_map(|(key, volume)| {
        let (slot, (storage, file)) =
            (key.strip_prefix("unused")?.parse::<u32>().ok()?, volume.split_once(':')?);
        Some(Value::object([
            ("slot", slot.into()),
            ("storage", storage.into()),
            ("file", file.into()),
        ]))
    });
    let mut results = Vec::from(VmQemu::place(&vm.path));
    results.extend([
        ("linked_vmid", base.map_or(0, |(vmid, _)| vmid).into()),
        ("unused_disk", unused.collect()),
        ("reboot_required", reboot_required.into()),
    ]);
    results
}

/// A list of one block.
pub fn block<'a>(attributes: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::List(vec![Value::object(attributes)])
}

fn smbios(vm: &GuestState) -> Value {
    read(&Value::object([("smbios", block([]))]), vm, |_, _| true)["smbios"].clone()
}

/// All that the resource can say about a VM.
pub fn import(vm: &GuestState) -> Value {
    /// Stands in an attribute that must be read, though it is one of several for its part.
    const PICKED: &str = "?";
    fn inside<'a>(parent: &'a mut Value, name: &str) -> &'a mut Value {
        if parent[name].items().is_empty() {
            parent.set(name, block([]));
        }
        &mut parent.entry(name).items_mut()[0]
    }
    let mut shape = Value::object([("target_node", PICKED.into())]);
    let cpu = inside(&mut shape, "cpu");
    if vm.get("cpu").is_some_and(|cpu| cpu.contains("flags=")) {
        inside(cpu, "flags");
    }
    for (key, text) in &vm.config.keys {
        let id = ("id", key[key_family(key).len()..].parse::<u32>().ok().into());
        let (name, attributes) = match key_family(key) {
            "net" => ("network", vec![id]),
            "serial" => ("serial", vec![id]),
            "hostpci" => ("pci", vec![id]),
            "usb" => {
                let ways = [("mapping=", "mapping_id"), (":", "device_id"), ("-", "port_id")];
                let way = ways.into_iter().find(|(sign, _)| text.contains(sign));
                (
                    "usb",
                    way.map(|(_, name)| (name, PICKED.into())).into_iter().chain([id]).collect(),
                )
            }
            "efidisk" => ("efidisk", vec![]),
            "tpmstate" => ("tpm_state", vec![]),
            name @ ("rng" | "vga") => (name, vec![]),
            _ => continue,
        };
        let earlier = shape[name].items().iter().cloned();
        shape.set(name, earlier.chain([Value::object(attributes)]).collect::<Value>());
    }
    for (slot, drive) in vm.drives().filter(|(slot, _)| !Slot::is_firmware(*slot)) {
        let kind = match drive.medium {
            DriveMedium::Disk if vm.owns(&drive) => "disk",
            DriveMedium::Disk | DriveMedium::Device => "passthrough",
            DriveMedium::Cdrom => "cdrom",
            DriveMedium::CloudInit => "cloudinit",
        };
        ["disks", slot.bus(), &slot.to_string(), kind].into_iter().fold(&mut shape, inside);
    }
    let is_read =
        |field: &Field, stored: &Value| field.unset != Unset::Alternative || !stored.is_null();
    refresh(&read(&shape, vm, is_read), vm)
}
