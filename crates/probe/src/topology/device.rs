//! The node's network devices and switches, as the kernel and Open vSwitch describe them.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use pvelink_model::Mac;

use super::tags::{Tag, Tags};

/// A network device of the node, by its interface index.
pub type IfIndex = u32;

/// An Ethernet device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub link: IfIndex,
    pub name: String,
    pub mac: Mac,
    pub kind: DeviceKind,
    pub is_up: bool,
    /// Whether its switch keeps it in reserve: a backup in a bond, or a port that STP blocks.
    /// A frame sent on it would make the LAN send the node's traffic there.
    pub is_standby: bool,
    pub addresses: Vec<IpNet>,
}

/// Where a device's frames go, other than into a [`Switch`] that it is a port of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    /// To a guest: a VM's tap, or a container's veth.
    Tap,
    /// Off the node: a physical NIC, a Linux bond, a VXLAN device.
    Uplink,
    /// Only to the node itself: a bridge's own device, or an internal port of Open vSwitch.
    Internal,
    /// To another device, unchanged: a veth or patch port to its peer, a macvlan to its parent.
    Joined(IfIndex),
    /// To its parent, with a tag added.
    Vlan { parent: IfIndex, tag: Tag },
    /// Off the node, by a port of Open vSwitch that has no device in the kernel. We reach it by
    /// sending into the switch, on the switch's own device.
    Tunnel { through: IfIndex },
}

/// A Linux bridge, or a bridge of Open vSwitch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Switch {
    pub name: String,
    /// The bridge's own device is one of them.
    pub ports: Vec<(IfIndex, PortVlans)>,
}

/// What a switch does with the tags of the frames that enter by one port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortVlans {
    pub untagged: Untagged,
    /// The kinds of tag that the port looks at. A frame with another kind counts as untagged.
    pub protocols: &'static [u16],
    /// The VLANs whose tagged frames it lets in.
    pub tagged: Vec<RangeInclusive<u16>>,
}

/// What a port does with an untagged frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Untagged {
    Drop,
    /// It stays untagged, and reaches the other ports that pass such frames.
    Pass,
    /// It joins this VLAN, whose frames also leave by the port untagged.
    Native(Tag),
}

impl PortVlans {
    /// A port of a bridge that is not VLAN aware.
    pub const PLAIN: Self = Self { untagged: Untagged::Pass, protocols: &[], tagged: Vec::new() };

    /// The tags that a frame has inside the switch, if the port lets it in.
    pub(super) fn ingress(&self, tags: Tags) -> Option<Tags> {
        match (tags.outer().filter(|tag| self.protocols.contains(&tag.protocol)), self.untagged) {
            (Some(tag), _) => self.allows(tag.vlan).then_some(tags),
            (None, Untagged::Drop) => None,
            (None, Untagged::Pass) => Some(tags),
            (None, Untagged::Native(tag)) => tags.with_outer(tag),
        }
    }

    /// The tags with which a frame leaves by this port, if it does.
    pub(super) fn egress(&self, inside: Tags) -> Option<Tags> {
        let choices = [inside.without_outer(), Some(inside)];
        choices.into_iter().flatten().find(|tags| self.ingress(*tags) == Some(inside))
    }

    pub fn is_vlan_aware(&self) -> bool {
        !self.protocols.is_empty()
    }

    fn allows(&self, vlan: u16) -> bool {
        self.tagged.iter().any(|range| range.contains(&vlan))
    }

    /// Whether frames of `vlan` pass this port with their tag, so that a guest can tag it itself.
    pub fn carries_tagged(&self, vlan: u16) -> bool {
        self.allows(vlan) && self.native() != Some(vlan)
    }

    pub fn native(&self) -> Option<u16> {
        if let Untagged::Native(tag) = self.untagged { Some(tag.vlan) } else { None }
    }

    /// The tagged VLANs, if someone has listed them. A wide range such as 2-4094 names none.
    pub(crate) fn listed(&self) -> impl Iterator<Item = u16> {
        const WIDEST_LIST: usize = 128;
        self.tagged.iter().filter(|range| range.len() <= WIDEST_LIST).cloned().flatten()
    }
}
