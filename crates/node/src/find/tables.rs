//! What the bridges' forwarding tables say about a guest's NIC.

use pvelink_model::{Code, Problem};
use pvelink_probe::{BridgeFdb, DeviceKind, Link, Network, Switch, Wire};

use crate::sys::{Fdb, Links, Netlink};

/// The forwarding tables, and what it takes to read them.
pub struct Tables<'a> {
    netlink: &'a mut Netlink,
    links: &'a Links,
    fdb: &'a mut Fdb,
}

impl<'a> Tables<'a> {
    pub fn new(netlink: &'a mut Netlink, links: &'a Links, fdb: &'a mut Fdb) -> Self {
        Self { netlink, links, fdb }
    }

    /// What the guest has sent on `wire` lately. Listing a trunk port's entries is slow, so unless
    /// `wants_vlans`, that is done only for a guest that has sent nothing untagged.
    pub fn of(&mut self, wire: &Wire, wants_vlans: bool) -> BridgeFdb {
        let Self { netlink, links, fdb } = self;
        let Some((port, _, vlans)) = links.topology.bridge_port(wire.tap) else {
            return BridgeFdb::default();
        };
        let (native, vlan_port) = (vlans.native(), vlans.is_vlan_aware().then_some(port));
        let must_list = wants_vlans && vlan_port.is_some();
        if !must_list && Fdb::has(netlink, links, port, wire.mac, native) {
            return BridgeFdb::default();
        }
        let on_tap = fdb.on(netlink, links, wire.tap).unwrap_or_default();
        let macs = on_tap.iter().map(|entry| entry.mac);
        let other_mac = macs.clone().min().filter(|_| macs.clone().all(|mac| mac != wire.mac));
        let tagged = vlan_port.and_then(|port| fdb.on(netlink, links, port)).unwrap_or_default();
        let tagged =
            tagged.iter().filter(|it| it.mac == wire.mac && !it.is_static && it.vlan != native);
        BridgeFdb { other_mac, vlans: tagged.filter_map(|entry| entry.vlan).collect() }
    }

    /// The problem of a guest that shows no address, if its VLAN leads nowhere: it has no uplink, or
    /// the guest has sent frames and none has come in from outside.
    pub fn isolation(&mut self, wire: &Wire, network: &Network) -> Option<Problem> {
        let on_uplink =
            network.ports.iter().filter(|port| !port.is_tap).find_map(|it| it.tags.outer());
        let vlan = wire.segment.vlan.or(on_uplink.map(|tag| tag.vlan))?;
        let (id, bridge) = (wire.id, &wire.segment.bridge);
        let (cause, carrier) = if !network.has_uplink {
            ("no uplink of the node carries", "the bridge")
        } else if self.is_unanswered(wire)? {
            ("nothing from outside the node has been heard on", "the switch port")
        } else {
            return None;
        };
        let message = format!(
            "{id} shows no address, and {cause} VLAN {vlan} of {bridge}; check the VLAN tag of {id}, and that {carrier} carries that VLAN"
        );
        // Older clients know no better code. See `NicReport::isolated`.
        Some(Problem::new(Code::Silent, message))
    }

    /// `None` if the tables cannot be read.
    fn is_unanswered(&mut self, wire: &Wire) -> Option<bool> {
        let Self { netlink, links, fdb } = self;
        let (own, switch, vlans) = links.topology.bridge_port(wire.tap)?;
        let vlan = vlans.native();
        let mut senders = |port: Link| {
            let entries = fdb.on(netlink, links, port)?.iter();
            Some(
                entries
                    .filter(|it| it.vlan == vlan && !it.is_static)
                    .map(|it| it.mac)
                    .collect::<Vec<_>>(),
            )
        };
        if !senders(own)?.contains(&wire.mac) {
            return Some(false);
        }
        for port in outside_ports(links, switch) {
            if !senders(port)?.is_empty() {
                return Some(false);
            }
        }
        Some(true)
    }
}

/// The ports of `switch` that lead to no guest.
fn outside_ports(links: &Links, switch: &Switch) -> impl Iterator<Item = Link> {
    let devices = switch.ports.iter().filter_map(|(link, _)| links.topology.device(*link));
    let is_guests = |name: &str| name.starts_with("fwpr") || name.starts_with("fwln");
    devices
        .filter(move |it| {
            it.kind != DeviceKind::Tap && !is_guests(&it.name) && it.name != switch.name
        })
        .map(|device| device.link)
}
