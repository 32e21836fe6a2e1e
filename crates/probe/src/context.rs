//! What a pass on one interface may read: facts about its guest, its NIC and its segment.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use pvelink_model::{Mac, Segment, is_reportable};

use crate::observations::Observations;
use crate::ranges::Ranges;
use crate::segments::{SegmentId, Segments};
use crate::snapshot::Wire;
use crate::topology::IfIndex;

/// Names an interface of a guest: its tap, and the VLAN that the guest tags.
pub(crate) type InterfaceId = (IfIndex, Option<u16>);

/// The facts that all interfaces of one guest share.
#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are unrelated facts")]
pub(crate) struct GuestFacts {
    pub known: Vec<IpAddr>,
    pub windows: bool,
    /// The tap of the NIC that the guest's answer comes from.
    pub chosen: IfIndex,
    /// The interface that has the guest's default route, once that has been seen.
    pub default_route: Option<InterfaceId>,
    /// What the guest has answered for on any interface.
    pub answered: Vec<Ipv4Addr>,
    /// Whether large ranges are swept even for a guest that has answered nothing.
    pub may_sweep_blindly: bool,
    pub has_one_interface: bool,
    pub wants_ipv6: bool,
    pub primary_only: bool,
    pub is_watch: bool,
}

/// The facts that all interfaces of one NIC share.
#[derive(Clone, Copy)]
pub(crate) struct NicContext<'a> {
    pub facts: &'a GuestFacts,
    pub segments: &'a Segments,
    pub wire: &'a Wire,
    /// The segment of the NIC's untagged frames.
    pub native: SegmentId,
    /// The MAC that the guest sends from, if it has never sent from the configured one.
    pub mismatch: Option<Mac>,
}

impl<'a> NicContext<'a> {
    /// It takes an interface's fields one by one, so that the view does not borrow the interface's
    /// passes while they change.
    pub fn view(
        self,
        vlan: Option<u16>,
        segment: SegmentId,
        is_confirmed: bool,
        observations: &'a Observations,
    ) -> InterfaceView<'a> {
        let Self { facts, segments, wire, native, mismatch } = self;
        let (ranges, native_ranges) = (&segments[segment], vlan.map(|_| &segments[native]));
        InterfaceView {
            facts,
            wire,
            mismatch,
            vlan,
            is_confirmed,
            observations,
            ranges,
            native_ranges,
        }
    }
}

/// All that a pass on one interface may read.
pub(crate) struct InterfaceView<'a> {
    pub facts: &'a GuestFacts,
    pub wire: &'a Wire,
    pub mismatch: Option<Mac>,
    pub vlan: Option<u16>,
    pub is_confirmed: bool,
    pub observations: &'a Observations,
    pub ranges: &'a Ranges,
    /// For a VLAN interface, the ranges of the NIC's untagged segment.
    pub native_ranges: Option<&'a Ranges>,
}

impl InterfaceView<'_> {
    pub fn id(&self) -> InterfaceId {
        (self.wire.tap, self.vlan)
    }

    pub fn segment_name(&self) -> Segment {
        self.wire.segment_name(self.vlan)
    }

    /// Whether this is on the NIC that the guest's answer comes from.
    pub fn is_chosen(&self) -> bool {
        self.wire.tap == self.facts.chosen
    }

    /// Windows treats any ARP from 0.0.0.0 as an address conflict. And a guest that uses another
    /// MAC reads a self-probe as an RFC 5227 probe, and gives up its lease.
    pub fn may_self_probe(&self) -> bool {
        !self.facts.windows && self.mismatch.is_none()
    }

    /// The addresses that a lease, the config or the caller name.
    pub fn named(&self) -> impl Iterator<Item = IpAddr> {
        let known: &[IpAddr] = if self.is_chosen() { &self.facts.known } else { &[] };
        self.observations.leases().chain(self.wire.configured.iter().chain(known).copied())
    }

    /// Every address that this interface might have, by its config, a cache or overheard frames.
    pub fn suggested(&self) -> impl Iterator<Item = IpAddr> {
        let hints = self.wire.arp_cache.iter().chain(&self.observations.hints).copied();
        let all = self.named().chain(self.wire.last_found_on(self.vlan)).chain(hints);
        all.filter(|ip| is_reportable(*ip))
    }

    /// The blocks that every pass sweeps. On a trunk, `--subnet vmbr0=` may mean any of its VLANs.
    pub fn small_blocks(&self) -> impl Iterator<Item = Ipv4Net> {
        let for_bridge = self.native_ranges.into_iter().flat_map(|native| {
            native.small.iter().filter(|block| !native.surely_contains(block.addr())).copied()
        });
        self.ranges.always().chain(for_bridge)
    }

    pub fn is_in_range(&self, ip: Ipv4Addr) -> bool {
        self.ranges.contains(ip) || self.small_blocks().any(|block| block.contains(&ip))
    }
}
