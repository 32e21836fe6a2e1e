//! Tests that probing does not disturb the guests or the network, and that a flooding guest does
//! not hide the others.

use std::thread::sleep;
use std::time::Duration;

use pvelink_tests::{Lab, Run, Running, lab, wait_until};

const MAC: &str = "bc:24:11:00:00:c8";
const NODE_MAC: &str = "02:00:00:00:00:02";
const CLIENT_LOG: &str = "/run/lab/log/client.log";
const BROADCAST: &str = "ff:ff:ff:ff:ff:ff";

/// Runs dhcpcd, which detects address conflicts by default.
const DHCPCD: &str = "mkdir -p /run/dhcpcd /var/lib/dhcpcd
    exec dhcpcd -4 --nobackground --nodelay --nodev --noipv4ll -f /dev/null -c /bin/true eth0";

/// Runs systemd-networkd. With `/sys` read-only, it does not wait for udev.
const NETWORKD: &str = r"mount -o remount,bind,ro /sys
    mkdir -p /run/systemd/network /run/systemd/netif
    printf '%s\n' [Match] Name=eth0 [Network] DHCP=ipv4 LinkLocalAddressing=no IPv6AcceptRA=no \
        [DHCPv4] ClientIdentifier=mac SendDecline=yes >/run/systemd/network/00-lab.network
    SYSTEMD_LOG_TARGET=console exec /lib/systemd/systemd-networkd";

/// Restarts guest 200 without an address, and returns the one that it will be offered.
fn reboot_without_dhcp_client(lab: &Lab) -> String {
    let address = lab.address(200);
    lab.control(&["reboot", "200", "--stack=bare"]);
    address
}

fn dhcp_log_count(message: &str) -> usize {
    std::fs::read_to_string("/run/lab/log/dnsmasq.log").unwrap().matches(message).count()
}

/// The client's log is checked too: networkd drops its lease before it declines, so it cannot send
/// the DHCPDECLINE.
fn saw_a_conflict() -> bool {
    let log = std::fs::read_to_string(CLIENT_LOG).unwrap();
    dhcp_log_count("DHCPDECLINE") > 0 || log.contains("address conflict")
}

fn has_address(lab: &Lab, address: &str) -> bool {
    lab.sh("200", "ip -4 addr show eth0").contains(&format!(" {address}/"))
}

fn start_client(lab: &Lab, client: &str) -> Running {
    let before = dhcp_log_count("DHCPACK");
    let mut client = lab.on("200", &["sh", "-ec", &format!("{client} 2>{CLIENT_LOG}")]).begin();
    wait_until("the client gets a lease", || {
        client.has_ended() || dhcp_log_count("DHCPACK") > before
    });
    assert!(!client.has_ended(), "the client ended: {:?}", std::fs::read_to_string(CLIENT_LOG));
    client
}

fn keeps_its_lease_during_a_wait(client: &str) {
    lab(&["--guests", "1"], |lab| {
        let address = reboot_without_dhcp_client(lab);
        let mut pvelink = lab.pvelink(&["ip", "200", "--wait", "--format", "json"]).begin();
        lab.await_listener("pve", &mut pvelink);
        let _client = start_client(lab, client);

        let guest = pvelink.outcome().exits(0).guest(200);
        assert_eq!(guest["ipv4"], address);
        assert_eq!(guest["nics"][0]["addresses"][0]["primary"], "dhcp");
        // The client now defends its address, and would give it up at a second conflict.
        for _ in 0..3 {
            assert_eq!(lab.pvelink(&["ip", "200", "-q"]).succeeds().stdout.trim(), address);
        }
        assert!(has_address(lab, &address));
        assert!(!saw_a_conflict());
    });
}

/// The control experiment: shows that an ordinary probe does make this client lose its lease.
fn loses_its_lease_to_a_plain_probe(client: &str) {
    lab(&["--guests", "1"], |lab| {
        let address = reboot_without_dhcp_client(lab);
        let probe =
            ["pvelink-lab", "arp", "--every=50", "tap200i0", NODE_MAC, "0.0.0.0", BROADCAST];
        let _probes = lab.on("pve", &probe).arg(&address).begin();
        let _client = start_client(lab, client);
        wait_until("the client decides", || saw_a_conflict() || has_address(lab, &address));
        assert!(!has_address(lab, &address));
    });
}

#[test]
fn dhcpcd_keeps_its_lease_during_a_wait() {
    keeps_its_lease_during_a_wait(DHCPCD);
}

#[test]
fn dhcpcd_loses_its_lease_to_a_plain_rfc_5227_probe() {
    loses_its_lease_to_a_plain_probe(DHCPCD);
}

#[test]
fn networkd_keeps_its_lease_during_a_wait() {
    keeps_its_lease_during_a_wait(NETWORKD);
}

#[test]
fn networkd_loses_its_lease_to_a_plain_rfc_5227_probe() {
    loses_its_lease_to_a_plain_probe(NETWORKD);
}

/// Counts every frame that leaves the node's uplink, which is the most that another machine can
/// see.
fn the_lan_sees_at_most_3_frames_per_guest(options: &[&str]) {
    lab(&[&["--guests", "9"], options].concat(), |lab| {
        for host in (200..209).map(|vmid| vmid.to_string()).chain(["pve".into(), "lan".into()]) {
            lab.sh(&host, "ip neigh flush all");
        }
        let before = lab.counter("pve", "eno1", "tx_packets");
        let found = lab.pvelink_on("pve", &["ip", "--format", "map"]).succeeds().json();
        assert_eq!(found, lab.real_addresses());
        // Linux re-checks a neighbour five seconds after it has used that entry.
        sleep(Duration::from_secs(7));
        let frames = lab.counter("pve", "eno1", "tx_packets") - before;
        println!("the LAN saw {frames} frames");
        assert!(frames <= 3 * 9);
    });
}

#[test]
fn a_sweep_shows_the_lan_at_most_3_frames_per_guest() {
    the_lan_sees_at_most_3_frames_per_guest(&[]);
}

#[test]
fn asking_forwarding_guests_shows_the_lan_at_most_3_frames_per_guest() {
    the_lan_sees_at_most_3_frames_per_guest(&["--forwarding"]);
}

fn a_flood_hides_no_other_guest(to: &str) {
    lab(&["--guests", "9"], |lab| {
        let truth = lab.real_addresses();
        let flood = ["pvelink-lab", "arp", "--every=0", "--reply", "eth0", MAC];
        let _flood = lab.on("200", &flood).args([&lab.address(200), to, "198.18.0.2"]).begin();
        wait_until("the flood is under way", || {
            lab.counter("pve", "tap200i0", "rx_packets") > 5000
        });

        let mut found = lab.pvelink(&["ip", "--format", "map"]).succeeds().json();
        // The flooding guest may be missing from the result, but must not have a wrong address.
        found.as_object_mut().unwrap().entry("200").or_insert(truth["200"].clone());
        assert_eq!(found, truth);
    });
}

#[test]
fn a_unicast_flood_hides_no_other_guest() {
    a_flood_hides_no_other_guest(NODE_MAC);
}

#[test]
fn a_broadcast_flood_hides_no_other_guest() {
    a_flood_hides_no_other_guest(BROADCAST);
}

#[test]
fn a_guest_with_an_unexpected_mac_keeps_its_lease_during_its_conflict_check() {
    lab(&["--guests", "1"], |lab| {
        let address = reboot_without_dhcp_client(lab);
        lab.sh(
            "pve",
            "sed -i --follow-symlinks s/00:00:C8/00:99:99/ /etc/pve/qemu-server/200.conf",
        );
        let _client = start_client(lab, NETWORKD);
        wait_until("the client decides", || {
            let guest = lab.pvelink(&["ip", "200", "--format", "json"]).exits(3).guest(200);
            assert_eq!(guest["problem"]["code"], "mac-mismatch");
            saw_a_conflict() || has_address(lab, &address)
        });
        assert!(!saw_a_conflict());
    });
}
