//! The state machine that a driver runs. It probes all guests of one search.

mod checks;
mod state;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;

use pvelink_model::{GuestReport, ProblemCode, Question};

use crate::conflict::ProxyTests;
use crate::frame::{AddressReply, Frame, Payload};
use crate::guest::{GuestProbe, Phase};
use crate::nic::NicProbe;
use crate::segments::{SegmentId, Segments};
use crate::{
    IfIndex, Network, NodeSnapshot, Outbox, ProbeTarget, RawFrame, TapCounters, Time, Wire,
};
pub use state::Probe;

/// Which way a frame was going, as the node sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameDirection {
    /// Out of a guest, or in from an uplink.
    Incoming,
    /// Towards a guest.
    Outgoing,
}

/// Frames to write to one link, in order.
#[derive(Debug)]
pub struct Transmit {
    pub link: IfIndex,
    pub frames: Vec<RawFrame>,
}

impl Probe {
    pub fn new(question: Question, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            question,
            proxies: ProxyTests::new(rng.fork()),
            rng,
            segments: Segments::default(),
            guests: BTreeMap::new(),
            taps: BTreeMap::new(),
            outbox: Outbox::new(),
            claims: BTreeSet::new(),
            has_neighbours: BTreeSet::new(),
            turn: None,
            reports: VecDeque::new(),
        }
    }

    /// Sets the guests to probe. The probing of a guest that has not changed continues.
    pub fn set_targets(&mut self, targets: Vec<ProbeTarget>, snapshot: NodeSnapshot) {
        let segments = Segments::new(snapshot, &self.question.subnets);
        let earlier_segments = std::mem::replace(&mut self.segments, segments);
        let mut earlier = std::mem::take(&mut self.guests);
        for nic in earlier.values_mut().flat_map(|guest| &mut guest.nics) {
            nic.move_to(&mut self.segments, &earlier_segments);
        }
        self.taps.clear();
        self.has_neighbours.clear();
        for target in targets {
            let vmid = target.report.guest.vmid;
            self.taps.extend(target.wires.iter().map(|(wire, _)| (wire.tap, vmid)));
            let guest = match earlier.remove(&vmid) {
                Some(guest) if guest.target == target => guest,
                earlier => GuestProbe::new(target, &self.question, earlier, &mut self.segments),
            };
            self.guests.insert(vmid, guest);
        }
    }

    /// The taps being asked.
    pub fn taps(&self) -> impl Iterator<Item = IfIndex> {
        self.taps.keys().copied()
    }

    /// The segments of probed guests for which neither the user nor the node gives a subnet.
    fn unknown_ranges(&self) -> BTreeSet<SegmentId> {
        let asked = self.guests.values().filter(|guest| !guest.target.is_neighbour);
        let interfaces = asked.flat_map(|guest| &guest.nics).flat_map(|nic| &nic.interfaces);
        let segments = interfaces.map(|interface| interface.segment);
        segments.filter(|segment| self.segments[*segment].is_unknown()).collect()
    }

    /// For each segment with no known subnet, the taps of the guests on it. Probing some of them,
    /// as [`ProbeTarget::is_neighbour`], shows the subnet. Each segment is returned once for a
    /// snapshot.
    pub fn take_wanted_neighbours(&mut self) -> Vec<Vec<IfIndex>> {
        let new = self.unknown_ranges().into_iter().filter(|it| self.has_neighbours.insert(*it));
        let taps = |segment: SegmentId| {
            let ports = self.segments[segment].network.ports.iter();
            ports.filter(|port| port.is_tap && port.tags.is_empty()).map(|port| port.link).collect()
        };
        new.map(taps).collect()
    }

    /// The taps on which a guest has given no untagged answer, each given once. The bridge may know
    /// which VLANs those guests tag: see [`Self::handle_vlans`].
    pub fn take_silent_taps(&mut self) -> Vec<IfIndex> {
        let nics = self.guests.values_mut().flat_map(|guest| &mut guest.nics);
        nics.filter_map(|nic| nic.take_first_silence().then_some(nic.wire.tap)).collect()
    }

    /// The guest on `tap` has tagged these VLANs lately.
    pub fn handle_vlans(&mut self, now: Time, tap: IfIndex, vlans: &[u16]) {
        let guest = self.taps.get(&tap).and_then(|vmid| self.guests.get_mut(vmid));
        let nics = guest.into_iter().flat_map(|guest| &mut guest.nics);
        for nic in nics.filter(|nic| nic.wire.tap == tap) {
            for vlan in vlans {
                nic.confirm_vlan(*vlan, now, &mut self.segments);
            }
        }
    }

    /// The taps on which the segment's broadcast ARP is worth hearing too, to learn its range.
    pub fn listening(&self) -> Vec<IfIndex> {
        let taps = self.unknown_ranges().into_iter().flat_map(|segment| {
            let is_on =
                move |nic: &&NicProbe| nic.interfaces.iter().any(|it| it.segment == segment);
            self.nics().filter(is_on).take(2).map(|nic| nic.wire.tap)
        });
        taps.collect::<BTreeSet<IfIndex>>().into_iter().collect()
    }

    /// The addresses that the conflict check awaits an answer for. It must be heard on a muted link too.
    pub fn claimed(&self) -> impl Iterator<Item = IpAddr> {
        let checking =
            self.guests.values().filter(|guest| matches!(guest.phase, Phase::Checking(_)));
        let claims = checking.flat_map(|guest| &guest.claims.0).map(|claim| claim.ip);
        claims.chain(self.proxies.samples())
    }

    /// The segment of a guest that shows no address, if neither the node nor a DHCP server is known
    /// to be there. The caller can then ask the bridge whether that VLAN leads anywhere.
    pub fn possibly_isolated_segment(&self, report: &GuestReport) -> Option<(&Wire, &Network)> {
        let code = report.problem.as_ref()?.code;
        let nic = self.guests.get(&report.guest.vmid)?.chosen()?;
        let ranges = &self.segments[nic.native()];
        let is_unexplained = matches!(code, ProblemCode::Silent | ProblemCode::NoLease)
            && nic.aborted.is_none()
            && nic.interfaces.iter().filter(|it| it.is_confirmed).count() == 1
            && nic.interfaces.iter().all(|it| it.ipv4.arp.answering_style().is_none());
        let is_lifeless = ranges.network.node.is_empty() && !ranges.has_dhcp_server;
        (is_unexplained && is_lifeless).then_some((&nic.wire, &ranges.network))
    }

    pub fn handle_counters(&mut self, link: IfIndex, counters: TapCounters) {
        if let Some(nic) = self.nic_mut(link)
            && nic.pacer.update(counters)
        {
            nic.note_loss();
        }
    }

    /// The link refused the last `frames` of a [`Transmit`].
    pub fn handle_unsent(&mut self, link: IfIndex, frames: usize) {
        if let Some(nic) = self.nic_mut(link) {
            nic.pacer.forget(frames as u64);
            nic.note_loss();
        }
    }

    /// The driver's socket has dropped frames, which may have come from any link.
    pub fn handle_overflow(&mut self) {
        for guest in self.guests.values_mut() {
            if let Phase::Checking(check) = &mut guest.phase {
                check.repeat();
            }
            guest.nics.iter_mut().for_each(NicProbe::note_loss);
        }
    }

    /// The links that the driver no longer listens to, because they flood it.
    pub fn handle_muted(&mut self, links: &[IfIndex]) {
        let nics = self.guests.values_mut().flat_map(|guest| &mut guest.nics);
        nics.for_each(|nic| nic.muted = links.contains(&nic.wire.tap));
    }

    /// `frame` has all its VLAN tags, also one that the kernel keeps apart from the data.
    pub fn handle_frame(
        &mut self,
        now: Time,
        link: IfIndex,
        direction: FrameDirection,
        frame: &[u8],
    ) {
        let Some(frame) = Frame::parse(frame) else { return };
        if let (FrameDirection::Incoming, Some(answer)) = (direction, AddressReply::of(&frame)) {
            self.handle_reply(link, &frame, answer, now);
        }
        let Some(guest) = self.taps.get(&link).and_then(|vmid| self.guests.get_mut(vmid)) else {
            return;
        };
        match (direction, &frame.payload) {
            (FrameDirection::Incoming, _) => guest.handle(link, &frame, now, &mut self.segments),
            // Learn the subnet only from ARP between two hosts of one /24. A stray address that
            // leaks from inside a guest has no such peer.
            (FrameDirection::Outgoing, Payload::Arp(arp))
                if arp.sender != arp.target
                    && arp.sender.octets()[..3] == arp.target.octets()[..3] =>
            {
                let nic = guest.nic(link).zip(frame.tags.guest_vlan().ok());
                if let Some(interface) = nic.and_then(|(nic, vlan)| nic.interface(vlan)) {
                    self.segments[interface.segment].learn(arp.sender.into());
                }
            }
            (FrameDirection::Outgoing, _) => guest.handle_lease(link, &frame, now),
        }
    }

    /// Does what is due. Returns when to call again, or `None` once every guest has its report.
    pub fn advance(&mut self, now: Time) -> Option<Time> {
        let mut wakes = Vec::new();
        let mut checking = Vec::new();
        for (vmid, guest) in &mut self.guests {
            wakes.extend(guest.advance(now, &self.question, &mut self.segments, &mut self.rng));
            checking.extend(matches!(guest.phase, Phase::Checking(_)).then_some(*vmid));
        }
        self.ask_for_conflicts(now);
        let mut oldest_batch: Option<Time> = None;
        for nic in self.guests.values_mut().flat_map(|guest| &mut guest.nics) {
            wakes.extend(nic.advance_batch(now));
            oldest_batch =
                oldest_batch.into_iter().chain(nic.batch.as_ref().map(|it| it.since)).min();
        }
        for vmid in checking {
            wakes.extend(self.advance_check(vmid, oldest_batch, now));
        }
        self.turn = self.guests.keys().next().copied();
        wakes.into_iter().min().or(self.question.watch.then_some(Time::MAX))
    }

    /// The next frames to send. Between two calls, the driver should hand in what has arrived.
    pub fn poll_transmit(&mut self, now: Time) -> Option<Transmit> {
        if let Some((link, frames)) = self.outbox.pop_first() {
            return Some(Transmit { link, frames });
        }
        let mut rest = self.guests.range_mut(self.turn?..).peekable();
        while let Some((_, guest)) = rest.next() {
            for nic in &mut guest.nics {
                let mut frames = nic.batch_frames(now);
                if frames.is_empty() && matches!(guest.phase, Phase::Asking) {
                    frames = nic.frames(now, &guest.facts, &self.segments);
                }
                if !frames.is_empty() {
                    return Some(Transmit { link: nic.wire.tap, frames });
                }
            }
            self.turn = rest.peek().map(|(vmid, _)| **vmid);
        }
        None
    }

    /// The next report. Each guest gets one, or one for each pass when watching.
    pub fn poll_report(&mut self) -> Option<GuestReport> {
        self.reports.pop_front()
    }

    fn nics(&self) -> impl Iterator<Item = &NicProbe> {
        self.guests.values().flat_map(|guest| &guest.nics)
    }

    fn nic_mut(&mut self, link: IfIndex) -> Option<&mut NicProbe> {
        let guest = self.guests.get_mut(self.taps.get(&link)?)?;
        guest.nics.iter_mut().find(|nic| nic.wire.tap == link)
    }
}
