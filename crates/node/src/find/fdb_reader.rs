//! What the bridges' forwarding tables say about a guest's NIC.

use pvelink_model::advice::{Hint, SettingHint};
use pvelink_model::{Mac, Problem, ProblemCode};
use pvelink_probe::{BridgeFdb, DeviceKind, IfIndex, Network, Switch, Wire};

use crate::sys::{Fdb, Links, Netlink};

/// Reads the bridges' forwarding databases (FDB) on demand.
pub struct FdbReader<'a> {
    netlink: &'a mut Netlink,
    links: &'a Links,
    fdb: &'a mut Fdb,
}

impl<'a> FdbReader<'a> {
    pub fn new(netlink: &'a mut Netlink, links: &'a Links, fdb: &'a mut Fdb) -> Self {
        Self { netlink, links, fdb }
    }

    /// What the guest has sent on `wire` lately. Listing a VLAN-aware bridge's port is slow, so unless
    /// `wants_vlans`, that is done only for a guest that has sent nothing untagged.
    pub fn of(&mut self, wire: &Wire, wants_vlans: bool) -> BridgeFdb {
        let Self { netlink, links, fdb } = self;
        let Some((port, _, vlans)) = links.topology.bridge_port(wire.tap) else {
            return BridgeFdb::default();
        };
        let (native, vlan_port) = (vlans.native(), vlans.is_vlan_aware().then_some(port));
        if vlan_port.is_some() && !wants_vlans && Fdb::has(netlink, links, port, wire.mac, native) {
            return BridgeFdb::default();
        }
        let Some(on_tap) = fdb.on(netlink, links, wire.tap) else { return BridgeFdb::default() };
        let others = on_tap.iter().map(|entry| entry.mac).filter(|mac| *mac != wire.mac).min();
        let other_mac = others.filter(|_| on_tap.iter().all(|entry| entry.mac != wire.mac));
        // With learning turned off, the table shows nothing of what is behind the tap.
        let is_alone = others.is_none() && on_tap.iter().all(|entry| !entry.is_static);
        let tagged = vlan_port.and_then(|port| fdb.on(netlink, links, port)).unwrap_or_default();
        let tagged =
            tagged.iter().filter(|it| it.mac == wire.mac && !it.is_static && it.vlan != native);
        BridgeFdb { other_mac, is_alone, vlans: tagged.filter_map(|entry| entry.vlan).collect() }
    }

    /// The problem of a guest that shows no address, if its VLAN leads nowhere: it has no uplink, or
    /// the guest has sent frames and none has come in from outside.
    pub fn isolation(&mut self, wire: &Wire, network: &Network) -> Option<Problem> {
        let mut uplinks = network.ports.iter().filter(|port| !port.is_tap);
        let vlan = wire.segment.vlan.or(uplinks.find_map(|port| Some(port.tags.outer()?.vlan)))?;
        let (own, switch, vlans) = self.links.topology.bridge_port(wire.tap)?;
        let native = vlans.native();
        if network.has_uplink && !self.senders(own, native)?.contains(&wire.mac) {
            return None;
        }
        for port in ports_with_routers(self.links, switch, native) {
            if !self.senders(port, native)?.is_empty() {
                return None;
            }
        }
        let (id, segment) = (wire.id, &wire.segment);
        let place = format!("VLAN {vlan} of {}", segment.bridge);
        let check =
            |what| format!("check the VLAN tag of {id}, and that the {what} carries that VLAN");
        let (seen, hint) = if network.has_uplink {
            let subnet = SettingHint::Subnet(format!("{segment}=CIDR"));
            let hint = Hint::from(check("switch port")).or(subnet);
            ("nothing from outside the node has been heard on", hint)
        } else {
            ("no uplink of the node carries", check("bridge").into())
        };
        let message = format!("{id} shows no address, and {seen} {place}");
        // Older clients do not know the code `isolated`. See `NicReport::isolated`.
        Some(Problem::new(ProblemCode::Silent, message).fix(hint))
    }

    /// The MACs that have lately sent into `port` on `vlan`, or `None` if that cannot be read.
    fn senders(&mut self, port: IfIndex, vlan: Option<u16>) -> Option<Vec<Mac>> {
        let entries = self.fdb.on(self.netlink, self.links, port)?.iter();
        Some(entries.filter(|it| it.vlan == vlan && !it.is_static).map(|it| it.mac).collect())
    }
}

/// The ports of `switch` behind which the router of `vlan` may be: those that lead to no guest, and
/// those of guests that can tag `vlan` themselves. Other guests with the same wrong tag prove nothing.
/// The uplinks tend to come first, so on a VLAN that works, few ports have to be listed.
fn ports_with_routers(
    links: &Links,
    switch: &Switch,
    vlan: Option<u16>,
) -> impl Iterator<Item = IfIndex> {
    switch.ports.iter().filter_map(move |(link, vlans)| {
        let device = links.topology.device(*link).filter(|device| device.name != switch.name)?;
        let is_guests = device.kind == DeviceKind::Tap
            || ["fwpr", "fwln"].iter().any(|it| device.name.starts_with(it));
        let can_tag = vlan.is_some_and(|vlan| vlans.carries_tagged(vlan));
        (!is_guests || can_tag).then_some(*link)
    })
}
