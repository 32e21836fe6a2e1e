//! Tests that no VM is lost or created twice, whatever goes wrong.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;

use pvelink_tests::{Run, wait_until};

use super::fixture::{VmFixture, vm_test};
use super::report::TerraformReport;
use crate::guest_state::{assert_config, config, config_text, disks, guests};
use crate::stand_in::{api, count_writes, requests};

fn is_being_cloned(vmid: u64) -> bool {
    config(vmid).get("lock").is_some_and(|lock| lock == "clone")
}

#[test]
fn a_vm_is_in_the_state_after_an_error_a_timeout_or_an_interrupt() {
    vm_test("terraform", "--pve 9", "", |fixture| {
        fixture.define_template("pve", 9001, "slow", "local-lvm");
        api("fault failed-task --path */100/status/start --always");
        api("fault error --method POST --path */101/config --always");
        api("fault failed-task --path */102/resize --always");
        api("fault slow-task --path */9001/clone --seconds 8");
        fixture.declare_clone("unstarted", "vmid = 100");
        fixture.declare_clone("unconfigured", "vmid = 101");
        fixture.declare_clone(
            "ungrown",
            r#"vmid = 102; disk { slot = "scsi0"; storage = "local-lvm"; size = "3G" }"#,
        );
        fixture.declare_vm("late", r#"vmid = 103; clone = "slow"; timeouts { create = "4s" }"#);
        let names = ["unstarted", "unconfigured", "ungrown", "late"];
        let failed = fixture.apply_fails();
        for (name, vmid) in names.into_iter().zip(100..) {
            failed.refuses(name, &[]);
            assert_eq!(
                (fixture.vmid(name), &fixture.instances(name)[0]["status"]),
                (vmid, &"tainted".into())
            );
        }
        api("clear");

        fixture.edit("late", "4s", "10m");
        fixture.define_template("pve", 9002, "slower", "local-lvm");
        fixture.declare_vm("interrupted", r#"vmid = 104; clone = "slower""#);
        api("fault slow-task --path */9002/clone --seconds 6");
        let apply =
            fixture.command("apply -auto-approve -target proxmox_vm_qemu.interrupted").begin();
        wait_until("the clone is under way", || is_being_cloned(104));
        apply.signal("INT");
        TerraformReport::from(apply.outcome()).exits(1);
        assert_eq!(fixture.vmid("interrupted"), 104);

        // The copy may still be going on.
        assert_eq!(
            fixture.apply().changes().iter().filter(|it| it.starts_with("replace ")).count(),
            5
        );
        for (name, vmid) in names.into_iter().chain(["interrupted"]).zip(100..) {
            assert_eq!(VmFixture::vmids_named(name), [vmid]);
            fixture.assert_state_has_address(name);
        }
    });
}

#[test]
fn after_a_kill_the_next_apply_neither_duplicates_a_vm_nor_deletes_an_unmanaged_one() {
    vm_test("tofu", "--pve 8", "", |fixture| {
        api("fault slow-task --path */status/start --seconds 3 --times 2");
        fixture.declare_clone("numbered", "vmid = 150");
        fixture.declare_clone("unnumbered", "");
        let apply = fixture.command("apply -auto-approve").process_group(0).begin();
        wait_until("both are starting", || count_writes("/status/start") == 2);
        apply.signal("KILL");
        assert_eq!(apply.outcome().status, None);
        wait_until("both run", || VmFixture::is_running(100) && VmFixture::is_running(150));

        // Without the crash notes, as in a fresh checkout, nothing shows that the VMs belong to
        // this project.
        std::fs::remove_dir_all(fixture.project.folder.join(".terraform/pvelink-unfinished"))
            .unwrap();

        let failed = fixture.apply_fails();
        failed.refuses("numbered", &["150"]);
        failed.refuses("unnumbered", &["100"]);
        assert_eq!(guests().into_keys().collect::<Vec<_>>(), [100, 150, 9000]);

        // The owner deletes both VMs, and someone else takes one of the vmids.
        for vmid in [100, 150] {
            fixture.remove_by_hand(vmid);
        }
        fixture.define_unmanaged(
            "pve",
            100,
            "name: stranger|scsi0: local-lvm:vm-100-disk-0,size=1G",
        );
        fixture.apply();
        assert_eq!(["numbered", "unnumbered"].map(|name| fixture.vmid(name)), [150, 101]);

        // Both VMs are deleted by hand, and an unrelated VM with the same name takes one of the
        // vmids.
        for vmid in [101, 150] {
            fixture.remove_by_hand(vmid);
        }
        fixture.define_unmanaged(
            "pve",
            101,
            "name: unnumbered|scsi0: local-lvm:vm-101-disk-0,size=1G",
        );
        let unmanaged_config = config_text(101);
        fixture.edit("unnumbered", "clone =", "memory = 1024; clone =");
        let state = fixture.project.state().to_string();
        fixture.run("apply -auto-approve -refresh=false").exits(1);
        fixture.run("destroy -auto-approve -refresh=false");
        assert_eq!(config_text(101), unmanaged_config);
        fixture.project.write_file("terraform.tfstate", &state);
        assert_eq!(fixture.apply().changes(), ["create numbered", "create unnumbered"]);
        assert_eq!((config_text(101), fixture.vmid("unnumbered")), (unmanaged_config, 102));
    });
}

#[test]
fn a_kill_during_the_copy_is_not_followed_by_a_silent_duplicate() {
    vm_test("terraform", "--pve 9", "", |fixture| {
        api("fault slow-task --path */clone --seconds 4 --times 2");
        fixture.declare_clone("numbered", "vmid = 150");
        fixture.declare_clone("unnumbered", "force_create = true");
        let apply = fixture.command("apply -auto-approve").process_group(0).begin();
        let both = |state: bool| {
            [100, 150].iter().all(|it| guests().contains_key(it) && is_being_cloned(*it) == state)
        };
        wait_until("both are asked for", || count_writes("/clone") == 2);
        apply.signal("KILL");
        assert_eq!(apply.outcome().status, None);
        wait_until("both copies have ended", || both(false));

        // Once the configuration has changed, the unfinished VM no longer matches it and is not
        // resumed.
        fixture.edit("unnumbered", "clone =", "memory = 1024; clone =");
        let failed = fixture.apply_fails();
        failed.warns("numbered", &["guest 150", "killed run"]);
        failed.refuses("unnumbered", &["VM 100", "unfinished", "pve/qemu/100"]);
        assert_eq!(guests().into_keys().collect::<Vec<_>>(), [100, 150, 9000]);

        // Once the VM is imported, no other resource may resume it.
        fixture
            .project
            .write("import {\n  to = proxmox_vm_qemu.unnumbered\n  id = \"pve/qemu/100\"\n}\n");
        fixture.apply();
        assert_eq!(["numbered", "unnumbered"].map(VmFixture::vmids_named), [[150], [100]]);
        let notes =
            fixture.project.folder.join(".terraform/pvelink-unfinished").read_dir().unwrap();
        assert_eq!(notes.count(), 0);
    });
}

#[test]
fn a_lost_reply_creates_nothing_twice() {
    vm_test("terraform", "--pve 8", "", |fixture| {
        let kinds = ["lose-reply", "timeout", "drop"];
        for (kind, template) in kinds.into_iter().zip(9001..) {
            fixture.define_template("pve", template, &format!("for-{kind}"), "local-lvm");
            api(&format!("fault {kind} --path */{template}/clone"));
            fixture.declare_vm(kind, &format!(r#"clone = "for-{kind}""#));
        }
        let more = r#"disk { slot = "scsi0"; storage = "vmdata"; size = "3G" }
            disk { slot = "scsi1"; storage = "local-lvm"; size = "1G" }"#;
        fixture.declare_clone("steps", &format!("vmid = 150; {more}"));
        fixture.declare_vm("created", &format!(r#"vmid = 151; vm_state = "stopped"; {more}"#));
        api("fault lose-reply --method POST --path /nodes/pve/qemu");
        for step in [
            "POST --path */150/config",
            "POST --path */150/move_disk",
            "PUT --path */150/resize",
            "POST --path */150/status/start",
            "DELETE --path */150",
        ] {
            api(&format!("fault lose-reply --method {step}"));
        }
        fixture.apply();
        for name in kinds.into_iter().chain(["steps", "created"]) {
            assert_eq!(VmFixture::vmids_named(name), [fixture.vmid(name)]);
        }
        assert_eq!(guests().len(), 9);
        for (vmid, volumes) in [(150, 3), (151, 2)] {
            assert_config(vmid, "scsi0: vmdata:*size=3G*|scsi1: local-lvm:*size=1G*|unused0: -");
            assert_eq!(disks().iter().filter(|disk| disk.owner() == vmid).count(), volumes);
        }
        fixture.assert_state_has_address("steps");
    });
}

#[test]
fn parallel_creates_overlap_and_survive_lock_timeouts_and_a_race_for_a_vmid() {
    vm_test("tofu", "--pve 9", "", |fixture| {
        fixture.project.write("provider \"proxmox\" {\n  pm_parallel = 4\n}\n");
        fixture.declare_clone("worker", r#"count = 5; storage = "vmdata""#);
        api("fault delay --path */clone --seconds 3");
        api("fault lock-timeout --path */clone --times 2");
        api("fault storage-lock --path */clone --times 2");
        api("fault slow-task --path */clone --seconds 3 --times 4");
        api("fault lock-timeout --method POST --path */config --times 2");
        api("fault lock-timeout --path */status/start --times 2");
        let mut apply = fixture.command("apply -auto-approve").begin();

        // Another client takes the id that the first clone has asked for.
        let clones =
            || requests().into_iter().filter(|it| it["path"] == "/nodes/pve/qemu/9000/clone");
        wait_until("a clone is asked for", || clones().next().is_some());
        let contested =
            clones().next().unwrap()["params"]["newid"].as_str().unwrap().parse().unwrap();
        fixture.define_unmanaged("pve", contested, "name: stranger");
        let mut most = 0;
        wait_until("the apply ends", || {
            most = most.max(guests().into_keys().filter(|vmid| is_being_cloned(*vmid)).count());
            apply.has_ended()
        });
        TerraformReport::from(apply.outcome()).exits(0);

        let vmids: BTreeSet<_> = fixture
            .instances("worker")
            .iter()
            .map(|it| it["attributes"]["vmid"].as_u64().unwrap())
            .collect();
        assert_eq!((vmids.len(), Vec::from_iter(vmids)), (5, VmFixture::vmids_named("worker")));
        assert_config(contested, "name: stranger|memory: -");
        assert!(most > 1, "the clones ran one after another");
        assert!(clones().all(|it| it["params"]["storage"] == "vmdata"));
        assert_eq!(count_writes("/move_disk"), 0);
    });
}
