//! The segments that a probe has needed so far, each worked out when it is first needed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use pvelink_model::Subnet;

use crate::ranges::Ranges;
use crate::snapshot::{NodeSnapshot, Wire};
use crate::topology::{IfIndex, PortVlans, Tags};

/// Valid until the next snapshot of the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentId(usize);

#[derive(Debug, Default)]
pub(crate) struct Segments {
    snapshot: NodeSnapshot,
    subnets: Vec<Subnet>,
    ranges: Vec<Ranges>,
    /// By tap, and the VLAN that its guest tags.
    ids: BTreeMap<(IfIndex, Option<u16>), SegmentId>,
    /// The VLANs that the node and its guests name, the likeliest to be in use first.
    named_vlans: Vec<u16>,
}

/// The VLANs that a guest might tag on one NIC.
#[derive(Debug, Default)]
pub(crate) struct Candidates {
    /// Named for this NIC, by `trunks=` or by `--subnet BRIDGE.VLAN=`.
    pub explicit: Vec<u16>,
    /// Named by the node or by another guest.
    pub others: Vec<u16>,
}

impl Segments {
    pub fn new(snapshot: NodeSnapshot, subnets: &[Subnet]) -> Self {
        let of_guests = snapshot.wires.values().flat_map(|wire| {
            wire.last_found.iter().filter_map(|(vlan, _)| *vlan).chain(wire.segment.vlan)
        });
        let of_subnets = subnets.iter().filter_map(|subnet| subnet.segment()?.vlan);
        let mut seen = BTreeSet::new();
        let all = of_subnets.chain(of_guests).chain(snapshot.topology.named_vlans());
        let named_vlans = all.filter(|vlan| seen.insert(*vlan)).collect();
        Self { snapshot, subnets: subnets.to_vec(), named_vlans, ..Self::default() }
    }

    /// The segment that the guest on `tap` is on when it tags `vlan`, or tags nothing.
    pub fn of(&mut self, tap: IfIndex, vlan: Option<u16>) -> SegmentId {
        if let Some(id) = self.ids.get(&(tap, vlan)) {
            return *id;
        }
        let id = SegmentId(self.ranges.len());
        self.ids.insert((tap, vlan), id);
        let mut network = self.snapshot.topology.network(tap, Tags::of_guest(vlan));
        let (mut in_use, mut configured) = (Vec::new(), Vec::new());
        for port in network.ports.iter().filter(|port| port.is_tap) {
            let Ok(vlan) = port.tags.guest_vlan() else { continue };
            self.ids.entry((port.link, vlan)).or_insert(id);
            let Some(wire) = self.snapshot.wires.get(&port.link) else { continue };
            network.names.insert(wire.segment_name(vlan));
            in_use.extend(wire.last_found_on(vlan));
            // A user may name a tagged address in `ipconfigN`, to make it the answer.
            configured.extend(wire.configured.iter().filter(|_| vlan.is_none()));
        }
        let mut ranges = Ranges::new(network, &self.subnets);
        for ip in in_use {
            ranges.learn(ip);
        }
        for ip in configured {
            ranges.search_around(ip);
        }
        self.ranges.push(ranges);
        id
    }

    /// Whether `vlan` is tagged on the bridge port of `tap`, so that a guest can tag it itself.
    pub fn carries(&self, tap: IfIndex, vlan: u16) -> bool {
        self.snapshot.topology.vlan_port(tap).is_none_or(|port| port.carries_tagged(vlan))
    }

    /// Whether `tap` is on a port that is set up to carry tagged VLANs.
    pub fn is_trunk(&self, tap: IfIndex) -> bool {
        let port = self.snapshot.topology.vlan_port(tap);
        port.is_some_and(|port| {
            port.tagged.iter().cloned().flatten().any(|vlan| Some(vlan) != port.native())
        })
    }

    pub fn candidates(&self, wire: &Wire) -> Candidates {
        let port = self.snapshot.topology.vlan_port(wire.tap);
        // On a plain bridge, `tag=` already is the VLAN. A second tag inside it is too rare to try.
        let is_possible = |vlan: &u16| match port {
            Some(port) => port.carries_tagged(*vlan),
            None => wire.segment.vlan.is_none(),
        };
        let for_bridge = self.subnets.iter().filter_map(Subnet::segment);
        let for_bridge = for_bridge.filter(|segment| segment.bridge == wire.segment.bridge);
        let listed = port.into_iter().flat_map(PortVlans::listed);
        let explicit = for_bridge.filter_map(|segment| segment.vlan).chain(listed);
        let explicit: Vec<u16> = explicit.filter(is_possible).collect();
        let others = self.named_vlans.iter().copied().filter(is_possible);
        Candidates { others: others.filter(|vlan| !explicit.contains(vlan)).collect(), explicit }
    }
}

impl Index<SegmentId> for Segments {
    type Output = Ranges;

    fn index(&self, SegmentId(index): SegmentId) -> &Ranges {
        &self.ranges[index]
    }
}

impl IndexMut<SegmentId> for Segments {
    fn index_mut(&mut self, SegmentId(index): SegmentId) -> &mut Ranges {
        &mut self.ranges[index]
    }
}
