//! Injects faults into `terraform apply` and `terraform destroy`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;

use pvelink_tests::Run;
use pvelink_tests::terraform::{Project, hcl};

use super::step::FaultKind::{
    Drop, Error, ExpiredTicket, Interrupt, Kill, LockTimeout, LoseReply, Timeout,
};
use super::step::{FaultKind, StandIns, on_node};
use super::{FaultTest, remove_guests, stable_config, with_ssh_relay};
use crate::guest_state::{StoredDisk, assert_cloned_from, assert_config, disk, disks, guests};
use crate::vm::fixture::{VmFixture, vm_test};

/// Declares a VM whose creation has many steps: clone, configure, grow a disk, add a disk, start,
/// and set the description.
fn declare_vm(fixture: &VmFixture, memory: u32, storage: &str, gib: u32) {
    let body = format!(
        r#"pool = "lab"; memory = {memory}; ipconfig0 = "ip=dhcp"; skip_ipv6 = true
        disk {{ slot = "scsi0"; storage = "vmdata"; size = "3G" }}
        disk {{ slot = "scsi1"; storage = "{storage}"; size = "{gib}G" }}"#
    );
    fixture.declare_clone("web", &body);
}

/// Removes all guests and the state, as if the project had never been applied.
fn start_afresh(fixture: &VmFixture) {
    remove_guests();
    let _ = fs::remove_file(fixture.project.folder.join("terraform.tfstate"));
    let _ = fs::remove_dir_all(fixture.project.folder.join(".terraform/pvelink-unfinished"));
}

/// Asserts that the resource `web` is the only guest and has `count` disks. Returns its vmid.
fn only_guest(fixture: &VmFixture, count: usize) -> u64 {
    let vmid = fixture.vmid("web");
    assert_eq!(guests().into_keys().collect::<Vec<_>>(), [vmid, 9000]);
    let owners = disks().into_iter().map(|disk| disk.owner()).filter(|owner| *owner != 9000);
    assert_eq!(owners.collect::<Vec<_>>(), vec![vmid; count]);
    fixture.assert_state_has_address("web");
    vmid
}

fn apply(
    fixture: &VmFixture,
    name: &str,
    check: &dyn Fn() -> String,
    sample: &[(FaultKind, &str)],
) {
    let (prepare, command) =
        (&|| start_afresh(fixture), &|| fixture.project.command(&["apply", "-auto-approve"]));
    FaultTest { name, prepare, command, check_between_runs: &|| {}, check, awx: None, sample }
        .run();
}

fn destroy(fixture: &VmFixture, name: &str, sample: &[(FaultKind, &str)]) {
    let test = FaultTest {
        name,
        prepare: &|| {
            // The previous fault test leaves a guest, so the first case needs no apply.
            if guests().len() == 1 {
                with_ssh_relay(fixture.command("apply -auto-approve")).succeeds();
            }
        },
        command: &|| fixture.project.command(&["destroy", "-auto-approve"]),
        check_between_runs: &|| {},
        check: &|| {
            assert_eq!(
                (guests().into_keys().collect(), fixture.instances("web")),
                (vec![9000], vec![])
            );
            assert_eq!(disks().iter().map(StoredDisk::owner).collect::<Vec<_>>(), [9000; 2]);
            String::new()
        },
        awx: None,
        sample,
    };
    test.run();
    fixture.undeclare("web");
}

#[test]
fn apply_ends_with_one_complete_vm_in_the_state() {
    vm_test("terraform", "--pve 9", "", |fixture| {
        declare_vm(fixture, 1024, "local-lvm", 1);
        let check = || {
            let vmid = only_guest(fixture, 3);
            assert_config(
                vmid,
                "scsi0: vmdata:*size=3G*|scsi1: local-lvm:*size=1G*|memory: 1024|unused0: -",
            );
            assert_config(vmid, "#: Managed by Terraform.|lock: -");
            assert_cloned_from(vmid, "scsi0", 9000);
            stable_config(vmid)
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
        apply(fixture, "apply, new VM", &check, &sample);
    });
}

#[test]
fn a_change_ends_with_the_same_data_on_the_disks_and_destroy_with_no_vm() {
    vm_test("terraform", "--pve 9", "", |fixture| {
        declare_vm(fixture, 1024, "local-lvm", 1);
        fixture.apply();
        // Each round moves a disk, grows it, and needs a reboot.
        let round = Cell::new(1);
        let desired = || match round.get() {
            gib if gib % 2 == 0 => (2048, "vmdata", gib),
            gib => (1024, "local-lvm", gib),
        };
        let test = FaultTest {
            name: "apply, changed VM",
            prepare: &|| {
                round.set(round.get() + 1);
                let (memory, storage, gib) = desired();
                declare_vm(fixture, memory, storage, gib);
            },
            command: &|| fixture.project.command(&["apply", "-auto-approve"]),
            check_between_runs: &|| {},
            check: &|| {
                let (vmid, (memory, storage, gib)) = (only_guest(fixture, 3), desired());
                assert_config(
                    vmid,
                    &format!("scsi1: {storage}:*size={gib}G*|memory: {memory}|unused0: -"),
                );
                let pending = on_node(&format!(
                    "pvesh get /nodes/pve/qemu/{vmid}/pending --output-format json"
                ));
                assert!(!pending.contains("\"pending\""), "{pending}");
                format!("{vmid} {:?}", ["scsi0", "scsi1"].map(|slot| disk(vmid, slot).data))
            },
            awx: None,
            sample: &[(Kill, "/move_disk")],
        };
        test.run();
        let sample = [(LoseReply, "DELETE"), (LockTimeout, "/status/stop"), (Kill, "DELETE")];
        destroy(fixture, "destroy, VM", &sample);
    });
}

#[test]
fn apply_ends_with_one_complete_container_in_the_state_and_destroy_with_none() {
    vm_test("tofu", "--pve 8", "", |fixture| {
        fixture.upload("template/cache/debian.tar.zst");
        let resource = r#"resource "proxmox_lxc" "web" { hostname = "web"; target_node = "pve"
            ostemplate = "local:vztmpl/debian.tar.zst"; unprivileged = true; start = true
            rootfs { storage = "local-lvm"; size = "4G" }
            network { name = "eth0"; bridge = "vmbr0"; ip = "dhcp" } }"#;
        fixture.project.write_file("web.tf", &hcl(resource));
        let check = || {
            let vmid = only_guest(fixture, 1);
            assert_config(vmid, "hostname: web|rootfs: local-lvm:*size=4G|#: -|lock: -");
            stable_config(vmid)
        };
        // The third write removes the mark that says the container is unfinished.
        let sample = [
            (Error, "PUT /nodes/pve/lxc/100/config after 2"),
            (Kill, "PUT /nodes/pve/lxc/100/config after 2"),
        ];
        apply(fixture, "apply, new container", &check, &sample);
        destroy(fixture, "destroy, container", &[]);
    });
}

#[test]
fn two_applies_at_once_do_not_collide() {
    vm_test("tofu", "--pve 8", "", |fixture| {
        let projects = ["red", "blue"].map(|name| {
            let project = Project::new("tofu", name);
            project.write(&hcl(&format!(
                r#"resource "proxmox_vm_qemu" "{name}" {{ count = 3; name = "{name}"
                target_node = "pve"; clone = "template"; storage = "vmdata" }}
                output "addresses" {{ value = zipmap(proxmox_vm_qemu.{name}[*].vmid, proxmox_vm_qemu.{name}[*].ssh_host) }}"#
            )));
            project
        });
        // The clones are held until both applies have asked for the same next free vmid.
        let mut commands = projects.each_ref().map(|it| it.command(&["apply", "-auto-approve"]));
        let stand_ins = StandIns::new(None);
        stand_ins.clear();
        on_node("api fault hold --path */clone --always");
        let applies = commands.each_mut().map(Run::begin);
        pvelink_tests::wait_until("both ask for one vmid", || {
            let requests = stand_ins.requests();
            let asked: Vec<_> =
                requests.iter().filter_map(|it| it["params"]["newid"].as_str()).collect();
            asked.iter().collect::<BTreeSet<_>>().len() < asked.len()
        });
        stand_ins.clear();
        for apply in applies {
            apply.outcome().exits(0);
        }
        for (project, name) in projects.iter().zip(["red", "blue"]) {
            let (addresses, vmids) = (project.output("addresses"), VmFixture::vmids_named(name));
            assert_eq!(vmids.len(), 3);
            for vmid in vmids.iter().map(u64::to_string) {
                assert_eq!(addresses[&vmid], fixture.lab.real_addresses()[&vmid]);
            }
            project.assert_empty_plan();
            project.destroy();
        }
        fixture.project.write("");
    });
}
