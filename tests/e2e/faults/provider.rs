//! `terraform apply` and `destroy`.

use std::collections::BTreeSet;

use pvelink_tests::Run;
use pvelink_tests::terraform::Project;

use super::{KINDS, PROXMOX, Step, cases, log_in_for, report};
use crate::vm::hcl;
use crate::vm::story::{Story, disks, guests, has, is_cloned, story};

/// It is cloned, configured, grown, given a disk, started and described.
const VM: &str = r#"pool = "lab"; memory = 1024; ipconfig0 = "ip=dhcp"; skip_ipv6 = true
    disk { slot = "scsi0"; storage = "vmdata"; size = "3G" }
    disk { slot = "scsi1"; storage = "local-lvm"; size = "1G" }"#;

#[test]
fn apply_ends_with_one_whole_vm_in_the_state_and_destroy_with_none() {
    story("terraform", "--pve 9", "", |s| {
        s.clone("web", VM);
        let before = disks();
        let command = |verb: &str, kind: &str| {
            let mut command = s.project.command(&[verb, "-auto-approve"]);
            log_in_for(kind, &mut command);
            command
        };
        let check_made = || {
            let vmid = s.vmid("web");
            assert_eq!(guests().into_keys().collect::<Vec<_>>(), [vmid, 9000]);
            has(vmid, "scsi0: vmdata:*size=3G*|scsi1: local-lvm:*size=1G*|memory: 1024|unused0: -");
            has(vmid, "#: Managed by Terraform.|lock: -");
            is_cloned(vmid, "scsi0", 9000);
            assert_eq!(disks().len(), before.len() + 3);
            s.knows_address("web");
        };
        let check_gone = || {
            assert_eq!(
                (guests().into_keys().collect::<Vec<_>>(), disks()),
                (vec![9000], before.clone())
            );
            assert_eq!(s.instances("web").len(), 0);
        };
        let steps = ["apply", "destroy"].map(|verb| PROXMOX.steps(command(verb, "")));
        let (applies, destroys) = (cases(&steps[0], &KINDS), cases(&steps[1], &KINDS));
        let mut hits = [Vec::new(), Vec::new()];
        // Each VM that is made is destroyed, so the two share their rounds.
        for round in 0..applies.len().max(destroys.len()) {
            let mut run = |index: usize, verb, case: Option<&(&str, &Step)>| match case {
                Some((kind, step)) => {
                    hits[index].push(PROXMOX.suffer(kind, step, || command(verb, kind)));
                }
                None => drop(command(verb, "").succeeds()),
            };
            run(0, "apply", applies.get(round));
            check_made();
            run(1, "destroy", destroys.get(round));
            check_gone();
        }
        report("apply", &steps[0], &hits[0]);
        report("destroy", &steps[1], &hits[1]);
        s.forget("web");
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
        let earlier = PROXMOX.count();
        PROXMOX.switch("fault hold --path */clone --always");
        let applies = commands.each_mut().map(Run::begin);
        pvelink_tests::wait_until("both ask for one vmid", || {
            let requests = PROXMOX.requests(earlier);
            let asked: Vec<_> =
                requests.iter().filter_map(|it| it["params"]["newid"].as_str()).collect();
            asked.iter().collect::<BTreeSet<_>>().len() < asked.len()
        });
        PROXMOX.switch("clear");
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
