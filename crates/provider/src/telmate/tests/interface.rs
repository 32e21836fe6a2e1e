//! The table of `proxmox_vm_qemu`, against the record of Telmate's interface.

use std::collections::BTreeMap;

use pvelink_tfplugin::{Block, Mode, Nesting, Type, Value};
use serde_json::Value as Json;

use crate::resources::qemu::plan::plan;
use crate::resources::qemu::refresh::refresh;
use crate::resources::qemu::table::VM;
use crate::resources::qemu::tests::{changed, value, vm};
use crate::schema::{AttributeName, Attributes, BlockSpec, Unset, is_zero};
use crate::telmate::{Dialect, ImportedState};

fn interface() -> Json {
    let path =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/terraform/telmate-interface.json");
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// One line of facts for each attribute and block, by path.
type Facts = BTreeMap<String, String>;

fn theirs(all: &Json, fields: &Json, without: &Json, prefix: &str, facts: &mut Facts) {
    for (pattern, field) in fields.as_object().unwrap() {
        let is_old = field["in"].as_array().is_some_and(|versions| versions == &["2.9.14"]);
        if is_old
            || without.as_array().is_some_and(|names| names.contains(&pattern.as_str().into()))
        {
            continue;
        }
        let names = match pattern.split_once("{0..") {
            Some((stem, last)) => {
                let last: u32 = last.trim_end_matches('}').parse().unwrap();
                (0..=last).map(|number| format!("{stem}{number}")).collect()
            }
            None => vec![pattern.clone()],
        };
        // The newest release's mode, and the default that any release gave.
        let newest = field["differs"].get("rc09").unwrap_or(field);
        for name in names {
            let path = format!("{prefix}{name}");
            if let Some(nesting) = field["block"].as_str() {
                let inner = field["fields_ref"]
                    .as_str()
                    .map_or(&field["fields"], |name| &all["definitions"][name]);
                theirs(all, inner, &field["without"], &format!("{path}."), facts);
                facts.insert(
                    path,
                    format!("{nesting} {}", newest["max_items"].as_u64().unwrap_or(0)),
                );
            } else {
                let kind = field["type"].as_str().unwrap().split('(').next().unwrap();
                let (mode, sensitive) =
                    (newest["mode"].as_str().unwrap(), field["sensitive"] == true);
                facts.insert(path, line(kind, mode, sensitive, &field["default"].clone().into()));
            }
        }
    }
}

fn line(kind: &str, mode: &str, sensitive: bool, default: &Value) -> String {
    let default = if is_zero(default) { &Value::Null } else { default };
    format!("{kind} {mode} {sensitive} {default:?}")
}

fn ours(spec: &BlockSpec, block: &Block, prefix: &str, facts: &mut Facts) {
    for field in &spec.attributes {
        let attribute = &block.attributes[field.name.as_str()];
        let kind = match attribute.kind {
            Type::Bool => "bool",
            Type::Number => "number",
            Type::String => "string",
            Type::Set(_) => "set",
            _ => "list",
        };
        let mode = match attribute.mode {
            Mode::Required => "required",
            Mode::Optional => "optional",
            Mode::Computed => "computed",
            Mode::OptionalComputed => "optional+computed",
        };
        let default =
            if let Unset::Default(default) = &field.unset { default } else { &Value::Null };
        facts.insert(
            format!("{prefix}{}", field.name),
            line(kind, mode, attribute.sensitive, default),
        );
    }
    for inner in &spec.blocks {
        let (nested, path) =
            (&block.blocks[inner.name.as_str()], format!("{prefix}{}", inner.name));
        let nesting = match nested.nesting {
            Nesting::Single => "single",
            Nesting::List => "list",
            Nesting::Set => "set",
        };
        ours(inner, &nested.block, &format!("{path}."), facts);
        facts.insert(path, format!("{nesting} {}", nested.max_items));
    }
}

#[test]
#[ignore = "reads ../shared"]
fn the_schema_differs_from_the_shared_record_of_telmates_only_on_purpose() {
    let (all, mut expected, mut found) = (interface(), Facts::new(), Facts::new());
    for fields in [&all["resources"]["proxmox_vm_qemu"]["fields"], &all["implicit_fields"]] {
        theirs(&all, fields, &Json::Null, "", &mut expected);
    }
    ours(&VM, &VM.schema(), "", &mut found);
    // `tests/interface` records what we add. None of it may be required of Telmate's users.
    for (path, facts) in found.iter().filter(|(path, _)| !expected.contains_key(*path)) {
        assert!(!facts.contains(" required "), "{path}: {facts}");
    }

    let mut defaults = Vec::new();
    for (path, facts) in expected.iter().filter(|(path, facts)| found.get(*path) != Some(facts)) {
        let shape = |facts: &str| facts.split(' ').take(3).collect::<Vec<_>>().join(" ");
        assert_eq!(found.get(path).map(|facts| shape(facts)), Some(shape(facts)), "{path}");
        defaults.push(if path.ends_with(".disk.format") { "disks.*.format" } else { path });
    }
    defaults.dedup();
    // Telmate gives `cores`, `cpu_type` and `sockets` the same defaults, but in its code.
    let inherited = [
        "automatic_reboot_severity",
        "bios",
        "cores",
        "cpu_type",
        "disks.*.format",
        "efidisk.efitype",
        "scsihw",
        "sockets",
    ];
    assert_eq!(defaults, inherited);
}

#[test]
#[ignore = "reads ../shared"]
fn the_shared_state_that_telmate_wrote_plans_no_change() {
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJrd78f0s7EJHCFe2aRgy0LzWoqN2iOrf4y2psoevhUN user@example";
    let state = value(
        interface()["example"]["state"]["resources"][0]["instances"][0]["attributes"].clone(),
    );
    let made = format!(
        "name: rocky-cloudinit-test-vm|agent: 1|balloon: 0|boot: order=scsi0|ciupgrade: 1|cpu: host|\
         cicustom: vendor=local:snippets/qemu-guest-agent.yml|cipassword: **********|ciuser: luser|\
         description: Managed by Terraform.|ide1: vmdata:vm-1400-cloudinit,media=cdrom|memory: 2048|\
         ipconfig0: ip=192.0.2.10/24,gw=192.0.2.1,ip6=dhcp|nameserver: 192.0.2.53 192.0.2.54|tags:  |\
         net0: virtio=BC:24:11:00:00:01,bridge=vmbr0|scsi0: local-lvm:vm-1400-disk-0,replicate=0,size=10G|\
         scsihw: virtio-scsi-single|serial0: socket|smbios1: uuid=3f1c2a9e-5b7d-4c0e-9a61-0d2f8e4b7c15|\
         sshkeys: {}%0A",
        key.replace(' ', "%20")
    );
    assert_eq!(changed(&state, &refresh(&VM, &state, &vm("home-pve/qemu/1400", &made))), [""; 0]);

    let same = "vmid name target_node agent memory boot clone scsihw vm_state automatic_reboot cicustom \
                ciupgrade nameserver ipconfig0 skip_ipv6 ciuser cipassword sshkeys";
    let mut config = value(serde_json::json!({
        "cpu": [{"cores": 1, "sockets": 1}],
        "serial": [{"id": 0}],
        "network": [{"id": 0, "bridge": "vmbr0", "model": "virtio"}],
        "disks": [{
            "scsi": [{"scsi0": [{"disk": [{"storage": "local-lvm", "size": "10G"}]}]}],
            "ide": [{"ide1": [{"cloudinit": [{"storage": "vmdata"}]}]}],
        }],
    }));
    for name in same.split(' ').map(AttributeName::unchecked) {
        config.set(name, state[name].clone());
    }
    let planned = plan(&Dialect::Current, &config, &state, &ImportedState::default());
    assert_eq!((changed(&state, &planned.value), planned.replace), (vec![], vec![]));
}
