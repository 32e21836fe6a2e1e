//! Injects faults into `pvelink awx sync`: a first sync that creates every kind of object, and a
//! later one after the guests have changed.

use std::fs;

use pvelink_tests::{Run, lab};
use serde_json::json;

use super::FaultTest;
use super::step::FaultKind::{
    Drop, Error, ExpiredTicket, Interrupt, Kill, LockTimeout, LoseReply, Timeout,
};
use super::step::on_node;
use crate::awx::AwxFixture;

const KINDS: [&str; 6] =
    ["credential_types", "credentials", "inventories", "hosts", "groups", "instance_groups"];

#[test]
fn sync_ends_with_each_object_once_and_the_key_in_the_job() {
    lab(&["--guests", "2"], |lab| {
        on_node("api hurry");
        let (fixture, config) = (AwxFixture::new(lab), |vmid: u32| lab.vm_config("pve", vmid));
        let _servers = [fixture.start_sshd(200, "web"), fixture.start_sshd(201, "db")];
        let template = fixture.awx.job_template("deploy", None, Some(&json!({"username": "root"})));
        let web = fs::read_to_string(config(200)).unwrap();
        fs::write(config(200), format!("tags: old\n{web}")).unwrap();

        // Only the first login uploads the node program. The fault test of `setup` covers that
        // step.
        lab.pvelink(&["ip"]).succeeds();

        let empty = fixture.awx.snapshot();
        let first = FaultTest {
            name: "awx sync, first",
            prepare: &|| fixture.awx.restore(&empty),
            command: &|| {
                fixture.sync(&["--job-template", "deploy", "--container-group", "pvelink"])
            },
            check_between_runs: &|| {},
            check: &|| {
                let script = fixture.get("inventories/1/script/?hostvars=1&all=1");
                let host = &script["_meta"]["hostvars"]["vm-200"];
                assert_eq!(host["ansible_host"], lab.address(200));
                let job = fixture.awx.inject(template, "");
                assert!(job.files[&job.environment["PVELINK_JUMP_KEY"]].contains("PRIVATE KEY"));
                let counts = KINDS.map(|kind| fixture.get(&format!("{kind}/"))["count"].take());
                let runs_in = fixture.get("inventories/1/instance_groups/");
                format!("{script}\n{job:?}\n{counts:?}\n{runs_in}")
            },
            awx: Some(&fixture.awx),
            sample: &[
                (Drop, "SSH find"),
                (LoseReply, "POST /api/v2/credentials/"),
                (Error, "POST /api/v2/groups/"),
                (Timeout, "/host_create/"),
                (LockTimeout, "POST /api/v2/inventories/ "),
                (ExpiredTicket, "POST /api/v2/job_templates/"),
                (Kill, "POST /api/v2/credential_types/"),
            ],
        };
        first.run();

        // 200 gets another tag, 201 is destroyed, and 202 is new. What a person added must stay.
        let group = fixture.awx.create("inventories/1/groups/", &json!({"name": "front"}));
        fixture.awx.call("POST", &format!("groups/{group}/hosts/"), &json!({"id": 1}));
        fs::write(config(200), format!("tags: new\n{web}")).unwrap();
        lab.control(&["stop", "201"]);
        fs::remove_file(config(201)).unwrap();
        lab.define_vm("pve", 202, "name: spare\n");
        let synced = fixture.awx.snapshot();
        let later = FaultTest {
            name: "awx sync, later",
            prepare: &|| fixture.awx.restore(&synced),
            sample: &[(LoseReply, "/host_delete/"), (Interrupt, "PATCH /api/v2/hosts/")],
            ..first
        };
        later.run();
        let script = fixture.get("inventories/1/script/");
        let members =
            ["front", "proxmox_tag_new", "proxmox_all_qemu"].map(|it| &script[it]["hosts"]);
        assert_eq!(json!(members), json!([["vm-200"], ["vm-200"], ["spare", "vm-200"]]));
    });
}
