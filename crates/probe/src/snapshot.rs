//! The probe's input: the node's devices, and the guests to probe.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;
use pvelink_model::{GuestReport, Mac, NicId, Segment};

use crate::topology::{IfIndex, Network, Topology};

/// The node at one moment. Clones share the data.
#[derive(Clone, Debug, Default)]
pub struct NodeSnapshot {
    pub topology: Arc<Topology>,
    /// The NICs of all running guests, whether probed or not, by their taps.
    pub wires: Arc<BTreeMap<IfIndex, Wire>>,
}

/// A running guest to probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeTarget {
    /// What its config says. Its `nic` must be one of the wires.
    pub report: GuestReport,
    pub windows: bool,
    /// Whether Proxmox is moving it, so that it may already answer from another node.
    pub is_migrating: bool,
    /// The guest is probed only to learn its segment's subnet from its address. It gets no report.
    pub is_neighbour: bool,
    pub wires: Vec<(Wire, BridgeFdb)>,
}

/// A guest's connected NIC, and the tap on the node that it ends in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wire {
    pub id: NicId,
    /// The guest's, from its config.
    pub mac: Mac,
    /// As the config has it.
    pub segment: Segment,
    pub tap: IfIndex,
    /// The MAC of the tap device. Probes are sent from it, because a bridge floods replies to a
    /// made-up MAC.
    pub tap_mac: Mac,
    pub configured: Vec<IpAddr>,
    /// The addresses that it was last found with, and the VLAN that the guest tagged each with.
    pub last_found: Vec<(Option<u16>, IpAddr)>,
    /// What the node's ARP cache has for its MAC. Under a router's MAC that includes other machines'
    /// addresses, so these are asked about but say nothing of the segment's range.
    pub arp_cache: Vec<IpAddr>,
}

/// What the bridge has learnt from the frames that came out of a tap before we listened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BridgeFdb {
    /// A MAC that it has learnt there, if it has not learnt the configured one.
    pub other_mac: Option<Mac>,
    /// Whether it is known to have learnt no MAC there but the configured one.
    pub is_alone: bool,
    /// The VLANs that the guest has tagged.
    pub vlans: Vec<u16>,
}

/// The source MAC and source address of a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sender {
    pub mac: Mac,
    pub ip: Ipv4Addr,
}

impl Wire {
    /// What a user would call the segment that the guest reaches when it tags `vlan`.
    pub(crate) fn segment_name(&self, vlan: Option<u16>) -> Segment {
        Segment { bridge: self.segment.bridge.clone(), vlan: vlan.or(self.segment.vlan) }
    }

    pub(crate) fn last_found_on(&self, vlan: Option<u16>) -> impl Iterator<Item = IpAddr> {
        self.last_found.iter().filter(move |(own, _)| *own == vlan).map(|(_, ip)| *ip)
    }
}

impl Network {
    /// The node's own address and MAC, if it has an address in the subnet of `target`.
    pub(crate) fn neighbour_of(&self, target: Ipv4Addr) -> Option<Sender> {
        self.node.iter().find_map(|address| match address.net {
            IpNet::V4(net) if net.contains(&target) && net.addr() != target => {
                Some(Sender { mac: address.mac, ip: net.addr() })
            }
            _ => None,
        })
    }

    /// The sender of ordinary ARP on the device that has `mac`. The receiver will cache the sender,
    /// so it is the node's real address or one that nobody has: the dummy address of RFC 7600.
    pub(crate) fn sender_for(&self, target: Ipv4Addr, mac: Mac) -> Sender {
        self.neighbour_of(target).unwrap_or(Sender { mac, ip: Ipv4Addr::new(192, 0, 0, 8) })
    }

    /// How many IPv4 addresses the node has here.
    pub(crate) fn node_ipv4_count(&self) -> usize {
        self.node.iter().filter(|address| address.net.addr().is_ipv4()).count()
    }
}
