//! Which of a NIC's interfaces an IPv4 address is on.
//!
//! Linux answers ARP on `eth0` and on `eth0.20` alike, for the addresses of both. So the VLAN that
//! an answer came on does not settle it, and other signs have to.

use std::net::Ipv4Addr;

use super::evidence::Evidence;
use crate::ranges::block_around;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AddressPlacement {
    Here,
    Elsewhere,
    /// The signs are as good for another interface as for this one.
    Unknown,
}

/// Evidence that an address is on one VLAN rather than another. The weakest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum VlanEvidence {
    /// The interface, or the node on its segment, is in another subnet.
    OtherSubnet,
    None,
    /// Other addresses of that /24 were seen on the segment.
    InUse,
    /// The guest sent ARP from it there. With uneven routes it does so for any of its addresses.
    Announced,
    /// It is in the node's subnet there, or in a range that the user gave for that VLAN.
    InSubnet,
    SentFrom,
    Leased,
}

/// `rivals` are the NIC's other interfaces that have answered for `ip`.
pub(super) fn of<'a, 'b: 'a>(
    ip: Ipv4Addr,
    own: &Evidence,
    rivals: impl Iterator<Item = &'a Evidence<'b>>,
) -> AddressPlacement {
    let Some(best) = rivals.map(|rival| best_sign(rival, ip)).max() else {
        return AddressPlacement::Here;
    };
    match best_sign(own, ip).cmp(&best) {
        std::cmp::Ordering::Greater => AddressPlacement::Here,
        std::cmp::Ordering::Less => AddressPlacement::Elsewhere,
        std::cmp::Ordering::Equal => AddressPlacement::Unknown,
    }
}

fn best_sign(evidence: &Evidence, ip: Ipv4Addr) -> VlanEvidence {
    let is_in_other_subnet = || {
        let held = evidence.interface.held(evidence.view.facts.windows);
        let mut others = held.into_iter().filter(|other| !block_around(ip).contains(other));
        evidence.view.ranges.network.node_ipv4_count() > 0
            || others.any(|other| sign_for(evidence, other).is_some())
    };
    sign_for(evidence, ip).unwrap_or_else(|| {
        if is_in_other_subnet() { VlanEvidence::OtherSubnet } else { VlanEvidence::None }
    })
}

fn sign_for(Evidence { interface, view, .. }: &Evidence, ip: Ipv4Addr) -> Option<VlanEvidence> {
    let signs = [
        (view.observations.lease == Some(ip), VlanEvidence::Leased),
        (interface.ipv4.sources().any(|source| source == ip), VlanEvidence::SentFrom),
        (view.ranges.surely_contains(ip), VlanEvidence::InSubnet),
        (view.observations.has_used(ip), VlanEvidence::Announced),
        (view.ranges.is_in_use(ip), VlanEvidence::InUse),
    ];
    signs.into_iter().find(|(applies, _)| *applies).map(|(_, sign)| sign)
}
