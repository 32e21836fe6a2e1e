//! Tests the parts of a VM's life cycle that no recording shows: races, a second node, and moving
//! disks.

use pvelink_lab_api::PveRelease;
use serde_json::{Value, json};

use crate::client::{TestPve, wait_for};

/// With the template 9000 on `pve`, whose disk is on `local-lvm`.
fn with_template() -> TestPve {
    let pve = TestPve::start(PveRelease::Nine);
    assert_eq!(task(&pve, "POST /nodes/pve/qemu", "vmid=9000&scsi0=local-lvm:2"), "OK");
    assert_eq!(task(&pve, "POST /nodes/pve/qemu/9000/template", ""), "OK");
    pve
}

fn task(pve: &TestPve, line: &str, body: &str) -> String {
    pve.wait_for_task(pve.send(line, body).data().as_str().unwrap())
}

/// The node, id and contents of each disk other than the template's.
fn disks(pve: &TestPve) -> Vec<String> {
    let all: Vec<Value> = serde_json::from_str(&pve.run("api disks")).unwrap();
    let line =
        |disk: &Value| ["node", "volid", "data"].map(|it| disk[it].as_str().unwrap()).join(" ");
    all.iter().map(line).filter(|line| !line.contains("-9000-")).collect()
}

#[test]
fn only_one_clone_to_a_vmid_succeeds_and_it_is_locked_until_complete() {
    let pve = with_template();
    pve.run("api fault slow-task --path */clone --seconds 3600");
    pve.send("POST /nodes/pve/qemu/9000/clone", "newid=100").data();
    let config = wait_for(|| {
        pve.send("GET /nodes/pve/qemu/100/config", "").body["data"]["lock"]
            .as_str()
            .map(String::from)
    });
    assert_eq!(config, "clone");
    // The template's lock is shared.
    assert_eq!(task(&pve, "POST /nodes/pve/qemu/9000/clone", "newid=101"), "OK");

    let replies = [(); 3].map(|()| pve.send("POST /nodes/pve/qemu/9000/clone", "newid=102"));
    let upids = replies.iter().filter_map(|reply| reply.body["data"].as_str());
    assert_eq!(upids.filter(|upid| pve.wait_for_task(upid) == "OK").count(), 1);
    assert_eq!(disks(&pve).len(), 2);
}

#[test]
fn a_failed_clone_leaves_nothing() {
    let pve = with_template();
    pve.run("api fault storage-lock --path */clone");
    assert_eq!(
        task(&pve, "POST /nodes/pve/qemu/9000/clone", "newid=100&full=1"),
        "clone failed: can't lock file '/var/lock/pve-manager/pve-storage-local-lvm' - got timeout"
    );
    assert_eq!((pve.get("/cluster/nextid"), disks(&pve)), (json!("100"), vec![]));
}

#[test]
fn local_disks_reach_another_node_only_by_migration_and_keep_their_contents() {
    let pve = with_template();
    let refusal = pve.send("POST /nodes/pve/qemu/9000/clone", "newid=100&target=pve2");
    assert_eq!(refusal.reason, "can't clone VM to node 'pve2' (VM uses local storage)");
    assert_eq!(task(&pve, "POST /nodes/pve/qemu/9000/clone", "newid=100&full=1"), "OK");
    assert_eq!(disks(&pve), ["pve local-lvm:vm-100-disk-0 blank-1+2"]);

    assert_eq!(task(&pve, "POST /nodes/pve/qemu/100/status/start", ""), "OK");
    let migrate = "POST /nodes/pve/qemu/100/migrate";
    assert_eq!(
        pve.send(migrate, "target=pve2").reason,
        "can't migrate running VM without --online"
    );
    assert_eq!(task(&pve, migrate, "target=pve2&online=1"), "migration aborted");
    assert_eq!(task(&pve, migrate, "target=pve2&online=1&with-local-disks=1"), "OK");
    assert_eq!(disks(&pve), ["pve2 local-lvm:vm-100-disk-0 blank-1+2"]);

    let body = "disk=scsi0&storage=vmdata&delete=1";
    assert_eq!(task(&pve, "POST /nodes/pve2/qemu/100/move_disk", body), "OK");
    assert_eq!(disks(&pve), ["pve2 vmdata:vm-100-disk-0 blank-1+2"]);
    assert_eq!(task(&pve, "POST /nodes/pve2/qemu/100/status/stop", ""), "OK");
    assert_eq!(task(&pve, "DELETE /nodes/pve2/qemu/100", ""), "OK");
    assert_eq!(disks(&pve), [""; 0]);
}

#[test]
fn ha_starts_a_managed_vm_and_destroying_it_needs_purge() {
    let pve = with_template();
    assert_eq!(task(&pve, "POST /nodes/pve/qemu/9000/clone", "newid=100"), "OK");
    let reaches = |state: &str| {
        wait_for(|| {
            (pve.get("/nodes/pve/qemu/100/status/current")["status"] == state).then_some(())
        });
    };
    pve.send("POST /cluster/ha/resources", "sid=vm:100&state=started").data();
    reaches("running");
    assert_eq!(task(&pve, "POST /nodes/pve/qemu/100/status/stop", ""), "OK");
    reaches("stopped");
    assert_eq!(pve.get("/cluster/ha/resources/vm:100")["state"], "stopped");
    assert_eq!(
        pve.send("DELETE /nodes/pve/qemu/100", "").reason,
        "unable to remove VM 100 - used in HA resources and purge parameter not set."
    );
    assert_eq!(task(&pve, "DELETE /nodes/pve/qemu/100?purge=1", ""), "OK");
    assert_eq!(pve.get("/cluster/ha/resources"), json!([]));
}
