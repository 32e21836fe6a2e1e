//! Tests that one node answers for the guests of the whole cluster. Guests 200, 201 and 202 are on
//! `pve`, `pve2` and `pve3`.

use crate::terminal::TestTerminal;
use pvelink_tests::{Lab, Run, RunOutcome, lab};
use serde_json::{Value, json};

use crate::waiting::{NEVER_BOOTS, assert_keeps_waiting};

const THREE: [&str; 4] = ["--nodes", "3", "--guests", "3"];
const MAP: [&str; 3] = ["ip", "--format", "map"];
const JSON: [&str; 3] = ["ip", "--format", "json"];

/// The addresses from which `node` has accepted a login.
fn logins(node: &str) -> Vec<String> {
    let log = std::fs::read_to_string(format!("/run/lab/log/sshd-{node}.log")).unwrap();
    let accepted = log.lines().filter(|line| line.starts_with("Accepted"));
    accepted.map(|line| line.split(' ').nth(5).unwrap().into()).collect()
}

#[track_caller]
fn assert_only_201_is_lost(lab: &Lab, outcome: &RunOutcome) {
    assert_eq!(outcome.guest(200)["ipv4"], lab.address(200));
    assert_eq!(outcome.guest(202)["ipv4"], lab.address(202));
    let lost = outcome.guest(201);
    assert_eq!(lost["ipv4"], Value::Null);
    assert_eq!(lost["problem"]["code"], "node-unreachable");
    assert!(lost["problem"]["message"].as_str().unwrap().contains("pve2"), "{lost}");
}

#[test]
fn any_node_answers_for_every_guest() {
    lab(&["--nodes", "3", "--guests", "6"], |lab| {
        for node in ["pve", "pve2", "pve3"] {
            let key = std::fs::read_to_string(lab.file(node, "/etc/ssh/ssh_host_ed25519_key.pub"));
            let mut over_ssh = lab.pvelink(&MAP);
            over_ssh.env("PVELINK_SSH", format!("root@{node}"));
            over_ssh.env("PVELINK_SSH_HOST_KEY", key.unwrap());
            assert_eq!(over_ssh.succeeds().json(), lab.real_addresses(), "over SSH to {node}");
            assert_eq!(
                lab.pvelink_on(node, &MAP).succeeds().json(),
                lab.real_addresses(),
                "on {node}"
            );
        }
        assert_eq!(lab.pvelink(&JSON).succeeds().guest(205)["node"], "pve3");
    });
}

#[test]
fn a_node_that_the_workstation_cannot_reach_is_relayed() {
    lab(&THREE, |lab| {
        lab.control(&["node", "pve2", "cut-off"]);
        assert_eq!(lab.pvelink(&MAP).succeeds().json(), lab.real_addresses());
        let mut sources = logins("pve2");
        sources.dedup();
        assert_eq!(sources, ["198.18.0.2"]);
    });
}

#[test]
fn a_node_whose_host_key_is_not_the_clusters_is_refused() {
    lab(&THREE, |lab| {
        let published = |node| lab.file(node, &format!("/etc/pve/nodes/{node}/ssh_known_hosts"));
        let other = std::fs::read_to_string(published("pve3")).unwrap();
        std::fs::write(published("pve2"), other.replace("pve3 ", "pve2 ")).unwrap();

        for outcome in [lab.pvelink(&JSON).succeeds(), lab.pvelink_on("pve", &JSON).succeeds()] {
            assert_only_201_is_lost(lab, &outcome);
            let problem = outcome.guest(201)["problem"].to_string();
            assert!(problem.to_lowercase().contains("host key"), "{problem}");
        }
        assert_eq!(logins("pve2"), [""; 0]);
    });
}

#[test]
fn a_dead_node_affects_only_its_own_guests() {
    lab(&THREE, |lab| {
        for state in ["down", "hung"] {
            lab.control(&["node", "pve2", state]);
            assert_only_201_is_lost(lab, &lab.pvelink(&JSON).succeeds());
        }
        TestTerminal::run("pvelink inventory").shows("asking the guests");
        lab.pvelink(&["ip", "200", "202"]).succeeds();
        lab.control(&["node", "pve2", "up"]);
        assert_eq!(lab.pvelink(&MAP).succeeds().json(), lab.real_addresses());
    });
}

#[test]
fn a_node_that_dies_during_a_wait_affects_only_its_own_guests() {
    lab(&THREE, |lab| {
        lab.control(&["reboot", "201", NEVER_BOOTS]);
        // ssh takes about ten seconds to give up on a silent peer.
        let mut pvelink = lab.pvelink(&JSON).args(["200-202", "--wait=25s"]).begin();
        lab.await_listener("pve2", &mut pvelink);
        lab.control(&["node", "pve2", "hung"]);
        assert_only_201_is_lost(lab, &pvelink.outcome().exits(3));
    });
}

#[test]
fn a_guest_that_migrates_during_a_wait_is_found() {
    lab(&["--nodes", "2", "--guests", "1"], |lab| {
        lab.control(&["reboot", "200", "--stack=bare"]);
        let mut pvelink = lab.pvelink(&JSON).args(["200", "--wait"]).begin();
        lab.await_listener("pve", &mut pvelink);
        lab.control(&["migrate", "200", "pve2"]);
        assert_keeps_waiting(&mut pvelink);
        lab.sh("200", "ip addr add 198.18.0.77/24 dev eth0");

        let guest = pvelink.outcome().exits(0).guest(200);
        assert_eq!([&guest["node"], &guest["ipv4"]], ["pve2", "198.18.0.77"]);
    });
}

#[test]
fn one_address_on_two_nodes_is_a_conflict() {
    lab(&THREE, |lab| {
        let twice = lab.address(200);
        lab.sh("201", &format!("ip addr flush dev eth0; ip addr add {twice}/24 dev eth0"));
        let outcome = lab.pvelink(&JSON).succeeds();
        let seen = [200, 201, 202].map(|vmid| outcome.guest(vmid));
        let seen: Value =
            seen.iter().map(|it| json!([it["ipv4"], it["problem"]["code"]])).collect();
        assert_eq!(seen, json!([[null, "conflict"], [null, "conflict"], [lab.address(202), null]]));

        // Terraform asks about one guest at a time.
        let alone = lab.pvelink(&JSON).arg("200").exits(3).guest(200);
        assert_eq!(alone["problem"]["code"], "conflict");
    });
}

#[test]
fn a_wait_reaches_a_relayed_node_again_after_the_first_connection_drops() {
    lab(&["--nodes", "2", "--guests", "2"], |lab| {
        lab.control(&["stop", "201"]);
        lab.control(&["node", "pve2", "cut-off"]);
        let mut pvelink = lab.pvelink(&JSON).args(["201", "--wait"]).begin();
        lab.await_listener("pve2", &mut pvelink);
        let children =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", pvelink.id())).unwrap();
        let is_ssh = |pid: &&str| {
            std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"ssh\n")
        };
        let logins: Vec<&str> = children.split_whitespace().filter(is_ssh).collect();
        assert!(!logins.is_empty());
        std::process::Command::new("sh").args(["-c", "kill \"$@\"", "sh"]).args(logins).outcome();
        lab.control(&["start", "201"]);
        assert_eq!(pvelink.outcome().exits(0).guest(201)["ipv4"], lab.address(201));
    });
}
