//! `terraform apply` and `destroy`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;

use pvelink_tests::Run;
use pvelink_tests::terraform::Project;

use super::step::Kind::{
    Drop, Error, ExpiredTicket, Interrupt, Kill, LockTimeout, LoseReply, Timeout,
};
use super::step::{Kind, Servers, on_node};
use super::{Trial, relayed, remove_guests, settings};
use crate::vm::hcl;
use crate::vm::story::{Disk, Story, disk, disks, guests, has, is_cloned, story};

/// It is cloned, configured, grown, given a disk, started and described.
fn declare_vm(s: &Story, memory: u32, storage: &str, gib: u32) {
    let body = format!(
        r#"pool = "lab"; memory = {memory}; ipconfig0 = "ip=dhcp"; skip_ipv6 = true
        disk {{ slot = "scsi0"; storage = "vmdata"; size = "3G" }}
        disk {{ slot = "scsi1"; storage = "{storage}"; size = "{gib}G" }}"#
    );
    s.clone("web", &body);
}

/// Leaves no guest, and a project that has never been applied.
fn start_afresh(s: &Story) {
    remove_guests();
    let _ = fs::remove_file(s.project.folder.join("terraform.tfstate"));
    let _ = fs::remove_dir_all(s.project.folder.join(".terraform/pvelink-unfinished"));
}

/// Asserts that the resource `web` is the one guest, with so many disks, and gives its vmid.
fn only_guest(s: &Story, count: usize) -> u64 {
    let vmid = s.vmid("web");
    assert_eq!(guests().into_keys().collect::<Vec<_>>(), [vmid, 9000]);
    let owners = disks().into_iter().map(|disk| disk.owner()).filter(|owner| *owner != 9000);
    assert_eq!(owners.collect::<Vec<_>>(), vec![vmid; count]);
    s.knows_address("web");
    vmid
}

fn apply(s: &Story, name: &str, check: &dyn Fn() -> String, sample: &[(Kind, &str)]) {
    let (prepare, command) =
        (&|| start_afresh(s), &|| s.project.command(&["apply", "-auto-approve"]));
    Trial { name, prepare, command, meanwhile: &|| {}, check, awx: None, sample }.run();
}

fn destroy(s: &Story, name: &str, sample: &[(Kind, &str)]) {
    let trial = Trial {
        name,
        prepare: &|| {
            // The trial before this has left a guest.
            if guests().len() == 1 {
                relayed(s.command("apply -auto-approve")).succeeds();
            }
        },
        command: &|| s.project.command(&["destroy", "-auto-approve"]),
        meanwhile: &|| {},
        check: &|| {
            assert_eq!((guests().into_keys().collect(), s.instances("web")), (vec![9000], vec![]));
            assert_eq!(disks().iter().map(Disk::owner).collect::<Vec<_>>(), [9000; 2]);
            String::new()
        },
        awx: None,
        sample,
    };
    trial.run();
    s.forget("web");
}

#[test]
fn apply_ends_with_one_whole_vm_in_the_state() {
    story("terraform", "--pve 9", "", |s| {
        declare_vm(s, 1024, "local-lvm", 1);
        let check = || {
            let vmid = only_guest(s, 3);
            has(vmid, "scsi0: vmdata:*size=3G*|scsi1: local-lvm:*size=1G*|memory: 1024|unused0: -");
            has(vmid, "#: Managed by Terraform.|lock: -");
            is_cloned(vmid, "scsi0", 9000);
            settings(vmid)
        };
        let sample = [
            (Drop, "/status/start"),
            (LoseReply, "POST /nodes/pve/qemu/100/config"),
            (Error, "/resize"),
            (Timeout, "/clone"),
            (ExpiredTicket, "/resize"),
            (Interrupt, "/clone"),
            (Kill, "/clone"),
        ];
        apply(s, "apply, new VM", &check, &sample);
    });
}

#[test]
fn a_change_ends_with_the_same_data_on_the_disks_and_destroy_with_no_vm() {
    story("terraform", "--pve 9", "", |s| {
        declare_vm(s, 1024, "local-lvm", 1);
        s.apply();
        // Each round moves a disk, grows it, and needs a reboot.
        let round = Cell::new(1);
        let wish = || match round.get() {
            gib if gib % 2 == 0 => (2048, "vmdata", gib),
            gib => (1024, "local-lvm", gib),
        };
        let trial = Trial {
            name: "apply, changed VM",
            prepare: &|| {
                round.set(round.get() + 1);
                let (memory, storage, gib) = wish();
                declare_vm(s, memory, storage, gib);
            },
            command: &|| s.project.command(&["apply", "-auto-approve"]),
            meanwhile: &|| {},
            check: &|| {
                let (vmid, (memory, storage, gib)) = (only_guest(s, 3), wish());
                has(vmid, &format!("scsi1: {storage}:*size={gib}G*|memory: {memory}|unused0: -"));
                let pending = on_node(&format!(
                    "pvesh get /nodes/pve/qemu/{vmid}/pending --output-format json"
                ));
                assert!(!pending.contains("\"pending\""), "{pending}");
                format!("{vmid} {:?}", ["scsi0", "scsi1"].map(|slot| disk(vmid, slot).data))
            },
            awx: None,
            sample: &[(Kill, "/move_disk")],
        };
        trial.run();
        let sample = [(LoseReply, "DELETE"), (LockTimeout, "/status/stop"), (Kill, "DELETE")];
        destroy(s, "destroy, VM", &sample);
    });
}

#[test]
fn apply_ends_with_one_whole_container_in_the_state_and_destroy_with_none() {
    story("tofu", "--pve 8", "", |s| {
        s.upload("template/cache/debian.tar.zst");
        let resource = r#"resource "proxmox_lxc" "web" { hostname = "web"; target_node = "pve"
            ostemplate = "local:vztmpl/debian.tar.zst"; unprivileged = true; start = true
            rootfs { storage = "local-lvm"; size = "4G" }
            network { name = "eth0"; bridge = "vmbr0"; ip = "dhcp" } }"#;
        s.project.write_file("web.tf", &hcl(resource));
        let check = || {
            let vmid = only_guest(s, 1);
            has(vmid, "hostname: web|rootfs: local-lvm:*size=4G|#: -|lock: -");
            settings(vmid)
        };
        // The third write takes the mark off.
        let sample = [
            (Error, "PUT /nodes/pve/lxc/100/config after 2"),
            (Kill, "PUT /nodes/pve/lxc/100/config after 2"),
        ];
        apply(s, "apply, new container", &check, &sample);
        destroy(s, "destroy, container", &[]);
    });
}

#[test]
fn two_applies_at_once_do_not_collide() {
    story("tofu", "--pve 8", "", |s| {
        let projects = ["red", "blue"].map(|name| {
            let project = Project::new("tofu", name);
            project.write(&hcl(&format!(
                r#"resource "proxmox_vm_qemu" "{name}" {{ count = 3; name = "{name}"
                target_node = "pve"; clone = "template"; storage = "vmdata" }}
                output "addresses" {{ value = zipmap(proxmox_vm_qemu.{name}[*].vmid, proxmox_vm_qemu.{name}[*].ssh_host) }}"#
            )));
            project
        });
        // Both have been told the same next vmid by the time that either asks for it.
        let mut commands = projects.each_ref().map(|it| it.command(&["apply", "-auto-approve"]));
        let servers = Servers::new(None);
        servers.clear();
        on_node("api fault hold --path */clone --always");
        let applies = commands.each_mut().map(Run::begin);
        pvelink_tests::wait_until("both ask for one vmid", || {
            let requests = servers.requests();
            let asked: Vec<_> =
                requests.iter().filter_map(|it| it["params"]["newid"].as_str()).collect();
            asked.iter().collect::<BTreeSet<_>>().len() < asked.len()
        });
        servers.clear();
        for apply in applies {
            apply.outcome().exits(0);
        }
        for (project, name) in projects.iter().zip(["red", "blue"]) {
            let (addresses, vmids) = (project.output("addresses"), Story::named(name));
            assert_eq!(vmids.len(), 3);
            for vmid in vmids.iter().map(u64::to_string) {
                assert_eq!(addresses[&vmid], s.lab.truth()[&vmid]);
            }
            project.plans_nothing();
            project.destroy();
        }
        s.project.write("");
    });
}
