//! Tests an idle guest that does not forward, and is alone on a VLAN where the node has no address.

use pvelink_tests::{Lab, Run, lab};
use serde_json::Value;

const CONFIG: &str = "net0: virtio=BC:24:11:00:01:2C,bridge=vmbr0,tag=20\nostype: l26\n";

/// Gives the guest one address and no route. The address does not appear in the guest's config.
fn set_address(lab: &Lab, address: &str) {
    lab.sh("300", &format!("ip addr flush dev eth0; ip addr add {address}/24 dev eth0"));
}

#[test]
fn a_lone_guest_is_found_again_from_its_last_known_address() {
    lab(&[], |lab| {
        lab.define_vm("pve", 300, CONFIG);
        lab.control(&["start", "300", "--stack=bare"]);
        set_address(lab, "198.19.20.77");
        let ask = || lab.pvelink(&["ip", "300", "--format", "json"]);

        let unknown = ask().exits(3).guest(300);
        let advice = unknown["problem"]["message"].as_str().unwrap();
        assert!(advice.contains("--subnet vmbr0.20="), "{advice}");

        let with_subnet = ask().arg("--subnet=vmbr0.20=198.19.20.0/24").succeeds();
        assert_eq!(with_subnet.guest(300)["ipv4"], "198.19.20.77");
        assert_eq!(ask().succeeds().guest(300)["ipv4"], "198.19.20.77");

        // The cached address is only a hint for where to search.
        set_address(lab, "198.19.20.140");
        assert_eq!(ask().succeeds().guest(300)["ipv4"], "198.19.20.140");
        lab.sh("300", "ip addr flush dev eth0");
        assert_eq!(ask().exits(3).guest(300)["ipv4"], Value::Null);
    });
}
