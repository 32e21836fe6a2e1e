//! One of a guest's interfaces on a NIC: `eth0` itself, or a VLAN interface such as `eth0.20`.

use std::net::{IpAddr, Ipv4Addr};

use crate::context::{GuestFacts, InterfaceView, NicContext};
use crate::frame::{Frame, Payload};
use crate::observations::Observations;
use crate::segments::SegmentId;
use crate::{RawFrame, Tags, Time, Wire, ipv4, ipv6};

#[derive(Debug)]
pub(crate) struct Interface {
    /// The tag that the guest puts on its frames.
    pub vlan: Option<u16>,
    pub segment: SegmentId,
    /// Whether the guest has shown that it has this interface. If not, we try it for one pass.
    pub is_confirmed: bool,
    pub observations: Observations,
    pub ipv4: ipv4::Ipv4Pass,
    pub ipv6: Option<ipv6::Ipv6Pass>,
}

impl Interface {
    pub fn new(vlan: Option<u16>, segment: SegmentId, now: Time) -> Self {
        let (observations, ipv4) = (Observations::default(), ipv4::Ipv4Pass::new(now));
        Self { vlan, segment, is_confirmed: vlan.is_none(), observations, ipv4, ipv6: None }
    }

    pub fn view<'a>(&'a self, context: NicContext<'a>) -> InterfaceView<'a> {
        context.view(self.vlan, self.segment, self.is_confirmed, &self.observations)
    }

    /// Forgets every answer, since the guest may have rebooted.
    pub fn start_pass(&mut self, now: Time) {
        (self.ipv4, self.ipv6) = (ipv4::Ipv4Pass::new(now), None);
    }

    /// Returns `None` if the pass is over, and else when to come back.
    pub fn advance(
        &mut self,
        now: Time,
        context: NicContext,
        rng: &mut fastrand::Rng,
    ) -> Option<Time> {
        let view = context.view(self.vlan, self.segment, self.is_confirmed, &self.observations);
        if context.facts.wants_ipv6 {
            self.ipv6.get_or_insert_with(|| ipv6::Ipv6Pass::new(now, rng.u16(..)));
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
        context: NicContext<'a>,
    ) -> impl Iterator<Item = RawFrame> {
        let view = context.view(self.vlan, self.segment, self.is_confirmed, &self.observations);
        let tags = Tags::of_guest(self.vlan);
        let (ipv4, ipv6) = (&mut self.ipv4, &mut self.ipv6);
        std::iter::from_fn(move || {
            let ipv6 = ipv6.as_mut().and_then(|pass| pass.frames.pop_front());
            ipv6.or_else(|| ipv4.next_frame(now, &view)).map(|frame| tags.put_on(frame))
        })
    }

    /// Handles a frame that the guest sent from its configured MAC, with this interface's tag.
    pub fn handle(&mut self, frame: &Frame, now: Time, context: NicContext) {
        self.observations.sent_by_guest(frame, now);
        match frame.payload {
            Payload::Arp(arp) => {
                let view =
                    context.view(self.vlan, self.segment, self.is_confirmed, &self.observations);
                self.ipv4.handle_arp(arp, &view);
            }
            Payload::Ping { source: IpAddr::V4(source), nonce, is_error } => {
                if let Some(origin) = self.ipv4.origin(nonce) {
                    self.ipv4.handle_ping(origin, source, is_error);
                }
            }
            Payload::Route { nonce, near, far } => self.ipv4.handle_route(nonce, near, far),
            ref payload => self.ipv6.iter_mut().for_each(|pass| pass.handle(payload)),
        }
    }

    /// Whether the guest holds `ip`, if this pass's self-probes have settled that.
    pub fn holds_address(&self, ip: Ipv4Addr) -> Option<bool> {
        let arp = &self.ipv4.arp;
        let style = ipv4::ArpStyle::SelfProbe;
        let holds = arp.has_answered(style, ip);
        let is_settled = || arp.is_settled() && arp.was_asked(style, ip);
        (holds || is_settled()).then_some(holds)
    }

    pub fn held(&self, windows: bool) -> Vec<Ipv4Addr> {
        self.ipv4.held(&self.observations, windows)
    }

    /// Updates what is remembered with the result of a pass that is over.
    pub fn end_pass(&mut self, facts: &GuestFacts, wire: &Wire) {
        let held = self.held(facts.windows);
        if self.observations.lease.is_some_and(|lease| held.contains(&lease)) {
            self.observations.close_exchange();
        }
        let is_named =
            |ip: &Ipv4Addr| wire.configured.iter().chain(&facts.known).any(|named| named == ip);
        // No boot ROM answers a source probe.
        let may_be_os = self.ipv4.sources().next().is_some() || held.iter().any(is_named);
        let has_answered = self.ipv4.arp.answering_style().is_some();
        self.observations.boot_rom.after_pass(self.ipv4.started, has_answered, may_be_os);
    }
}
