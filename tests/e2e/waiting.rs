//! Tests `pvelink ip --wait` and `--wait-port` from the workstation.

use std::thread::sleep;
use std::time::Duration;

use pvelink_tests::{Run, Running, lab};
use serde_json::{Value, json};

/// A boot delay that is longer than any test.
pub const NEVER_BOOTS: &str = "--boot-delay=3600000";

#[track_caller]
pub fn assert_keeps_waiting(pvelink: &mut Running) {
    sleep(Duration::from_secs(2));
    assert!(!pvelink.has_ended(), "pvelink gave up or answered too early");
}

#[test]
fn a_wait_finds_a_guest_whose_tap_appears_late() {
    lab(&["--guests", "1"], |lab| {
        lab.control(&["stop", "200"]);
        let mut pvelink = lab.pvelink(&["ip", "200", "--wait", "-q"]).begin();
        assert_keeps_waiting(&mut pvelink);
        lab.control(&["start", "200", "--boot-delay=1000"]);
        assert_eq!(pvelink.outcome().exits(0).stdout, lab.address(200) + "\n");
    });
}

#[test]
fn a_wait_survives_a_reboot_that_replaces_the_tap() {
    lab(&["--guests", "1"], |lab| {
        lab.control(&["reboot", "200", NEVER_BOOTS]);
        let mut pvelink = lab.pvelink(&["ip", "200", "--wait", "-q"]).begin();
        lab.await_listener("pve", &mut pvelink);
        assert_keeps_waiting(&mut pvelink);
        lab.control(&["reboot", "200", "--boot-delay=1000"]);
        assert_eq!(pvelink.outcome().exits(0).stdout, lab.address(200) + "\n");
    });
}

#[test]
fn a_wait_gives_the_new_address_of_a_guest_that_changed_it_while_another_booted() {
    lab(&["--guests", "2"], |lab| {
        lab.control(&["reboot", "201", NEVER_BOOTS]);
        let mut pvelink = lab.pvelink(&["ip", "200-201", "--wait", "--format", "map"]).begin();
        lab.await_listener("pve", &mut pvelink);
        assert_keeps_waiting(&mut pvelink);
        lab.define_vm("pve", 200, "net0: virtio=BC:24:11:00:00:C8,bridge=vmbr1\n");
        lab.control(&["reboot", "200"]);
        lab.control(&["reboot", "201", "--boot-delay=2000"]);
        assert_eq!(pvelink.outcome().exits(0).json(), lab.real_addresses());
    });
}

#[test]
fn a_wait_for_a_port_ends_only_when_it_accepts() {
    lab(&["--guests", "1"], |lab| {
        let mut pvelink = lab.pvelink(&["ip", "200", "--wait", "--wait-port=8080", "-q"]).begin();
        lab.await_listener("pve", &mut pvelink);
        assert_keeps_waiting(&mut pvelink);
        let _server = lab.on("200", &["busybox", "httpd", "-fp8080", "-h/var/lib"]).begin();
        assert_eq!(pvelink.outcome().exits(0).stdout, lab.address(200) + "\n");
    });
}

#[test]
fn a_port_that_stays_closed_gives_status_3_and_is_named_with_the_address() {
    lab(&["--guests", "1"], |lab| {
        let ask = ["ip", "200", "--wait=3s", "--wait-port=8080", "--format", "json"];
        let guest = lab.pvelink(&ask).exits(3).guest(200);
        let message = guest["problem"]["message"].as_str().unwrap();
        assert!(message.contains("8080"), "{message}");
        assert_eq!(guest["nics"][0]["addresses"][0]["ip"], lab.address(200));
    });
}

#[test]
fn a_wait_that_runs_out_gives_status_3_and_what_was_seen() {
    lab(&["--guests", "3"], |lab| {
        lab.control(&["reboot", "201", NEVER_BOOTS]);
        lab.control(&["stop", "202"]);
        let outcome = lab.pvelink(&["ip", "200-202", "--wait=3s", "--format", "json"]).exits(3);
        let seen = [200, 201, 202].map(|vmid| outcome.guest(vmid));
        let seen: Value =
            seen.iter().map(|it| json!([it["ipv4"], it["problem"]["code"]])).collect();
        assert_eq!(seen, json!([[lab.address(200), null], [null, "silent"], [null, "stopped"]]));

        let quiet = lab.pvelink(&["ip", "201", "--wait=1s", "-q"]).exits(3);
        assert_eq!(quiet.stdout, "");
        assert!(quiet.stderr.contains("201"), "{quiet}");
    });
}

#[test]
fn a_wait_does_not_report_an_address_that_a_guest_dropped_while_another_booted() {
    lab(&["--guests", "2"], |lab| {
        lab.control(&["reboot", "201", "--stack=bare"]);
        let mut pvelink = lab.pvelink(&["ip", "--wait", "--format", "map"]).begin();
        lab.await_listener("pve", &mut pvelink);
        assert_keeps_waiting(&mut pvelink);
        lab.sh("200", "ip addr flush dev eth0; ip addr add 198.18.0.8/24 dev eth0");
        lab.sh("201", "ip addr add 198.18.0.9/24 dev eth0");
        assert_eq!(
            pvelink.outcome().exits(0).json(),
            serde_json::json!({"200": "198.18.0.8", "201": "198.18.0.9"})
        );
    });
}

#[test]
fn a_number_after_wait_is_taken_as_a_guest_with_a_warning() {
    lab(&["--guests", "2"], |lab| {
        let run = |line: &str| lab.pvelink(&line.split(' ').collect::<Vec<_>>()).outcome();
        let warning = "warning: 200 was taken for a guest, not for the time to wait\n\
                       fix: write --wait=200 for the time, or put the guest before --wait\n";
        for command in ["ip", "inventory", "ssh-config"] {
            assert_eq!(run(&format!("{command} vm-201 --wait 200")).exits(0).stderr, warning);
        }
        assert_eq!(run("ip 200 --wait").exits(0).stderr, "");
        run("ip vm-201 --wait 120").exits(2).says("write --wait=120");
        run("ssh --wait 120 vm-201").exits(2).says("write --wait=120");
        run("ssh vm-201 --wait 120").exits(2).says("'120' would be run on the guest");
    });
}
