//! Tests a segment with so many guests that pvelink sweeps each guest first, and does not probe for
//! its gateway.

use pvelink_tests::{Run, lab};
use serde_json::json;

#[test]
fn many_guests_get_the_same_checks_without_a_probe_for_their_gateway() {
    lab(&["--guests", "130"], |lab| {
        // 201 also has 200's address. 202 has a default route whose source is in another subnet.
        // 203 has a virtual IP. 204 has no address in the node's subnet.
        lab.sh("201", &format!("ip addr add {}/32 dev eth0", lab.address(200)));
        let route = "ip route replace default via 198.18.0.1 dev eth0 onlink src";
        lab.sh("202", &format!("ip addr add 198.19.7.2/24 dev eth0; {route} 198.19.7.2"));
        lab.sh("203", "ip addr add 198.18.0.253/32 dev eth0");
        lab.sh(
            "204",
            &format!(
                "ip addr flush dev eth0; ip addr add 198.19.7.4/24 dev eth0; {route} 198.19.7.4"
            ),
        );
        // Otherwise the router would soon refresh its ARP entry for 205, and so appear in 205's ARP
        // table.
        lab.sh("lan", "ip neigh flush all");
        lab.sh("205", "ip neigh flush all");

        let outcome = lab.pvelink(&["ip", "--format", "json"]).succeeds();
        let code = |vmid| outcome.guest(vmid)["problem"]["code"].take();
        assert_eq!([code(200), code(202)], ["conflict", "ambiguous"]);
        let mut expected = json!({"204": "198.19.7.4"});
        for vmid in [201, 203].into_iter().chain(205..330) {
            assert_eq!(outcome.guest(vmid)["nics"][0]["addresses"][0]["primary"], "preferred");
            expected[vmid.to_string()] = json!(lab.address(vmid));
        }
        // Clear the node's cache. If it knew of a second subnet it would have to sweep both, which
        // is not worthwhile for 130 guests.
        lab.sh("pve", "rm /var/lib/pvelink/seen.json");
        assert_eq!(lab.pvelink(&["ip", "--format", "map"]).succeeds().json(), expected);
        assert_eq!(lab.sh("205", "ip neigh show 198.18.0.1"), "");
    });
}
