//! Probing one NIC: its tap, and the guest's interfaces on it.

use pvelink_model::Mac;

use crate::conflict::Batch;
use crate::context::{GuestFacts, NicContext};
use crate::frame::{AddressReply, Frame, Payload};
use crate::interface::Interface;
use crate::pacer::TapPacer;
use crate::segments::{SegmentId, Segments};
use crate::vlan_search::VlanSearch;
use crate::{BridgeFdb, RawFrame, STEP_TIMEOUT, Time, Wire};

/// The longest that one pass may take, however large the ranges and slow the guest.
const LONGEST_PASS: Time = Time::from_secs(20);
/// The most VLANs on one NIC that get a pass because the guest was seen to use them.
const MAX_CONFIRMED_VLANS: usize = 64;

/// Why a pass was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AbortReason {
    Stalled,
    Flooding,
    OutOfTime,
}

/// Which MACs have been heard on a tap.
#[derive(Clone, Copy, Debug, Default)]
struct Macs {
    has_configured: bool,
    other: Option<Mac>,
    /// Whether the bridge is known to have learnt no MAC there but the configured one.
    is_alone_in_fdb: bool,
}

#[derive(Debug)]
pub(crate) struct NicProbe {
    pub wire: Wire,
    pub pacer: TapPacer,
    /// The untagged one is first.
    pub interfaces: Vec<Interface>,
    pub aborted: Option<AbortReason>,
    /// Whether the driver has stopped listening to the tap.
    pub muted: bool,
    pub started: Time,
    /// The conflict checks for other guests' addresses that are being sent to this guest.
    pub batch: Option<Batch>,
    macs: Macs,
    has_been_silent: bool,
    vlan_search: VlanSearch,
}

impl NicProbe {
    pub fn new(wire: Wire, segments: &mut Segments) -> Self {
        let untagged = Interface::new(None, segments.of(wire.tap, None), Time::ZERO);
        Self {
            wire,
            pacer: TapPacer::default(),
            interfaces: vec![untagged],
            aborted: None,
            muted: false,
            started: Time::ZERO,
            batch: None,
            macs: Macs::default(),
            has_been_silent: false,
            vlan_search: VlanSearch::default(),
        }
    }

    /// Adds what the node knew about this NIC before the probe started.
    pub fn take_hints(&mut self, wire: &Wire, fdb: &BridgeFdb, segments: &mut Segments) {
        self.wire = wire.clone();
        self.macs.other = self.macs.other.or(fdb.other_mac);
        self.macs.is_alone_in_fdb = fdb.is_alone;
        for vlan in wire.last_found.iter().filter_map(|(vlan, _)| *vlan).chain(fdb.vlans.clone()) {
            self.confirm_vlan(vlan, self.started, segments);
        }
    }

    /// Looks up the NIC's segments in a new snapshot, and keeps what was learnt about them.
    pub fn move_to(&mut self, segments: &mut Segments, earlier: &Segments) {
        for interface in &mut self.interfaces {
            let segment = segments.of(self.wire.tap, interface.vlan);
            segments[segment].learn_from(&earlier[interface.segment]);
            interface.segment = segment;
        }
    }

    pub fn interface(&self, vlan: Option<u16>) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.vlan == vlan)
    }

    pub fn interface_mut(&mut self, vlan: Option<u16>) -> Option<&mut Interface> {
        self.interfaces.iter_mut().find(|interface| interface.vlan == vlan)
    }

    pub fn native(&self) -> SegmentId {
        self.interfaces[0].segment
    }

    pub fn context<'a>(&'a self, facts: &'a GuestFacts, segments: &'a Segments) -> NicContext<'a> {
        let (native, mismatch) = (self.native(), self.macs.mismatch());
        NicContext { facts, segments, wire: &self.wire, native, mismatch }
    }

    /// Borrows the interfaces mutably, together with their context.
    fn split<'a>(
        &'a mut self,
        facts: &'a GuestFacts,
        segments: &'a Segments,
    ) -> (&'a mut [Interface], NicContext<'a>) {
        let (native, mismatch) = (self.native(), self.macs.mismatch());
        (&mut self.interfaces, NicContext { facts, segments, wire: &self.wire, native, mismatch })
    }

    /// A question or an answer may have gone missing.
    pub fn note_loss(&mut self) {
        self.interfaces.iter_mut().for_each(|interface| interface.ipv4.arp.lossy = true);
    }

    /// Forgets every answer, since the guest may have rebooted.
    pub fn start_pass(&mut self, now: Time) {
        self.pacer.restart(now);
        self.interfaces.retain(|interface| interface.is_confirmed);
        self.interfaces.iter_mut().for_each(|interface| interface.start_pass(now));
        self.vlan_search = VlanSearch::default();
        self.aborted = None;
        self.started = now;
    }

    /// Returns `None` if the pass is over, and else when to come back.
    pub fn advance(
        &mut self,
        now: Time,
        facts: &GuestFacts,
        segments: &mut Segments,
        rng: &mut fastrand::Rng,
    ) -> Option<Time> {
        let reasons = [
            (self.muted, AbortReason::Flooding),
            (self.pacer.is_stalled(now), AbortReason::Stalled),
            (now >= self.started + LONGEST_PASS, AbortReason::OutOfTime),
        ];
        let reason = reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason);
        self.aborted = self.aborted.or(reason);
        if self.aborted.is_some() {
            self.interfaces.iter_mut().for_each(|interface| interface.ipv4.finished = false);
            return None;
        }
        let mut search = std::mem::take(&mut self.vlan_search);
        let has_answered = self.interfaces[0].ipv4.arp.answering_style().is_some();
        if !search.has_begun && (has_answered || now >= self.started + STEP_TIMEOUT) {
            for vlan in search.begin(&self.interfaces, self.context(facts, segments), rng) {
                self.add_vlan(vlan, now, segments);
            }
        }
        let mut wake = self.advance_passes(now, facts, segments, &search, rng);
        if wake.is_none() {
            search.follow_up(&self.interfaces, self.context(facts, segments), rng);
            if !search.frames.is_empty() {
                wake = self.advance_passes(now, facts, segments, &search, rng);
            }
        }
        self.vlan_search = search;
        let wake = wake?;
        Some(if self.is_sending() { wake.min(self.pacer.next_poll(now)) } else { wake })
    }

    fn advance_passes(
        &mut self,
        now: Time,
        facts: &GuestFacts,
        segments: &Segments,
        search: &VlanSearch,
        rng: &mut fastrand::Rng,
    ) -> Option<Time> {
        // The untagged pass ends with a barrier, which must also come after the VLAN search's
        // frames.
        if !search.frames.is_empty() {
            self.interfaces[0].ipv4.arp.renew_barrier();
        }
        let (interfaces, context) = self.split(facts, segments);
        interfaces.iter_mut().filter_map(|it| it.advance(now, context, rng)).min()
    }

    /// Returns true once, the first time that the guest has let its time pass with no untagged
    /// answer.
    pub fn take_first_silence(&mut self) -> bool {
        let is_silent =
            self.vlan_search.has_begun && self.interfaces[0].ipv4.arp.answering_style().is_none();
        is_silent && !std::mem::replace(&mut self.has_been_silent, true)
    }

    /// Notes that the guest has an interface on `vlan`.
    pub fn confirm_vlan(&mut self, vlan: u16, now: Time, segments: &mut Segments) {
        if self.interfaces.iter().filter(|it| it.is_confirmed).count() > MAX_CONFIRMED_VLANS {
            return;
        }
        self.add_vlan(vlan, now, segments);
        self.interface_mut(Some(vlan)).into_iter().for_each(|it| it.is_confirmed = true);
    }

    fn add_vlan(&mut self, vlan: u16, now: Time, segments: &mut Segments) {
        if self.interface(Some(vlan)).is_none() {
            let segment = segments.of(self.wire.tap, Some(vlan));
            self.interfaces.push(Interface::new(Some(vlan), segment, now));
        }
    }

    fn is_sending(&self) -> bool {
        !self.vlan_search.frames.is_empty() || self.interfaces.iter().any(Interface::is_sending)
    }

    /// As many of the waiting frames as the tap has room for.
    pub fn frames(&mut self, now: Time, facts: &GuestFacts, segments: &Segments) -> Vec<RawFrame> {
        if self.aborted.is_some() || !self.is_sending() {
            return Vec::new();
        }
        let room = self.pacer.room(now);
        let tests = &mut self.vlan_search.frames;
        let mut frames: Vec<RawFrame> = tests.drain(..room.min(tests.len())).collect();
        let (interfaces, context) = self.split(facts, segments);
        for interface in interfaces {
            frames.extend(interface.frames(now, context).take(room - frames.len()));
        }
        self.pacer.sent(frames.len(), now);
        frames
    }

    pub fn has_only_its_own_mac(&self) -> bool {
        self.macs.is_alone_in_fdb && self.macs.other.is_none()
    }

    /// Gives up on a batch whose time is over. Returns when to come back, if it goes on.
    pub fn advance_batch(&mut self, now: Time) -> Option<Time> {
        // Do not give up if the delay is ours: the driver was busy with other taps.
        let is_our_delay = |batch: &Batch| batch.is_sending() && self.pacer.room(now) > 0;
        self.batch.take_if(|batch| now >= batch.deadline() && !is_our_delay(batch));
        let batch = self.batch.as_ref()?;
        Some(if batch.is_sending() { self.pacer.next_poll(now) } else { batch.deadline() })
    }

    /// As many of the batch's frames as the tap has room for.
    pub fn batch_frames(&mut self, now: Time) -> Vec<RawFrame> {
        let Some(batch) = &mut self.batch else { return Vec::new() };
        let frames = batch.take(self.pacer.room(now), now);
        self.pacer.sent(frames.len(), now);
        frames
    }

    /// Handles a frame that came out of the guest on this tap.
    pub fn handle(
        &mut self,
        frame: &Frame,
        now: Time,
        facts: &GuestFacts,
        segments: &mut Segments,
    ) {
        let Ok(vlan) = frame.tags.guest_vlan() else { return };
        if frame.from != self.wire.mac {
            self.macs.other = Some(frame.from);
            return;
        }
        self.macs.has_configured = true;
        let answer = AddressReply::of(frame).filter(|answer| answer.is_for_probe);
        self.batch
            .take_if(|batch| !batch.is_sending() && answer.is_some_and(|it| it.ip == batch.own));
        let tested = match frame.payload {
            Payload::Ping { nonce, .. } => self.vlan_search.vlan_of(nonce),
            _ => None,
        };
        for vlan in vlan.into_iter().chain(tested) {
            self.confirm_vlan(vlan, now, segments);
        }
        let (interfaces, context) = self.split(facts, segments);
        if let Some(interface) = interfaces.iter_mut().find(|it| it.vlan == vlan) {
            interface.handle(frame, now, context);
        }
    }
}

impl Macs {
    fn mismatch(self) -> Option<Mac> {
        self.other.filter(|_| !self.has_configured)
    }
}
