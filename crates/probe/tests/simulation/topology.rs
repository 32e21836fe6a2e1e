//! Which devices share a segment, on nodes wired as Proxmox wires them.

use std::collections::BTreeSet;

use proptest::prelude::*;
use pvelink_probe::{
    Device, DeviceKind, IfIndex, Network, PortVlans, Switch, Tag, Tags, Topology, Untagged,
};

use crate::network::device;

const UPLINK: IfIndex = 1;
const BRIDGE: IfIndex = 2;

fn port(native: Option<u16>, tagged: &[u16]) -> PortVlans {
    PortVlans {
        untagged: native.map_or(Untagged::Drop, |vlan| Untagged::Native(Tag::dot1q(vlan))),
        protocols: &[Tag::DOT1Q],
        tagged: tagged.iter().chain(&native).map(|vlan| *vlan..=*vlan).collect(),
    }
}

fn switch(name: &str, ports: impl IntoIterator<Item = (IfIndex, PortVlans)>) -> Switch {
    Switch { name: name.to_owned(), ports: ports.into_iter().collect() }
}

fn plain(name: &str, links: &[IfIndex]) -> Switch {
    switch(name, links.iter().map(|link| (*link, PortVlans::PLAIN)))
}

fn vlan_device(link: IfIndex, parent: IfIndex, tag: Tag) -> Device {
    device(link, DeviceKind::Vlan { parent, tag })
}

/// Each port, with its outermost VLAN.
fn ports(network: &Network) -> Vec<(IfIndex, Option<u16>)> {
    network.ports.iter().map(|port| (port.link, port.tags.outer().map(|tag| tag.vlan))).collect()
}

fn names(network: &Network) -> Vec<String> {
    network.names.iter().map(ToString::to_string).collect()
}

/// A VLAN-aware bridge with a trunk guest (100), a guest on `tag=20` behind a firewall (101), one on
/// an SDN vnet for VLAN 20 (102), and one on `tag=1` (103). The node is on VLAN 20.
fn vlan_aware_node() -> Topology {
    let mut devices = vec![
        device(UPLINK, DeviceKind::Uplink),
        device(BRIDGE, DeviceKind::Internal),
        vlan_device(3, BRIDGE, Tag::dot1q(20)),
        Device {
            addresses: vec!["198.18.20.2/24".parse().unwrap()],
            ..device(4, DeviceKind::Internal)
        },
        device(5, DeviceKind::Joined(6)),
        device(6, DeviceKind::Joined(5)),
    ];
    devices.extend((100..104).map(|link| device(link, DeviceKind::Tap)));
    let vmbr0 = [
        (UPLINK, port(Some(1), &[20, 30])),
        (BRIDGE, port(Some(1), &[20])),
        (100, port(Some(1), &[20, 30])),
        (6, port(Some(20), &[])),
        (103, port(Some(1), &[])),
    ];
    let switches =
        vec![switch("vmbr0", vmbr0), plain("vnet20", &[4, 3, 102]), plain("fwbr101i0", &[101, 5])];
    Topology::new(devices, switches)
}

#[test]
fn a_tag_a_vnet_and_a_guests_own_vlan_interface_are_one_segment() {
    let topology = vlan_aware_node();
    let network = topology.network(101, Tags::default());
    assert_eq!(ports(&network), [(UPLINK, Some(20)), (100, Some(20)), (101, None), (102, None)]);
    assert_eq!(network.node[0].net.to_string(), "198.18.20.2/24");
    assert!(names(&network).contains(&"vmbr0.20".to_owned()));
    assert!(names(&network).contains(&"vnet20".to_owned()));
    assert_eq!(topology.network(102, Tags::default()), network);
    assert_eq!(topology.network(100, Tags::of_guest(Some(20))), network);
}

#[test]
fn tag_1_and_no_tag_are_one_segment() {
    let network = vlan_aware_node().network(103, Tags::default());
    assert_eq!(ports(&network), [(UPLINK, None), (100, None), (103, None)]);
    assert_eq!(network.node, []);
}

#[test]
fn a_vlan_that_the_port_does_not_carry_ends_at_the_tap() {
    let network = vlan_aware_node().network(101, Tags::of_guest(Some(30)));
    assert_eq!((ports(&network), network.has_uplink), (vec![(101, Some(30))], false));
}

#[test]
fn the_port_behind_a_firewall_bridge_decides_the_guests_vlans() {
    let topology = vlan_aware_node();
    let (link, switch, vlans) = topology.bridge_port(101).unwrap();
    assert_eq!((link, &*switch.name, vlans.native()), (6, "vmbr0", Some(20)));
}

#[test]
fn a_q_in_q_zone_reaches_the_uplink_with_its_service_tag_outermost() {
    let service = Tag { protocol: Tag::DOT1AD, vlan: 100 };
    let devices = vec![
        device(UPLINK, DeviceKind::Uplink),
        vlan_device(3, UPLINK, service),
        vlan_device(4, 3, Tag::dot1q(20)),
        device(100, DeviceKind::Tap),
    ];
    let topology = Topology::new(devices, vec![plain("vnet20", &[4, 100])]);
    let uplink = topology.network(100, Tags::default()).ports[0];
    assert_eq!((uplink.link, uplink.tags.outer()), (UPLINK, Some(service)));
    assert_eq!(ports(&topology.network(UPLINK, uplink.tags))[1], (100, None));
}

#[test]
fn a_tunnel_is_entered_by_the_bridges_own_device() {
    let devices = vec![
        device(BRIDGE, DeviceKind::Internal),
        device(9, DeviceKind::Tunnel { through: BRIDGE }),
        device(100, DeviceKind::Tap),
    ];
    let vmbr0 = [(BRIDGE, port(None, &[20])), (9, port(None, &[20])), (100, port(Some(20), &[]))];
    let network =
        Topology::new(devices, vec![switch("vmbr0", vmbr0)]).network(100, Tags::default());
    assert_eq!(
        (ports(&network), network.has_uplink),
        (vec![(BRIDGE, Some(20)), (100, None)], true)
    );
}

fn any_port() -> impl Strategy<Value = PortVlans> {
    let aware = (proptest::option::of(1..4_u16), proptest::collection::vec(1..4_u16, 0..3));
    prop_oneof![Just(PortVlans::PLAIN), aware.prop_map(|(native, tagged)| port(native, &tagged))]
}

fn any_kind() -> impl Strategy<Value = DeviceKind> {
    prop_oneof![
        Just(DeviceKind::Tap),
        Just(DeviceKind::Uplink),
        (0..12_u32).prop_map(DeviceKind::Joined),
        (0..12_u32, 1..4_u16)
            .prop_map(|(parent, vlan)| DeviceKind::Vlan { parent, tag: Tag::dot1q(vlan) }),
    ]
}

proptest! {
    #![proptest_config(crate::hazards::config(300))]

    #[test]
    fn any_wiring_even_with_loops_gives_a_segment_with_each_port_once(
        kinds in proptest::collection::vec(any_kind(), 12),
        switches in proptest::collection::vec(proptest::collection::vec((0..12_u32, any_port()), 0..5), 0..4),
    ) {
        let mut devices: Vec<Device> = (0..).zip(kinds).map(|(link, kind)| device(link, kind)).collect();
        devices[0].kind = DeviceKind::Tap;
        let switches = switches.into_iter().map(|ports| switch("vmbr0", ports)).collect();
        let network = Topology::new(devices, switches).network(0, Tags::default());
        let distinct: BTreeSet<_> = network.ports.iter().map(|port| (port.link, port.tags)).collect();
        prop_assert_eq!(distinct.len(), network.ports.len());
        prop_assert!(distinct.contains(&(0, Tags::default())));
    }

    #[test]
    fn two_guests_on_one_bridge_meet_exactly_if_their_vlans_are_the_same(a in 1..5_u16, b in 1..5_u16) {
        let devices = vec![device(100, DeviceKind::Tap), device(101, DeviceKind::Tap)];
        let vmbr0 = switch("vmbr0", [(100, port(Some(a), &[])), (101, port(Some(b), &[]))]);
        let network = Topology::new(devices, vec![vmbr0]).network(100, Tags::default());
        prop_assert_eq!(network.ports.len() == 2, a == b);
    }
}
