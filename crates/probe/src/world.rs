//! What the driver knows before anything is asked.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use pvelink_model::{GuestReport, Mac, NicId, Segment};

/// A network device of the node, by its interface index.
pub type Link = u32;

/// A running guest to ask.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// What its config says. Its `nic` must be one of the wires.
    pub report: GuestReport,
    pub windows: bool,
    /// Asked only because its address shows the range of its segment. It gets no report.
    pub is_neighbour: bool,
    pub wires: Vec<Wire>,
}

/// A connected NIC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wire {
    pub id: NicId,
    /// The guest's, from its config.
    pub mac: Mac,
    pub segment: Segment,
    pub tap: Port,
    /// A MAC that the bridge has learnt on the tap, if it has not learnt the configured one there.
    pub other_mac: Option<Mac>,
    pub configured: Vec<IpAddr>,
    /// From caches. They only suggest what to ask.
    pub hints: Vec<IpAddr>,
}

/// A way into a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub link: Link,
    /// The device's own. A bridge keeps frames for it, where it would flood those for a made-up one.
    pub mac: Mac,
    /// The tag that the segment's frames carry on this device.
    pub vlan: Option<u16>,
}

/// A segment, as the node sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub node: Vec<NodeAddress>,
    /// Every uplink, and the tap of every running guest, asked about or not.
    pub ports: Vec<Port>,
    /// Addresses that the segment's guests have had, or are configured to have.
    pub hints: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeAddress {
    pub net: IpNet,
    /// Of the device that has the address.
    pub mac: Mac,
}

/// Who a question comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sender {
    pub mac: Mac,
    pub ip: Ipv4Addr,
}

impl Network {
    /// The node, if it shares a subnet with `target`.
    pub(crate) fn neighbour_of(&self, target: Ipv4Addr) -> Option<Sender> {
        self.node.iter().find_map(|address| match address.net {
            IpNet::V4(net) if net.contains(&target) && net.addr() != target => {
                Some(Sender { mac: address.mac, ip: net.addr() })
            }
            _ => None,
        })
    }

    /// The sender of ordinary ARP. The guest will cache it, so it is the truth or is nobody's: the
    /// dummy address of RFC 7600.
    pub(crate) fn sender_for(&self, target: Ipv4Addr, port: &Port) -> Sender {
        self.neighbour_of(target)
            .unwrap_or(Sender { mac: port.mac, ip: Ipv4Addr::new(192, 0, 0, 8) })
    }
}
