//! Tests of the hosts, groups and variables that guests get.

use pvelink_model::{
    Guest, GuestConfig, GuestKind, GuestReport, GuestStatus, Problem, ProblemCode, Vmid,
};
use pvelink_ssh::StableGuestId;
use serde_json::json;

use super::*;

pub fn guest(vmid: u32, name: &str) -> Guest {
    Guest {
        vmid: Vmid::try_from(vmid).unwrap(),
        name: (!name.is_empty()).then(|| name.to_owned()),
        kind: GuestKind::Qemu,
        node: "PVE-1".parse().unwrap(),
        tags: Vec::new(),
        pool: None,
        template: false,
    }
}

fn running(guest: Guest, config: &str) -> GuestReport {
    let text = format!("{config}\nnet0: virtio=BC:24:11:00:00:01,bridge=vmbr0\n");
    let config = GuestConfig::parse(guest.kind, &text).unwrap();
    let mut report = GuestReport::new(guest, &config, GuestStatus::Running, None);
    report.set_address("192.0.2.1".parse().unwrap());
    report.details = Some(config.details.into());
    report
}

#[test]
fn groups_are_spelt_as_community_proxmox_spells_them() {
    let (tags, pool) = (vec!["K8s.io+a".to_owned()], "Lab-A/ci".parse().ok());
    let report = running(Guest { tags, pool, ..guest(200, "web") }, "");
    assert_eq!(
        Vec::from_iter(&Inventory::new(&[], &[report], false).hosts[0].groups),
        [
            "proxmox_all_qemu",
            "proxmox_all_running",
            "proxmox_pool_lab_a_ci",
            "proxmox_pve_1_qemu",
            "proxmox_tag_k8s_io_a"
        ]
    );
}

#[test]
fn a_guest_on_a_lost_node_is_neither_running_nor_stopped() {
    let problem = Problem::new(ProblemCode::NodeUnreachable, "it is offline");
    let inventory = Inventory::new(&[], &[GuestReport::failed(guest(200, "web"), problem)], false);
    assert_eq!(
        json!(inventory.script(None)),
        json!({
            "_meta": {"hostvars": {"web": {
                "proxmox_name": "web", "proxmox_node": "PVE-1", "proxmox_template": false,
                "proxmox_vmid": 200, "proxmox_vmtype": "qemu",
                "pvelink_problem": "node-unreachable", "pvelink_reason": "it is offline",
            }}},
            "proxmox_all_lxc": {"hosts": []},
            "proxmox_all_qemu": {"hosts": ["web"]},
            "proxmox_all_running": {"hosts": []},
            "proxmox_all_stopped": {"hosts": []},
            "proxmox_pve_1_qemu": {"hosts": ["web"]},
            "pvelink_no_address": {"hosts": ["web"]},
        })
    );
}

#[test]
fn a_duplicate_name_keeps_its_suffix_when_the_other_guest_is_not_selected() {
    let all = [guest(200, "db"), guest(201, "db"), Guest { template: true, ..guest(900, "db") }];
    let inventory = Inventory::new(&all, &[running(all[1].clone(), "")], false);
    assert_eq!(inventory.hosts[0].name, "db-201");
    assert_eq!(inventory.unselected, all[..1]);
}

#[test]
fn an_identity_is_the_uuid_or_else_the_first_mac() {
    let identity =
        |config| StableGuestId::of(&running(guest(200, "web"), config)).unwrap().to_string();
    assert_eq!(identity("smbios1: base64=1,uuid=0A-1b"), "pvelink-200-0a-1b");
    assert_eq!(identity("net1: virtio=BC:24:11:00:00:02"), "pvelink-200-bc2411000001");
    assert_eq!(identity("smbios1: uuid=../../x"), "pvelink-200-bc2411000001");
}

#[test]
fn only_a_plain_cloud_init_user_becomes_ansible_user() {
    let configs = ["ciuser: ubuntu", "ciuser: a\" -oProxyCommand=x", ""];
    let reports: Vec<_> =
        (200..).zip(configs).map(|(vmid, config)| running(guest(vmid, ""), config)).collect();
    let mut inventory = Inventory::new(&[], &reports, false);
    inventory.use_cloud_init_users(&reports);
    let users = inventory.hosts.iter().map(|host| host.variables.get("ansible_user"));
    assert_eq!(json!(users.collect::<Vec<_>>()), json!(["ubuntu", null, null]));
}

#[test]
fn a_guest_that_has_just_become_a_template_does_not_give_its_user_to_another_host() {
    let template = Guest { template: true, ..guest(200, "base") };
    let reports = [running(template, "ciuser: a"), running(guest(201, "web"), "ciuser: b")];
    let mut inventory = Inventory::new(&[], &reports, false);
    inventory.use_cloud_init_users(&reports);
    assert_eq!(inventory.hosts[0].variables["ansible_user"], Variable::text("b"));
}
