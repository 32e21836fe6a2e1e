//! Tests `pvelink ip -6` against addresses that the real kernel and dhcpcd assign.

use pvelink_tests::{Lab, Run, Running, lab, wait_until};
use serde_json::Value;

const SLAAC: &str = "2001:db8:18::,ra-only";
const DHCPV6: &str = "2001:db8:18::1000,2001:db8:18::ffff,64";

/// The address that SLAAC derives from guest 200's MAC.
const EUI_64: &str = "2001:db8:18:0:be24:11ff:fe00:c8";

const STABLE_PRIVACY: &str = "stable_secret=2001:db8:1:2:3:4:5:6";
const TEMPORARY: &str = "use_tempaddr=2";

/// Makes the router of `vmbr0` advertise itself, with `range` as dnsmasq's `dhcp-range`.
fn advertise(lab: &Lab, range: &str) -> Running {
    lab.sh(
        "lan",
        "cd /proc/sys/net/ipv6/conf
        echo 1 >all/forwarding; echo 0 >vmbr0/accept_dad; echo 0 >vmbr0/disable_ipv6
        ip addr add 2001:db8:18::1/64 dev vmbr0",
    );
    let dnsmasq = ["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro"];
    lab.on("lan", &dnsmasq).args(["--enable-ra", &format!("--dhcp-range={range}")]).begin()
}

fn enable_ipv6(lab: &Lab, settings: &[&str]) {
    let settings = ["use_tempaddr=0", "addr_gen_mode=0"].iter().chain(settings);
    let settings = settings.chain(&["disable_ipv6=0"]).map(|it| format!("net.ipv6.conf.eth0.{it}"));
    lab.on("200", &["busybox", "sysctl", "-w"]).args(settings).succeeds();
}

/// The address that `ip addr show` selects with `filter`, once the guest can use it.
fn wait_for_address(lab: &Lab, filter: &str) -> String {
    let mut shown = String::new();
    wait_until(&format!("the guest has a `{filter}` address"), || {
        shown = lab.sh("200", &format!("ip -o -6 addr show dev eth0 -tentative {filter}"));
        !shown.is_empty()
    });
    shown.split_whitespace().nth(3).unwrap().split('/').next().unwrap().into()
}

fn found_ipv6(lab: &Lab) -> Value {
    lab.pvelink(&["ip", "200", "-6", "--format", "json"]).succeeds().guest(200)["ipv6"].take()
}

#[test]
fn an_eui_64_address_is_found() {
    lab(&["--guests", "1"], |lab| {
        let _router = advertise(lab, SLAAC);
        enable_ipv6(lab, &[]);
        assert_eq!(wait_for_address(lab, "scope global"), EUI_64);
        assert_eq!(found_ipv6(lab), EUI_64);
    });
}

#[test]
fn a_stable_privacy_address_is_found() {
    lab(&["--guests", "1"], |lab| {
        let _router = advertise(lab, SLAAC);
        enable_ipv6(lab, &[STABLE_PRIVACY]);
        let stable = wait_for_address(lab, "scope global");
        assert_ne!(stable, EUI_64);
        assert_eq!(found_ipv6(lab), stable);
    });
}

#[test]
fn a_dhcpv6_address_is_found() {
    lab(&["--guests", "1"], |lab| {
        let _router = advertise(lab, DHCPV6);
        enable_ipv6(lab, &[]);
        let dhcpcd = "mkdir -p /run/dhcpcd /var/lib/dhcpcd
            exec dhcpcd -6 --nobackground --nodelay --nodev -f /dev/null -c /bin/true eth0";
        let _client = lab.on("200", &["sh", "-ec", dhcpcd]).begin();
        let leased = wait_for_address(lab, "to 2001:db8:18::/112");
        assert_eq!(found_ipv6(lab), leased);
    });
}

#[test]
fn a_link_local_address_is_not_reported() {
    lab(&["--guests", "1"], |lab| {
        enable_ipv6(lab, &[]);
        assert_eq!(wait_for_address(lab, "scope link"), "fe80::be24:11ff:fe00:c8");
        let guest = lab.pvelink(&["ip", "200", "-6", "--format", "json"]).exits(3).guest(200);
        assert_eq!(guest["ipv6"], Value::Null);
        assert!(guest["problem"].is_object(), "{guest}");
    });
}

#[test]
fn an_eui_64_address_outranks_a_temporary_one() {
    lab(&["--guests", "1"], |lab| {
        let _router = advertise(lab, SLAAC);
        enable_ipv6(lab, &[TEMPORARY]);
        assert_ne!(
            wait_for_address(lab, "temporary"),
            wait_for_address(lab, "scope global -temporary")
        );
        assert_eq!(found_ipv6(lab), EUI_64);
    });
}

/// The guest sends only from its temporary address. It reveals the stable one once, during
/// duplicate address detection, so pvelink learns it during a wait and then caches it.
#[test]
fn a_stable_privacy_address_seen_at_boot_outranks_a_temporary_one() {
    lab(&["--guests", "1"], |lab| {
        let _router = advertise(lab, SLAAC);
        let mut pvelink = lab.pvelink(&["ip", "200", "-6", "--wait", "--format", "json"]).begin();
        lab.await_listener("pve", &mut pvelink);
        enable_ipv6(lab, &[STABLE_PRIVACY, TEMPORARY]);
        let stable = wait_for_address(lab, "scope global -temporary");
        assert_ne!(wait_for_address(lab, "temporary"), stable);
        assert_eq!(pvelink.outcome().exits(0).guest(200)["ipv6"], stable);
        assert_eq!(found_ipv6(lab), stable);
    });
}
