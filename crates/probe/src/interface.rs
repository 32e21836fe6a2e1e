//! One of a guest's interfaces on a NIC: `eth0` itself, or a VLAN interface such as `eth0.20`.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use pvelink_model::{Mac, Segment, is_reportable};

use crate::frame::RawFrame;
use crate::frame::hear::{Frame, Payload};
use crate::memory::Memory;
use crate::ranges::Ranges;
use crate::segments::{SegmentId, Segments};
use crate::topology::{Link, Tags};
use crate::world::Wire;
use crate::{Time, ipv4, ipv6};

/// Names an interface of a guest: its tap, and the VLAN that the guest tags.
pub(crate) type InterfaceId = (Link, Option<u16>);

/// What holds for all interfaces of one guest.
#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are unrelated facts")]
pub(crate) struct Shared {
    pub known: Vec<IpAddr>,
    pub windows: bool,
    /// The tap of the NIC that the guest's answer comes from.
    pub chosen: Link,
    /// The interface by which the guest answers outsiders, once that has been seen.
    pub default_route: Option<InterfaceId>,
    /// What the guest has answered for on any interface.
    pub answered: Vec<Ipv4Addr>,
    /// Whether large ranges are swept even for a guest that gives no sign of life.
    pub may_sweep_blindly: bool,
    pub has_one_interface: bool,
    pub wants_ipv6: bool,
    pub primary_only: bool,
    pub is_watch: bool,
}

/// What holds for all interfaces of one NIC.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub shared: &'a Shared,
    pub segments: &'a Segments,
    pub wire: &'a Wire,
    /// The segment of the NIC's untagged frames.
    pub native: SegmentId,
    /// The MAC in use on the tap, if the config's has never been.
    pub mismatch: Option<Mac>,
}

/// What a pass may look at.
pub(crate) struct View<'a> {
    pub shared: &'a Shared,
    pub wire: &'a Wire,
    pub mismatch: Option<Mac>,
    pub vlan: Option<u16>,
    pub is_confirmed: bool,
    pub memory: &'a Memory,
    pub ranges: &'a Ranges,
    /// For a VLAN interface, the ranges of the NIC's untagged segment.
    native_ranges: Option<&'a Ranges>,
}

impl View<'_> {
    pub fn id(&self) -> InterfaceId {
        (self.wire.tap, self.vlan)
    }

    pub fn segment_name(&self) -> Segment {
        self.wire.segment_name(self.vlan)
    }

    /// Whether this is on the NIC that the guest's answer comes from.
    pub fn is_chosen(&self) -> bool {
        self.wire.tap == self.shared.chosen
    }

    /// Windows takes any ARP from 0.0.0.0 for a conflict. And to a guest that uses another MAC, a
    /// self-probe is the very RFC 5227 probe that costs it its lease.
    pub fn may_self_probe(&self) -> bool {
        !self.shared.windows && self.mismatch.is_none()
    }

    /// The addresses that a lease, the config or the caller name.
    pub fn named(&self) -> impl Iterator<Item = IpAddr> {
        let leases =
            self.memory.lease.map(IpAddr::V4).into_iter().chain(self.memory.lease6.map(IpAddr::V6));
        let known: &[IpAddr] = if self.is_chosen() { &self.shared.known } else { &[] };
        leases.chain(self.wire.configured.iter().chain(known).copied())
    }

    /// Every address that there is a reason to think is this interface's.
    pub fn suggested(&self) -> impl Iterator<Item = IpAddr> {
        let hints = self.wire.arp_cache.iter().chain(&self.memory.hints).copied();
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

#[derive(Debug)]
pub(crate) struct Interface {
    /// The tag that the guest puts on its frames.
    pub vlan: Option<u16>,
    pub segment: SegmentId,
    /// Whether the guest has shown that it has this interface. If not, we try it for one pass.
    pub is_confirmed: bool,
    pub memory: Memory,
    pub ipv4: ipv4::Pass,
    pub ipv6: Option<ipv6::Pass>,
}

impl Interface {
    pub fn new(vlan: Option<u16>, segment: SegmentId, now: Time) -> Self {
        let (memory, ipv4) = (Memory::default(), ipv4::Pass::new(now));
        Self { vlan, segment, is_confirmed: vlan.is_none(), memory, ipv4, ipv6: None }
    }

    pub fn view<'a>(&'a self, context: Context<'a>) -> View<'a> {
        self.place().view(&self.memory, context)
    }

    fn place(&self) -> Place {
        Place { vlan: self.vlan, segment: self.segment, is_confirmed: self.is_confirmed }
    }

    /// Forgets every answer, since the guest may have rebooted.
    pub fn start_pass(&mut self, now: Time) {
        (self.ipv4, self.ipv6) = (ipv4::Pass::new(now), None);
    }

    /// Returns `None` if the pass is over, and else when to come back.
    pub fn advance(
        &mut self,
        now: Time,
        context: Context,
        rng: &mut fastrand::Rng,
    ) -> Option<Time> {
        let view = self.place().view(&self.memory, context);
        if context.shared.wants_ipv6 {
            self.ipv6.get_or_insert_with(|| ipv6::Pass::new(now, rng.u16(..)));
        }
        let ipv4 = self.ipv4.advance(now, &view, rng);
        let ipv6 = self.ipv6.as_mut().and_then(|pass| pass.advance(now, &view));
        ipv4.into_iter().chain(ipv6).min()
    }

    pub fn is_sending(&self) -> bool {
        self.ipv4.is_sending() || self.ipv6.as_ref().is_some_and(|pass| !pass.frames.is_empty())
    }

    /// The frames that wait to be sent, with their tag.
    pub fn frames<'a>(
        &'a mut self,
        now: Time,
        context: Context<'a>,
    ) -> impl Iterator<Item = RawFrame> {
        let (view, tags) = (self.place().view(&self.memory, context), Tags::of_guest(self.vlan));
        let (ipv4, ipv6) = (&mut self.ipv4, &mut self.ipv6);
        std::iter::from_fn(move || {
            let ipv6 = ipv6.as_mut().and_then(|pass| pass.frames.pop_front());
            ipv6.or_else(|| ipv4.next_frame(now, &view)).map(|frame| tags.put_on(frame))
        })
    }

    /// Takes in a frame that the guest sent from its configured MAC, with this interface's tag.
    pub fn hear(&mut self, frame: &Frame, now: Time, context: Context) {
        self.memory.sent_by_guest(frame, now);
        match frame.payload {
            Payload::Arp(arp) => self.ipv4.hear_arp(arp, &self.place().view(&self.memory, context)),
            Payload::Ping { source: IpAddr::V4(source), nonce, is_error } => {
                if let Some(asker) = self.ipv4.asker(nonce) {
                    self.ipv4.hear_ping(asker, source, is_error);
                }
            }
            Payload::Route { nonce, near, far } => self.ipv4.hear_route(nonce, near, far),
            ref payload => self.ipv6.iter_mut().for_each(|pass| pass.hear(payload)),
        }
    }

    /// Whether the guest holds `ip`, if this pass's self-probes have settled that.
    pub fn says(&self, ip: Ipv4Addr) -> Option<bool> {
        let arp = &self.ipv4.arp;
        let style = ipv4::Style::SelfProbe;
        let holds = arp.has_answered(style, ip);
        let is_settled = || arp.is_settled() && arp.was_asked(style, ip);
        (holds || is_settled()).then_some(holds)
    }

    pub fn held(&self, windows: bool) -> Vec<Ipv4Addr> {
        self.ipv4.held(&self.memory, windows)
    }

    /// Updates what is remembered with the result of a pass that is over.
    pub fn end_pass(&mut self, shared: &Shared, wire: &Wire) {
        let held = self.held(shared.windows);
        if self.memory.lease.is_some_and(|lease| held.contains(&lease)) {
            self.memory.close_exchange();
        }
        let is_named =
            |ip: &Ipv4Addr| wire.configured.iter().chain(&shared.known).any(|named| named == ip);
        // No boot ROM answers a source probe.
        let may_be_os = self.ipv4.sources().next().is_some() || held.iter().any(is_named);
        let has_answered = self.ipv4.arp.answering_style().is_some();
        self.memory.boot_rom.after_pass(self.ipv4.started, has_answered, may_be_os);
    }
}

/// The part of an interface that a [`View`] copies, so that the passes can change meanwhile.
#[derive(Clone, Copy)]
struct Place {
    vlan: Option<u16>,
    segment: SegmentId,
    is_confirmed: bool,
}

impl Place {
    fn view<'a>(self, memory: &'a Memory, context: Context<'a>) -> View<'a> {
        let Context { shared, segments, wire, native, mismatch } = context;
        View {
            shared,
            wire,
            mismatch,
            vlan: self.vlan,
            is_confirmed: self.is_confirmed,
            memory,
            ranges: &segments[self.segment],
            native_ranges: self.vlan.map(|_| &segments[native]),
        }
    }
}
