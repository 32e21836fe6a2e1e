//! The state machine that a driver runs: every guest asked about, and what they have in common.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use pvelink_model::{GuestReport, Question, Segment, Vmid};

use crate::Time;
use crate::frame::ask;
use crate::frame::hear::{Heard, What};
use crate::inquiry::{Inquiry, Phase, Segments};
use crate::ipv4::only_v4;
use crate::nic::Nic;
use crate::pace::Counters;
use crate::world::{Link, Network, Subject};

/// For how long another guest's sweep stands in for asking it about an address.
const FRESH: Time = Time::from_millis(500);

/// Which way a frame was going, as the node sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Out of a guest, or in from an uplink.
    Incoming,
    /// Towards a guest.
    Outgoing,
}

/// Frames to write to one link, in order.
#[derive(Debug)]
pub struct Transmit {
    pub link: Link,
    pub frames: Vec<Vec<u8>>,
}

/// Answers one [`Question`].
///
/// The driver loops: it hands in frames and counters, calls [`Self::advance`], sends all of
/// [`Self::poll_transmit`], and takes [`Self::poll_report`]. If it sent nothing, it then sleeps
/// until a frame comes or the time that `advance` returned.
#[derive(Debug)]
pub struct Probe {
    question: Question,
    rng: fastrand::Rng,
    segments: Segments,
    inquiries: BTreeMap<Vmid, Inquiry>,
    taps: BTreeMap<Link, Vmid>,
    /// Frames that are too few to need pacing.
    checks: BTreeMap<Link, Vec<Vec<u8>>>,
    /// The guest whose turn it is to send.
    turn: Option<Vmid>,
    reports: VecDeque<GuestReport>,
}

impl Probe {
    pub fn new(question: Question, seed: u64) -> Self {
        Self {
            question,
            rng: fastrand::Rng::with_seed(seed),
            segments: Segments::new(),
            inquiries: BTreeMap::new(),
            taps: BTreeMap::new(),
            checks: BTreeMap::new(),
            turn: None,
            reports: VecDeque::new(),
        }
    }

    /// Sets whom to ask. A guest that is as it was carries on undisturbed.
    pub fn set_world(&mut self, subjects: Vec<Subject>, mut networks: BTreeMap<Segment, Network>) {
        let mut earlier = std::mem::take(&mut self.inquiries);
        self.taps.clear();
        for subject in subjects {
            let vmid = subject.report.guest.vmid;
            for wire in &subject.wires {
                self.taps.insert(wire.tap.link, vmid);
                networks.entry(wire.segment.clone()).or_default();
            }
            let inquiry = match earlier.remove(&vmid) {
                Some(inquiry) if inquiry.subject == subject => inquiry,
                earlier => Inquiry::new(subject, &self.question, earlier),
            };
            self.inquiries.insert(vmid, inquiry);
        }
        for (segment, network) in networks {
            self.segments.entry(segment.clone()).or_default().update(
                &segment,
                network,
                &self.question.subnets,
            );
        }
    }

    /// The taps being asked.
    pub fn taps(&self) -> impl Iterator<Item = Link> {
        self.taps.keys().copied()
    }

    /// The taps on which the segment's broadcast ARP is worth hearing too, to learn its range.
    pub fn listening(&self) -> Vec<Link> {
        let uncharted = self.segments.iter().filter(|(_, ranges)| ranges.is_uncharted());
        let nics = uncharted.flat_map(|(segment, _)| {
            self.nics().filter(move |nic| &nic.wire.segment == segment).take(2)
        });
        nics.map(|nic| nic.wire.tap.link).collect()
    }

    /// The addresses for which an objection is awaited. It must be heard even on a muted link.
    pub fn claimed(&self) -> impl Iterator<Item = Ipv4Addr> {
        let checking =
            self.inquiries.values().filter(|inquiry| matches!(inquiry.phase, Phase::Checking(_)));
        checking.flat_map(|inquiry| inquiry.claims.addresses()).filter_map(only_v4)
    }

    pub fn handle_counters(&mut self, link: Link, counters: Counters) {
        if let Some(nic) = self.nic_mut(link) {
            nic.ipv4.arp.lossy |= nic.pace.update(counters);
        }
    }

    /// The link refused the last `frames` of a [`Transmit`].
    pub fn handle_unsent(&mut self, link: Link, frames: usize) {
        if let Some(nic) = self.nic_mut(link) {
            nic.pace.forget(frames as u64);
            nic.ipv4.arp.lossy = true;
        }
    }

    /// The driver's socket has dropped frames, from who knows whom.
    pub fn handle_overflow(&mut self) {
        for inquiry in self.inquiries.values_mut() {
            if let Phase::Checking(check) = &mut inquiry.phase {
                check.repeat();
            }
        }
        let nics = self.inquiries.values_mut().flat_map(|inquiry| &mut inquiry.nics);
        nics.for_each(|nic| nic.ipv4.arp.lossy = true);
    }

    /// The links that the driver no longer listens to, because they flood it.
    pub fn handle_muted(&mut self, links: &[Link]) {
        let nics = self.inquiries.values_mut().flat_map(|inquiry| &mut inquiry.nics);
        nics.for_each(|nic| nic.muted = links.contains(&nic.wire.tap.link));
    }

    pub fn handle_frame(&mut self, now: Time, link: Link, direction: Direction, frame: &[u8]) {
        let Some(heard) = Heard::parse(frame) else { return };
        if direction == Direction::Incoming {
            self.hear_objection(link, &heard, now);
        }
        let Some(inquiry) = self.taps.get(&link).and_then(|vmid| self.inquiries.get_mut(vmid))
        else {
            return;
        };
        match (direction, &heard.what) {
            (Direction::Incoming, _) => {
                if inquiry.hear(link, &heard, now, &self.segments) {
                    let reset = inquiry.knock(&self.question, &self.segments, true);
                    self.checks.entry(inquiry.shared.chosen).or_default().extend(reset);
                }
            }
            // Two hosts of the segment in one /24. A stray address from inside a guest has no peer.
            (Direction::Outgoing, What::Arp(arp))
                if arp.sender != arp.target
                    && arp.sender.octets()[..3] == arp.target.octets()[..3] =>
            {
                let nic = inquiry.nics.iter().find(|nic| nic.wire.tap.link == link);
                if let Some(ranges) = nic.and_then(|nic| self.segments.get_mut(&nic.wire.segment)) {
                    ranges.learn(arp.sender.into());
                }
            }
            (Direction::Outgoing, _) => inquiry.hear_lease(link, &heard, now, self.question.watch),
        }
    }

    /// Does what is due. Returns when to call again, or `None` once every guest has its report.
    pub fn advance(&mut self, now: Time) -> Option<Time> {
        let mut wakes = Vec::new();
        let mut unchecked = Vec::new();
        for (vmid, inquiry) in &mut self.inquiries {
            wakes.extend(inquiry.advance(now, &self.question, &mut self.segments, &mut self.rng));
            if let Phase::Checking(check) = &mut inquiry.phase
                && check.since.is_none()
            {
                check.since = Some(now);
                unchecked.push(*vmid);
            }
        }
        for vmid in unchecked {
            self.start_check(vmid, now);
        }
        for inquiry in self.inquiries.values_mut() {
            match inquiry.conclude(now, &self.question) {
                Ok(report) => {
                    self.reports.push_back(report);
                    wakes.extend(self.question.watch.then_some(now));
                }
                Err(wake) => wakes.extend(wake),
            }
        }
        self.turn = self.inquiries.keys().next().copied();
        wakes.into_iter().min().or(self.question.watch.then_some(Time::MAX))
    }

    /// The next frames to send. Between two calls, the driver should hand in what has arrived.
    pub fn poll_transmit(&mut self, now: Time) -> Option<Transmit> {
        if let Some((link, frames)) = self.checks.pop_first() {
            return Some(Transmit { link, frames });
        }
        let mut rest = self.inquiries.range_mut(self.turn?..).peekable();
        while let Some((_, inquiry)) = rest.next() {
            for nic in inquiry.nics.iter_mut().filter(|_| matches!(inquiry.phase, Phase::Asking)) {
                let frames = nic.frames(now, &inquiry.shared, &self.segments[&nic.wire.segment]);
                if !frames.is_empty() {
                    return Some(Transmit { link: nic.wire.tap.link, frames });
                }
            }
            self.turn = rest.peek().map(|(vmid, _)| **vmid);
        }
        None
    }

    /// A guest's report: one in all, or one for each pass when watching.
    pub fn poll_report(&mut self) -> Option<GuestReport> {
        self.reports.pop_front()
    }

    /// Knocks on the guest's port, and asks the rest of the segment who else holds its address.
    fn start_check(&mut self, vmid: Vmid, now: Time) {
        let Some(inquiry) = self.inquiries.get_mut(&vmid) else { return };
        let is_repeat = matches!(&inquiry.phase, Phase::Checking(check) if check.repeats > 0);
        let due = inquiry.claims.take_due(now, is_repeat);
        let knock = inquiry.knock(&self.question, &self.segments, false);
        let Some((tap, segment)) =
            inquiry.chosen().map(|nic| (nic.wire.tap.link, nic.wire.segment.clone()))
        else {
            return;
        };
        if !knock.is_empty() {
            self.checks.entry(tap).or_default().extend(knock);
        }
        for ip in due {
            let network = &self.segments[&segment].network;
            let mut holder =
                network.node.iter().find(|node| node.net.addr() == ip).map(|node| node.mac);
            for port in network.ports.iter().filter(|port| self.taps.get(&port.link) != Some(&vmid))
            {
                let other = self.taps.get(&port.link).and_then(|vmid| self.inquiries.get(vmid));
                let nic = other
                    .and_then(|other| other.nics.iter().find(|nic| nic.wire.tap.link == port.link));
                let fresh = nic.filter(|nic| now < nic.started + FRESH && !nic.muted);
                match fresh.and_then(|nic| Some((nic, nic.says(only_v4(ip)?)?))) {
                    Some((nic, true)) => holder = Some(nic.wire.mac),
                    Some((_, false)) => {}
                    None => self.checks.entry(port.link).or_default().push(match ip {
                        IpAddr::V4(ip) => ask::ordinary_arp(port, network.sender_for(ip, port), ip),
                        IpAddr::V6(ip) => ask::tagged(ask::solicitation(port.mac, ip), port.vlan),
                    }),
                }
            }
            if let Some((holder, inquiry)) = holder.zip(self.inquiries.get_mut(&vmid)) {
                inquiry.claims.object(ip, holder, now);
            }
        }
    }

    fn hear_objection(&mut self, link: Link, heard: &Heard, now: Time) {
        let ip: IpAddr = match heard.what {
            What::Arp(arp) if arp.is_reply && !arp.target.is_unspecified() => arp.sender.into(),
            What::Advertised(ip) => ip.into(),
            _ => return,
        };
        for (vmid, inquiry) in &mut self.inquiries {
            let is_claimed = inquiry.claims.addresses().any(|claimed| claimed == ip);
            let is_on_segment = |nic: &Nic| {
                self.segments[&nic.wire.segment].network.ports.iter().any(|port| port.link == link)
            };
            if is_claimed
                && self.taps.get(&link) != Some(vmid)
                && inquiry.chosen().is_some_and(is_on_segment)
            {
                inquiry.claims.object(ip, heard.from, now);
            }
        }
    }

    fn nics(&self) -> impl Iterator<Item = &Nic> {
        self.inquiries.values().flat_map(|inquiry| &inquiry.nics)
    }

    fn nic_mut(&mut self, link: Link) -> Option<&mut Nic> {
        let inquiry = self.inquiries.get_mut(self.taps.get(&link)?)?;
        inquiry.nics.iter_mut().find(|nic| nic.wire.tap.link == link)
    }
}
