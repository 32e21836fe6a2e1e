//! Tests that `--wait` follows one guest, and not another guest that takes over its vmid.

use std::fs;

use pvelink_tests::{Lab, Run, lab, wait_until};
use serde_json::json;

use super::{PRINT_USER_AT_HOST, SshUser, home, include_config, set_config_lines, ssh};
use crate::stand_in::requests;
use crate::waiting::assert_keeps_waiting;

const REPLACED: &str = "replaced: another guest (vm-200) has taken its vmid";

/// Replaces guest 200 with a different guest that has the same vmid, name, MAC and therefore
/// address.
fn rebuild(lab: &Lab) {
    lab.control(&["stop", "200"]);
    set_config_lines(lab, "pve", 200, "smbios1: uuid=11111111-0000-4000-8000-000000000000");
    lab.control(&["start", "200"]);
}

#[test]
fn no_command_uses_the_guest_that_takes_over_a_vmid_during_a_wait() {
    lab(&["--guests", "1"], |lab| {
        let user = SshUser::new(lab);
        lab.control(&["stop", "200"]);
        include_config(&mut lab.pvelink(&["ssh-config", "--wait"]), "");
        let [ip, inventory, command, proxy] = [
            lab.pvelink(&["ip", "vm-200", "--wait", "-q"]),
            lab.pvelink(&["inventory", "--wait", "--host", "vm-200"]),
            lab.pvelink(&["ssh", "vm-200", "--wait", "--", PRINT_USER_AT_HOST]),
            ssh(&["vm-200", PRINT_USER_AT_HOST]),
        ]
        .map(|mut command| command.begin());
        wait_until("all four listen", || lab.sh("pve", "cat /proc/net/packet").lines().count() > 4);
        rebuild(lab);
        user.start_sshd(200, "");
        for (running, status) in [(ip, 3), (command, 3), (proxy, 255)] {
            assert_eq!(running.outcome().exits(status).says(REPLACED).stdout, "");
        }
        let host = inventory.outcome().exits(0).json();
        assert_eq!(
            [&host["ansible_host"], &host["pvelink_problem"]],
            [&json!(null), &json!("replaced")]
        );
        assert!(!host["pvelink_identity"].as_str().unwrap().contains("11111111"), "{host}");
    });
}

#[test]
fn with_only_a_token_a_wait_follows_a_guest_that_moves_and_not_one_that_takes_its_vmid() {
    lab(&["--guests", "3", "--nodes", "2"], |lab| {
        for vmid in ["200", "202"] {
            lab.control(&["api", "agent", vmid, "alive"]);
            lab.control(&["stop", vmid]);
        }
        let mut pvelink = lab.pvelink(&["ip", "200", "202", "--wait", "--format", "map"]);
        for variable in ["PVELINK_SSH", "PVELINK_SSH_KEY", "PVELINK_SSH_HOST_KEY"] {
            pvelink.env_remove(variable);
        }
        let pvelink = pvelink.begin();
        let reads =
            || requests().iter().filter(|it| it["path"] == "/nodes/pve/qemu/200/config").count();
        wait_until("it has read the config", || reads() > 1);
        rebuild(lab);
        lab.control(&["migrate", "202", "pve2"]);
        set_config_lines(lab, "pve2", 202, "name: renamed");
        lab.control(&["start", "202"]);
        let found = pvelink.outcome().exits(3);
        assert_eq!(found.says(REPLACED).json(), json!({"202": lab.address(202)}));
    });
}

#[test]
fn a_wait_for_the_port_behind_a_jump_host_does_not_end_at_another_guest() {
    lab(&["--guests", "2"], |lab| {
        let user = SshUser::new(lab);
        let jump = user.start_jump_host(201, 22);
        let waiting = lab
            .pvelink(&["ssh", "vm-200", "-J", &jump, "--wait", "--", PRINT_USER_AT_HOST])
            .begin();
        let log = || fs::read_to_string(home("sshd-201/log")).unwrap();
        wait_until("the jump host is refused", || log().contains("connect_to"));
        rebuild(lab);
        user.start_sshd(200, "");
        assert_eq!(waiting.outcome().exits(3).says(REPLACED).stdout, "");
    });
}

#[test]
fn a_connection_attempt_that_hangs_until_the_guest_is_replaced_does_not_succeed() {
    lab(&["--guests", "2"], |lab| {
        let user = SshUser::new(lab);
        let jump = user.start_jump_host(201, 22);
        let chain = "chain output { type filter hook output priority 0; tcp dport 22 drop; }";
        lab.sh("201", &format!("nft 'table ip hang {{ {chain}; }}'"));
        include_config(&mut lab.pvelink(&["ssh-config", "vm-200", "-J", &jump, "--wait"]), "");
        let command = lab
            .pvelink(&["ssh", "vm-200", "-J", &jump, "--wait", "--", PRINT_USER_AT_HOST])
            .begin();
        let proxy = ssh(&["vm-200", PRINT_USER_AT_HOST]).begin();
        // Port 22, in the state SYN-SENT.
        let tries = || lab.sh("201", "cat /proc/net/tcp").matches(":0016 02 ").count();
        wait_until("both tries hang", || tries() == 2);
        rebuild(lab);
        user.start_sshd(200, "");
        lab.sh("201", "nft delete table ip hang");
        for (running, status) in [(command, 3), (proxy, 255)] {
            assert_eq!(running.outcome().exits(status).says(REPLACED).stdout, "");
        }
    });
}

#[test]
fn a_lease_seen_in_a_strict_wait_still_counts_after_a_port_check_from_the_jump_host() {
    lab(&["--guests", "2"], |lab| {
        let user = SshUser::new(lab);
        let jump = user.start_jump_host(201, 22);
        lab.control(&["stop", "200"]);
        let login =
            ["ssh", "vm-200", "-J", &jump, "--wait=30s", "--strict", "--", PRINT_USER_AT_HOST];
        let mut waiting = lab.pvelink(&login).begin();
        lab.await_listener("pve", &mut waiting);
        lab.control(&["start", "200", "--boot-delay=1000"]);
        user.start_sshd(200, "");
        assert_eq!(waiting.outcome().exits(0).stdout, "root@vm-200\n");
    });
}

#[test]
fn a_guest_that_is_renamed_during_a_wait_has_one_host_name_in_every_format() {
    lab(&["--guests", "2"], |lab| {
        lab.control(&["stop", "200"]);
        let hosts = lab.pvelink(&["ip", "200", "--wait", "--format", "hosts"]).begin();
        let inventory = lab.pvelink(&["inventory", "200", "--wait", "--list"]).begin();
        wait_until("both listen", || lab.sh("pve", "cat /proc/net/packet").lines().count() > 2);
        set_config_lines(lab, "pve", 200, "name: vm-201");
        lab.control(&["start", "200"]);
        assert_eq!(hosts.outcome().exits(0).stdout, lab.address(200) + "\tvm-201-200\n");
        let inventory = inventory.outcome().exits(0).json();
        assert_eq!(inventory["proxmox_all_qemu"]["hosts"], json!(["vm-201-200"]));
    });
}

#[test]
fn the_other_guests_addresses_are_confirmed_when_one_has_been_replaced() {
    lab(&["--guests", "3"], |lab| {
        lab.control(&["stop", "200"]);
        lab.control(&["reboot", "202", "--stack=bare"]);
        let mut pvelink = lab.pvelink(&["ip", "--wait", "--format", "map"]).begin();
        lab.await_listener("pve", &mut pvelink);
        rebuild(lab);
        assert_keeps_waiting(&mut pvelink);
        lab.sh("201", "ip addr flush dev eth0; ip addr add 198.18.0.8/24 dev eth0");
        lab.sh("202", "ip addr add 198.18.0.9/24 dev eth0");
        let found = pvelink.outcome().exits(3);
        assert_eq!(found.says(REPLACED).json(), json!({"201": "198.18.0.8", "202": "198.18.0.9"}));
    });
}
