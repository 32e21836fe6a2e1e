//! Tests that an address is never reported if another machine also holds it, even one that is hard
//! to detect.

use pvelink_tests::terraform::{hcl, with_tool};
use pvelink_tests::{Lab, Run, lab};
use serde_json::{Value, json};

fn problem(lab: &Lab, arguments: &[&str]) -> Value {
    let outcome = lab.pvelink(&["ip", "200", "--format", "json"]).args(arguments).exits(3);
    outcome.guest(200)["problem"]["code"].take()
}

#[test]
fn a_conflict_is_found_with_a_guest_whose_config_is_broken() {
    lab(&["--guests", "2"], |lab| {
        lab.sh("201", &format!("ip addr add {}/32 dev eth0", lab.address(200)));
        lab.sh("pve", "echo rubbish >>/etc/pve/qemu-server/201.conf");
        assert_eq!(problem(lab, &[]), "conflict");
    });
}

#[test]
fn a_conflict_is_found_with_a_guest_that_names_the_same_vlan_differently() {
    lab(&[], |lab| {
        for (vmid, place) in [("200", "vmbr0,tag=30"), ("201", "vmbr0v30")] {
            let nic =
                format!("net0: virtio=BC:24:11:00:0{}:{},bridge={place}", &vmid[..1], &vmid[1..]);
            lab.define_vm(
                "pve",
                vmid.parse().unwrap(),
                &format!("ipconfig0: ip=198.19.30.50/24\n{nic}\n"),
            );
            lab.control(&["start", vmid]);
        }
        assert_eq!(problem(lab, &[]), "conflict");
    });
}

#[test]
fn a_conflict_is_found_throughout_a_wait_despite_an_arp_storm() {
    lab(&["--guests", "1"], |lab| {
        lab.sh("lan", &format!("ip addr add {}/32 dev vmbr0", lab.address(200)));
        let frame = ["vmbr0", "02:00:00:00:00:77", "198.18.0.7", "ff:ff:ff:ff:ff:ff", "198.18.0.8"];
        let _storm = lab.on("lan", &["pvelink-lab", "arp", "--every=0"]).args(frame).begin();
        assert_eq!(problem(lab, &["--wait=3s"]), "conflict");
    });
}

#[test]
fn an_ipv6_conflict_is_found_with_a_guest_that_was_not_selected() {
    lab(&["--guests", "2"], |lab| {
        for vmid in ["200", "201"] {
            lab.sh(vmid, "echo 0 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6; ip addr add fd00::70/64 dev eth0 nodad");
        }
        assert_eq!(problem(lab, &["-6", "--known=200=fd00::70"]), "conflict");
    });
}

#[test]
fn an_unverified_address_that_another_guest_holds_is_refused() {
    lab(&["--guests", "2"], |lab| {
        lab.control(&["stop", "200"]);
        let line = format!("ipconfig0: ip={}/24", lab.address(201));
        lab.sh("pve", &format!("echo '{line}' >>/etc/pve/qemu-server/200.conf"));
        assert_eq!(problem(lab, &["201", "--unverified"]), "conflict");
    });
}

#[test]
fn the_conflict_check_can_be_turned_off_on_the_command_line_and_in_the_provider() {
    with_tool("tofu", &["--guests", "2"], |lab, project| {
        let ip = lab.address(200);
        lab.sh("201", &format!("ip addr flush dev eth0; ip addr add {ip}/24 dev eth0"));
        let (both, map) = (json!({"200": ip, "201": ip}), ["ip", "--format", "map"]);
        assert_eq!(lab.pvelink(&map).succeeds().json(), json!({}));
        assert_eq!(lab.pvelink(&map).arg("--no-conflict-check").succeeds().json(), both);
        assert_eq!(lab.pvelink(&map).env("PVELINK_NO_CONFLICT_CHECK", "1").succeeds().json(), both);
        lab.pvelink(&["ssh-config", "--no-conflict-check"])
            .succeeds()
            .says("--no-conflict-check %n %p");

        project.write(&hcl(
            r#"provider "proxmox" { skip_conflict_check = true }; data "proxmox_addresses" "all" {}
            output "all" { value = data.proxmox_addresses.all.addresses }"#,
        ));
        project.command(&["apply", "-auto-approve"]).succeeds();
        assert_eq!(project.output("all"), both);
    });
}
