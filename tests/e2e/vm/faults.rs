//! Nothing is lost or made twice, whatever goes wrong.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;

use pvelink_tests::{Run, wait_until};

use super::report::Report;
use super::story::{Story, api, config, config_text, count, disks, guests, has, requests, story};

fn is_being_cloned(vmid: u64) -> bool {
    config(vmid).get("lock").is_some_and(|lock| lock == "clone")
}

#[test]
fn a_vm_is_in_the_state_after_an_error_a_timeout_or_an_interrupt() {
    story("terraform", "--pve 9", "", |s| {
        s.template("pve", 9001, "slow", "local-lvm");
        api("fault failed-task --path */100/status/start --always");
        api("fault error --method POST --path */101/config --always");
        api("fault failed-task --path */102/resize --always");
        api("fault slow-task --path */9001/clone --seconds 8");
        s.clone("unstarted", "vmid = 100");
        s.clone("unconfigured", "vmid = 101");
        s.clone(
            "ungrown",
            r#"vmid = 102; disk { slot = "scsi0"; storage = "local-lvm"; size = "3G" }"#,
        );
        s.vm("late", r#"vmid = 103; clone = "slow"; timeouts { create = "4s" }"#);
        let names = ["unstarted", "unconfigured", "ungrown", "late"];
        let failed = s.apply_fails();
        for (name, vmid) in names.into_iter().zip(100..) {
            failed.refuses(name, &[]);
            assert_eq!((s.vmid(name), &s.instances(name)[0]["status"]), (vmid, &"tainted".into()));
        }
        api("clear");

        s.edit("late", "4s", "10m");
        s.template("pve", 9002, "slower", "local-lvm");
        s.vm("interrupted", r#"vmid = 104; clone = "slower""#);
        api("fault slow-task --path */9002/clone --seconds 6");
        let apply = s.command("apply -auto-approve -target proxmox_vm_qemu.interrupted").begin();
        wait_until("the clone is under way", || is_being_cloned(104));
        apply.signal("INT");
        Report::from(apply.outcome()).exits(1);
        assert_eq!(s.vmid("interrupted"), 104);

        // The copy may still be going on.
        assert_eq!(s.apply().changes().iter().filter(|it| it.starts_with("replace ")).count(), 5);
        for (name, vmid) in names.into_iter().chain(["interrupted"]).zip(100..) {
            assert_eq!(Story::named(name), [vmid]);
            s.knows_address(name);
        }
    });
}

#[test]
fn after_a_kill_the_next_apply_neither_duplicates_a_vm_nor_deletes_a_strangers() {
    story("tofu", "--pve 8", "", |s| {
        api("fault slow-task --path */status/start --seconds 3 --times 2");
        s.clone("numbered", "vmid = 150");
        s.clone("unnumbered", "");
        let apply = s.command("apply -auto-approve").process_group(0).begin();
        wait_until("both are starting", || count("/status/start") == 2);
        apply.signal("KILL");
        assert_eq!(apply.outcome().status, None);
        wait_until("both run", || Story::is_running(100) && Story::is_running(150));

        // As in a fresh checkout, nothing shows that they are this project's.
        std::fs::remove_dir_all(s.project.folder.join(".terraform/pvelink-unfinished")).unwrap();

        let failed = s.apply_fails();
        failed.refuses("numbered", &["150"]);
        failed.refuses("unnumbered", &["100"]);
        assert_eq!(guests().into_keys().collect::<Vec<_>>(), [100, 150, 9000]);

        // The owner clears up, and somebody else takes one of the ids.
        for vmid in [100, 150] {
            s.remove_by_hand(vmid);
        }
        s.define("pve", 100, "name: stranger|scsi0: local-lvm:vm-100-disk-0,size=1G");
        s.apply();
        assert_eq!(["numbered", "unnumbered"].map(|name| s.vmid(name)), [150, 101]);

        // One is deleted by hand. The other's id goes to a VM of the same name.
        for vmid in [101, 150] {
            s.remove_by_hand(vmid);
        }
        s.define("pve", 101, "name: unnumbered|scsi0: local-lvm:vm-101-disk-0,size=1G");
        let stranger = config_text(101);
        s.edit("unnumbered", "clone =", "memory = 1024; clone =");
        let state = s.project.state().to_string();
        s.run("apply -auto-approve -refresh=false").exits(1);
        s.run("destroy -auto-approve -refresh=false");
        assert_eq!(config_text(101), stranger);
        s.project.write_file("terraform.tfstate", &state);
        assert_eq!(s.apply().changes(), ["create numbered", "create unnumbered"]);
        assert_eq!((config_text(101), s.vmid("unnumbered")), (stranger, 102));
    });
}

#[test]
fn a_kill_during_the_copy_is_not_followed_by_a_silent_duplicate() {
    story("terraform", "--pve 9", "", |s| {
        api("fault slow-task --path */clone --seconds 4 --times 2");
        s.clone("numbered", "vmid = 150");
        s.clone("unnumbered", "force_create = true");
        let apply = s.command("apply -auto-approve").process_group(0).begin();
        let both = |state: bool| {
            [100, 150].iter().all(|it| guests().contains_key(it) && is_being_cloned(*it) == state)
        };
        wait_until("both are asked for", || count("/clone") == 2);
        apply.signal("KILL");
        assert_eq!(apply.outcome().status, None);
        wait_until("both copies have ended", || both(false));

        // With another configuration, a VM is not the one that is wanted.
        s.edit("unnumbered", "clone =", "memory = 1024; clone =");
        let failed = s.apply_fails();
        failed.warns("numbered", &["guest 150", "killed run"]);
        failed.refuses("unnumbered", &["VM 100", "unfinished", "pve/qemu/100"]);
        assert_eq!(guests().into_keys().collect::<Vec<_>>(), [100, 150, 9000]);

        // Once it is imported, no other resource takes it.
        s.project
            .write("import {\n  to = proxmox_vm_qemu.unnumbered\n  id = \"pve/qemu/100\"\n}\n");
        s.apply();
        assert_eq!(["numbered", "unnumbered"].map(Story::named), [[150], [100]]);
        let notes = s.project.folder.join(".terraform/pvelink-unfinished").read_dir().unwrap();
        assert_eq!(notes.count(), 0);
    });
}

#[test]
fn a_lost_reply_makes_nothing_twice() {
    story("terraform", "--pve 8", "", |s| {
        let kinds = ["lose-reply", "timeout", "drop"];
        for (kind, template) in kinds.into_iter().zip(9001..) {
            s.template("pve", template, &format!("for-{kind}"), "local-lvm");
            api(&format!("fault {kind} --path */{template}/clone"));
            s.vm(kind, &format!(r#"clone = "for-{kind}""#));
        }
        let more = r#"disk { slot = "scsi0"; storage = "vmdata"; size = "3G" }
            disk { slot = "scsi1"; storage = "local-lvm"; size = "1G" }"#;
        s.clone("steps", &format!("vmid = 150; {more}"));
        s.vm("created", &format!(r#"vmid = 151; vm_state = "stopped"; {more}"#));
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
        s.apply();
        for name in kinds.into_iter().chain(["steps", "created"]) {
            assert_eq!(Story::named(name), [s.vmid(name)]);
        }
        assert_eq!(guests().len(), 9);
        for (vmid, volumes) in [(150, 3), (151, 2)] {
            has(vmid, "scsi0: vmdata:*size=3G*|scsi1: local-lvm:*size=1G*|unused0: -");
            assert_eq!(disks().iter().filter(|disk| disk.owner() == vmid).count(), volumes);
        }
        s.knows_address("steps");
    });
}

#[test]
fn parallel_creates_overlap_and_survive_lock_timeouts_and_a_race_for_a_vmid() {
    story("tofu", "--pve 9", "", |s| {
        s.project.write("provider \"proxmox\" {\n  pm_parallel = 4\n}\n");
        s.clone("worker", r#"count = 5; storage = "vmdata""#);
        api("fault delay --path */clone --seconds 3");
        api("fault lock-timeout --path */clone --times 2");
        api("fault storage-lock --path */clone --times 2");
        api("fault slow-task --path */clone --seconds 3 --times 4");
        api("fault lock-timeout --method POST --path */config --times 2");
        api("fault lock-timeout --path */status/start --times 2");
        let mut apply = s.command("apply -auto-approve").begin();

        // Another client takes the id that the first clone has asked for.
        let clones =
            || requests().into_iter().filter(|it| it["path"] == "/nodes/pve/qemu/9000/clone");
        wait_until("a clone is asked for", || clones().next().is_some());
        let contested =
            clones().next().unwrap()["params"]["newid"].as_str().unwrap().parse().unwrap();
        s.define("pve", contested, "name: stranger");
        let mut most = 0;
        wait_until("the apply ends", || {
            most = most.max(guests().into_keys().filter(|vmid| is_being_cloned(*vmid)).count());
            apply.has_ended()
        });
        Report::from(apply.outcome()).exits(0);

        let vmids: BTreeSet<_> = s
            .instances("worker")
            .iter()
            .map(|it| it["attributes"]["vmid"].as_u64().unwrap())
            .collect();
        assert_eq!((vmids.len(), Vec::from_iter(vmids)), (5, Story::named("worker")));
        has(contested, "name: stranger|memory: -");
        assert!(most > 1, "the clones ran one after another");
        assert!(clones().all(|it| it["params"]["storage"] == "vmdata"));
        assert_eq!(count("/move_disk"), 0);
    });
}
