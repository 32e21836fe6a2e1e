//! One of a guest's interfaces on a NIC: `eth0` itself, or a VLAN interface such as `eth0.20`.

use std::net::{IpAddr, Ipv4Addr};

use crate::context::{Context, Shared, View};
use crate::frame::RawFrame;
use crate::frame::hear::{Frame, Payload};
use crate::memory::Memory;
use crate::segments::SegmentId;
use crate::topology::Tags;
use crate::world::Wire;
use crate::{Time, ipv4, ipv6};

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
