//! Tests the addresses that `pvelink ip` gets from the API: guest agents, containers, IPAM and
//! static configs.

use std::process::Command;

use pvelink_tests::{Lab, Run, lab};
use serde_json::{Value, json};

use crate::stand_in::api;

fn with_only_a_token(lab: &Lab, arguments: &[&str]) -> Command {
    let mut command = lab.pvelink(&[&["ip", "--format", "json"], arguments].concat());
    for variable in ["PVELINK_SSH", "PVELINK_SSH_KEY", "PVELINK_SSH_HOST_KEY"] {
        command.env_remove(variable);
    }
    command
}

/// A VM that the probe cannot find: alone on its VLAN, and with no default route.
fn start_unprobeable_vm(lab: &Lab, vmid: u32, tag: u16) -> String {
    lab.define_vm(
        "pve",
        vmid,
        &format!("net0: virtio=BC:24:11:00:00:{tag},bridge=vmbr0,tag={tag}\n"),
    );
    lab.control(&["start", &vmid.to_string()]);
    lab.sh(&vmid.to_string(), "ip route del default");
    lab.address(vmid)
}

fn addresses(report: &Value) -> &Value {
    &report["nics"][0]["addresses"]
}

#[test]
fn a_token_alone_gives_what_the_api_knows_and_says_how_to_get_the_rest() {
    for version in ["8", "9"] {
        pvelink_tests::try_lab(version, &["--guests", "2", "--pve", version], token_alone).unwrap();
    }
}

fn token_alone(lab: &Lab) {
    lab.control(&["api", "agent", "200", "alive"]);
    lab.define_vm(
        "pve",
        202,
        "ipconfig0: ip=198.18.0.22/24\nnet0: virtio=BC:24:11:00:00:22,bridge=vmbr0\n",
    );
    lab.define_vm("pve", 203, "net0: virtio=BC:24:11:00:00:23,bridge=vnet1\n");
    let container =
        "hostname: ct\nnet0: name=eth0,bridge=vmbr0,hwaddr=BC:24:11:00:00:24,ip=dhcp,type=veth\n";
    std::fs::write(lab.file("pve", "/etc/pve/nodes/pve/lxc/204.conf"), container).unwrap();
    lab.control(&["refresh"]);
    lab.control(&["api", "ipam", "203", "198.19.40.23"]);
    for vmid in ["202", "203", "204"] {
        lab.control(&["start", vmid]);
    }

    let found = with_only_a_token(lab, &[]).succeeds();
    for (vmid, source) in [(200, "agent"), (204, "container")] {
        let (report, ip) = (found.guest(vmid), lab.address(vmid));
        assert_eq!(report["ipv4"], ip);
        assert_eq!(
            addresses(&report),
            &json!([{"ip": ip, "source": source, "verified": true, "primary": "only"}])
        );
    }
    for (vmid, source, ip) in [(202, "config", "198.18.0.22"), (203, "ipam", "198.19.40.23")] {
        let report = found.guest(vmid);
        assert_eq!(
            (&report["ipv4"], &report["problem"]["code"]),
            (&Value::Null, &json!("unverified"))
        );
        assert_eq!(
            addresses(&report),
            &json!([{"ip": ip, "source": source, "verified": false, "primary": null}])
        );
        assert_eq!(
            with_only_a_token(lab, &[&vmid.to_string(), "--unverified"]).succeeds().guest(vmid)["ipv4"],
            ip
        );
    }
    assert_eq!(
        found.guest(201)["problem"]["message"],
        "it has no guest agent; to find it with no agent, give pvelink SSH access: run `pvelink setup`, or name a node with --ssh root@NODE"
    );
    // Waiting could not help, so pvelink returns at once. An unverified address does not satisfy
    // `--wait`.
    with_only_a_token(lab, &["202", "--unverified", "--wait=24h"]).exits(3);
}

#[test]
fn an_agent_that_reports_a_vip_too_gives_no_answer_unless_the_address_is_known() {
    lab(&["--guests", "1"], |lab| {
        let own = lab.address(200);
        lab.control(&["api", "agent", "200", "alive"]);
        lab.sh("200", "ip address add 198.18.0.9/32 dev eth0");
        let report = with_only_a_token(lab, &["200"]).exits(3).guest(200);
        assert_eq!(report["problem"]["code"], "ambiguous");
        let known = with_only_a_token(lab, &["200", "--strict", "--known", &format!("200={own}")])
            .succeeds();
        assert_eq!(known.guest(200)["ipv4"], own);
    });
}

#[test]
fn an_agent_finds_a_guest_that_the_probe_cannot() {
    lab(&[], |lab| {
        let ip = start_unprobeable_vm(lab, 200, 20);
        let ask = || lab.pvelink(&["ip", "200", "--format", "json"]);
        assert_eq!(ask().exits(3).guest(200)["problem"]["code"], "silent");
        lab.control(&["api", "agent", "200", "alive"]);
        let report = ask().succeeds().guest(200);
        assert_eq!(
            (&report["ipv4"], &addresses(&report)[0]["source"]),
            (&json!(ip), &json!("agent"))
        );
    });
}

#[test]
fn a_dead_agent_does_not_delay_guests_that_the_probe_has_found() {
    lab(&["--guests", "4"], |lab| {
        let truth = lab.real_addresses();
        for vmid in ["200", "201", "202", "203"] {
            lab.control(&["api", "agent", vmid, "dead"]);
        }
        assert_eq!(lab.pvelink(&["ip", "--format", "map"]).succeeds().json(), truth);
        assert_eq!(api("log"), "");

        // Nor does the dead agent of a guest that the probe has not found, even if the call never
        // returns.
        start_unprobeable_vm(lab, 204, 20);
        lab.control(&["api", "agent", "204", "dead"]);
        lab.control(&["api", "fault", "delay", "--seconds", "600", "--path", "*/agent/*"]);
        let found = lab.pvelink(&["ip", "--format", "map", "-vv"]).succeeds();
        assert_eq!(found.json(), truth);
        assert!(!found.stderr.contains("(596)"), "it waited for the API to give up:\n{found}");
    });
}

#[test]
fn guests_that_need_ssh_are_reported_as_not_asked_and_grouped_by_cause() {
    lab(&["--guests", "6"], |lab| {
        for vmid in [202, 203] {
            lab.sh(
                "pve",
                &format!(
                    "echo 'ipconfig0: ip=198.18.0.{vmid}/24' >>/etc/pve/qemu-server/{vmid}.conf"
                ),
            );
        }
        lab.control(&["stop", "204"]);
        lab.control(&["stop", "205"]);
        let found = with_only_a_token(lab, &["200-205"]).exits(3);
        assert_eq!(
            [200, 201].map(|vmid| found.guest(vmid)["problem"]["code"].take()),
            ["not-asked"; 2]
        );
        let fix = "to find it with no agent, give pvelink SSH access: run `pvelink setup`, or name a node with --ssh root@NODE";
        assert_eq!(
            found.stderr.lines().collect::<Vec<_>>(),
            [
                "error: 200 (vm-200), 201 (vm-201) have no address",
                &format!("  not-asked: it has no guest agent; {fix}"),
                "error: 202 (vm-202), 203 (vm-203) have no address",
                &format!(
                    "  unverified: it has no guest agent, so its configured address is unconfirmed; accept that with --unverified, or {fix}"
                ),
                "error: 204 (vm-204), 205 (vm-205) have no address",
                "  stopped: it is not running; start it: qm start VMID",
            ]
        );
    });
}
