//! Mistakes in a configuration, each pointed at its attribute. Unknown values pass until known.

use std::collections::BTreeSet;

use pvelink_cluster::guest::key_family;
use pvelink_cluster::guest::qemu::setting::boot_order;
use pvelink_model::{Slot, text::excerpt};
use pvelink_tfplugin::{Diagnostic, Mode, Path, Value};

use super::walk::{Item, items, slot_number};
use crate::resources::guest::checks::fault;
use crate::resources::guest::field::{Field, Unset, is_set, is_zero};
use crate::resources::guest::group::Kind;

/// Top-level names of which only one may be set.
const EXCLUSIVE: [&[&str]; 7] = [
    &["clone", "clone_id", "pxe"],
    &["clone", "iso"],
    &["disk", "disks"],
    &["hostpci", "pci", "pcis"],
    &["usb", "usbs"],
    &["target_node", "target_nodes"],
    &["skip_ipv6", "wait_for_ipv6"],
];

pub fn validate(config: &Value) -> Vec<Diagnostic> {
    let mut found = Findings::default();
    let mut keys = BTreeSet::new();
    let mut has_cloud_init = false;
    for item in items(config) {
        for field in &item.group.fields {
            found.field(&item, field);
        }
        let Some((key, kind)) = &item.device else { continue };
        if !keys.insert(key.clone()) {
            found
                .error(item.path(), format!("{} is declared twice\nfix: remove one", excerpt(key)));
        }
        if *kind == Kind::CloudInit && std::mem::replace(&mut has_cloud_init, true) {
            found.error(item.path(), "a VM has only one cloud-init drive\nfix: remove one");
        }
        found.device(&item, key, *kind);
    }
    if keys.contains("ide2") && is_set(&config["iso"]) {
        found.error("iso", "iso goes into ide2, which is declared too\nfix: use another slot");
    }
    found.resource(config);
    found.0
}

#[derive(Default)]
struct Findings(Vec<Diagnostic>);

impl Findings {
    fn error(&mut self, path: impl Into<Path>, message: impl std::fmt::Display) {
        self.0.push(Diagnostic::error(message).at(path));
    }

    fn field(&mut self, item: &Item, field: &Field) {
        let (value, name, path) = (item.get(field), &field.name, item.path_of(&field.name));
        if field.mode == Mode::Required && value.as_str().is_some_and(str::is_empty) {
            return self.error(path, format!("{name} is empty\nfix: give it a value"));
        }
        if !is_set(value) {
            return;
        }
        if let Some(sibling) = field.yields_to.filter(|sibling| is_set(&item.value[*sibling])) {
            return self.error(path, format!("{name} conflicts with {sibling}\nfix: remove one"));
        }
        let values =
            if let Value::List(items) = value { &items[..] } else { std::slice::from_ref(value) };
        let is_part =
            item.target(field).is_some_and(|(key, part)| !part.is_empty() && key != "smbios1");
        if let Some(problem) = values.iter().find_map(|value| fault(field, value, is_part)) {
            return self.error(path, problem);
        }
        let is_idle =
            field.target.is_some() && item.target(field).is_none() && name != "passthrough";
        if let Some((key, _)) = item.device.as_ref().filter(|_| is_idle)
            && field.unset != Unset::Default(value.clone())
            && item.value.is_wholly_known()
            // Telmate 2.9 demanded these of every drive.
            && !(slot_number(item.value).is_some() && ["size", "storage", "volume", "file"].contains(&&**name))
        {
            let message =
                format!("{name} does not apply to this kind of drive on {}", excerpt(key));
            self.0.push(Diagnostic::warning(message + "\nfix: remove it").at(path));
        }
    }

    fn device(&mut self, item: &Item, key: &str, kind: Kind) {
        let value = item.value;
        if item.group.field("media").is_some()
            && slot_number(value).is_some()
            && key.parse::<Slot>().is_err()
        {
            let message = format!(
                "{} is not a slot\nfix: set type to ide, sata, scsi or virtio, and slot to a number that this bus has",
                excerpt(key)
            );
            return self.error(item.path(), message);
        }
        let is_sure = !value["type"].is_unknown() && !value["passthrough"].is_unknown();
        let needed: &[&str] = match kind {
            _ if item.group.field("slot").is_none() || !is_sure => &[],
            Kind::Disk => &["storage", "size"],
            Kind::Passthrough => &["disk_file"],
            Kind::CloudInit => &["storage"],
            _ => &[],
        };
        for name in needed.iter().filter(|name| is_zero(&value[**name])) {
            self.error(item.path(), format!("{} needs {name}\nfix: add it", excerpt(key)));
        }
        let ways: &[&str] = match (kind, key_family(key)) {
            (Kind::Cdrom, _) => &["iso", "passthrough"],
            (_, "usb") => &["device_id", "port_id", "mapping_id", "host"],
            (_, "hostpci") => &["mapping_id", "raw_id", "host"],
            _ => &[],
        };
        self.exclusive(value, ways, |name| item.path_of(name));
        if key_family(key) == "hostpci" && ways.iter().all(|way| is_zero(&value[*way])) {
            self.error(
                item.path(),
                format!("{key} names no device\nfix: add mapping_id or raw_id"),
            );
        }
        if key == "smbios1" && smbios_length(value) > 512 {
            let message = "smbios is too long: Proxmox takes 512 characters in all, in base64\nfix: shorten its texts";
            self.error(item.path(), message);
        }
        if key_family(key) == "virtio" && matches!(kind, Kind::Cdrom | Kind::CloudInit) {
            let message =
                format!("{key} cannot hold a CD drive\nfix: use an ide, sata or scsi slot");
            self.error(item.path(), message);
        }
    }

    fn exclusive(&mut self, block: &Value, names: &[&str], path: impl Fn(&str) -> Path) {
        let mut given = names.iter().filter(|name| is_set(&block[**name]));
        if let (Some(first), Some(second)) = (given.next(), given.next()) {
            self.error(path(second), format!("{second} conflicts with {first}\nfix: remove one"));
        }
    }

    fn resource(&mut self, config: &Value) {
        for names in EXCLUSIVE {
            self.exclusive(config, names, |name| name.into());
        }
        let is_unset = |name: &str| is_zero(&config[name]);
        let is_off = |name: &str| config[name] == Value::Bool(false);
        let boots_from_net =
            |boot| boot_order(boot).is_some_and(|o| o.iter().any(|d| key_family(d) == "net"));
        let may_boot_from_net =
            config["boot"].is_unknown() || config["boot"].as_str().is_some_and(boots_from_net);
        let power = [&config["power_state"], &config["vm_state"]].into_iter().find(|v| !is_zero(v));
        let fights_ha = matches!(
            (config["hastate"].as_str(), power.map_or(Some("running"), Value::as_str)),
            (Some("started" | "enabled"), Some("stopped"))
                | (Some("stopped" | "disabled"), Some("running"))
        );
        let balloon_exceeds = match (config["balloon"].as_i64(), &config["memory"]) {
            (Some(balloon), Value::Null) => balloon > 512,
            (Some(balloon), memory) => memory.as_i64().is_some_and(|memory| balloon > memory),
            _ => false,
        };
        let no_search = "this needs the search for addresses\nfix: remove define_connection_info";
        let mistakes = [
            (
                "pxe",
                !may_boot_from_net,
                "pxe needs a NIC in the boot order\nfix: boot = \"order=scsi0;net0\"",
            ),
            ("hagroup", is_unset("hastate"), "hagroup needs hastate\nfix: hastate = \"started\""),
            (
                "hastate",
                fights_ha,
                "hastate contradicts the power state\nfix: give vm_state the same state, or \"started\"",
            ),
            (
                "balloon",
                balloon_exceeds,
                "balloon is more than memory\nfix: lower it, or raise memory",
            ),
            (
                "storage",
                is_unset("clone") && is_unset("clone_id"),
                "storage is where a clone goes, and this is no clone\nfix: name the storage in each disk",
            ),
            (
                "storage",
                is_off("full_clone"),
                "a linked clone stays on its template's storage\nfix: remove storage, or full_clone",
            ),
            ("require_address", is_off("define_connection_info"), no_search),
            ("wait_for_port", is_off("define_connection_info"), no_search),
            ("wait_for_ipv6", is_off("define_connection_info"), no_search),
        ];
        for (name, _, message) in
            mistakes.iter().filter(|(n, is_wrong, _)| *is_wrong && is_set(&config[*n]))
        {
            self.error(*name, message);
        }
    }
}

/// That of Proxmox's `smbios1`, which always has a UUID.
fn smbios_length(block: &Value) -> usize {
    let texts = block.entries().filter(|(name, value)| *name != "uuid" && is_set(value));
    let parts = texts
        .filter_map(|(name, value)| Some(name.len() + 2 + value.as_str()?.len().div_ceil(3) * 4));
    "base64=1,uuid=00000000-0000-0000-0000-000000000000".len() + parts.sum::<usize>()
}
