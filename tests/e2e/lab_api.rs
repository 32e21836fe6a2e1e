//! Tests that the stand-in API is connected to the lab's nodes and guests. Its own tests are in
//! `lab/api`.

use std::env::var;
use std::process::Command;

use pvelink_tests::{Run, lab, wait_until};
use serde_json::json;

const PVE2: &str = "https://198.18.0.3:8006/api2/json";

/// Makes a request with the administrator's token, which is passed on stdin to keep it off the
/// command line.
fn curl(url: &str, arguments: &[&str]) -> pvelink_tests::RunOutcome {
    let [ca, id, secret] =
        ["PVELINK_CA", "PM_API_TOKEN_ID", "PM_API_TOKEN_SECRET"].map(|it| var(it).unwrap());
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--header", "@-", "--cacert", &ca, url])
        .args(arguments);
    curl.begin_with(&format!("Authorization: PVEAPIToken={id}={secret}")).outcome()
}

fn url(path: &str) -> String {
    var("PM_API_URL").unwrap() + path
}

#[test]
fn a_vm_started_through_the_api_is_a_guest_whose_agent_sees_it() {
    lab(&["--guests", "1"], |lab| {
        curl(&url("/nodes/pve/qemu/200/status/stop"), &["-X", "POST"]).exits(0);
        wait_until("the guest has stopped", || lab.real_addresses() == json!({}));
        curl(&url("/nodes/pve/qemu/200/status/start"), &["-X", "POST"]).exits(0);
        let address = lab.address(200);

        lab.control(&["api", "agent", "200", "alive"]);
        lab.sh("200", "ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0");
        let reply = curl(&url("/nodes/pve/qemu/200/agent/network-get-interfaces"), &[]).json();
        let interfaces = reply["data"]["result"].as_array().unwrap().iter();
        let seen: Vec<_> =
            interfaces.map(|it| json!([it["name"], it["ip-addresses"][0]["ip-address"]])).collect();
        assert_eq!(
            json!(seen),
            json!([["lo", "127.0.0.1"], ["eth0", address], ["docker0", "172.17.0.1"]])
        );
    });
}

#[test]
fn a_node_that_is_down_does_not_serve_the_api() {
    lab(&["--nodes", "2", "--pve", "8"], |lab| {
        lab.control(&["api", "hurry"]);
        assert_eq!(curl(&format!("{PVE2}/version"), &[]).json()["data"]["release"], "8.4");
        for (reach, listed) in [("hung", "online"), ("down", "offline")] {
            lab.control(&["node", "pve2", reach]);
            curl(&format!("{PVE2}/version"), &["--connect-timeout", "1"]).exits(28);
            assert_eq!(
                curl(&url("/nodes/pve2/qemu"), &["--write-out", "%{http_code}"]).stdout,
                "595"
            );
            assert_eq!(curl(&url("/nodes"), &[]).json()["data"][1]["status"], listed);
        }
    });
}

#[test]
fn the_tools_on_a_node_share_the_apis_state_and_faults() {
    lab(&[], |lab| {
        let ssh = |line: &str| {
            Command::new("ssh").args(["-F", "/run/lab/ssh_config", "pve", line]).outcome()
        };
        lab.control(&["api", "fault", "lose-reply", "--via", "cli"]);
        ssh("pveum user add ann@pve --comment 'two words'").exits(255);
        assert_eq!(curl(&url("/access/users/ann@pve"), &[]).json()["data"]["comment"], "two words");
        let version = ssh("pvesh get /version --output-format json").exits(0).json();
        assert_eq!(version["release"], "9.2");
        assert_eq!(ssh("grep ann /etc/pve/user.cfg").stdout, "user:ann@pve:1:0::::two words::\n");
    });
}
