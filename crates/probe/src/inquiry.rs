//! One guest that is being asked: a pass on all its NICs, a verdict, and a last check.

use std::collections::BTreeMap;
use std::net::IpAddr;

use pvelink_model::{GuestReport, Question, Segment};

use crate::check::{Check, Claims};
use crate::frame::hear::{Heard, What};
use crate::frame::{Frame, ask};
use crate::ipv4::Asker;
use crate::nic::{Nic, Shared};
use crate::ranges::Ranges;
use crate::verdict::{self, Witness};
use crate::world::{Link, Sender, Subject};
use crate::{SILENCE, Time};

pub(crate) type Segments = BTreeMap<Segment, Ranges>;

/// While watching: how often a guest that has an address is asked again.
const RECHECK: Time = Time::from_secs(2);
/// While watching: how often a silent guest gets a sweep of a large range.
const BLIND_SWEEP: Time = Time::from_secs(5);
/// How many of a guest's addresses are also asked about on its other NICs.
const CROSS_CHECKED: usize = 64;

#[derive(Debug)]
pub(crate) enum Phase {
    Resting { until: Time },
    Asking,
    Checking(Box<Check>),
    Done,
}

#[derive(Debug)]
pub(crate) struct Inquiry {
    pub subject: Subject,
    pub nics: Vec<Nic>,
    pub shared: Shared,
    pub phase: Phase,
    pub claims: Claims,
    next_blind_sweep: Time,
}

impl Inquiry {
    /// Keeps what `earlier` remembers of the NICs that are still the same.
    pub fn new(subject: Subject, question: &Question, earlier: Option<Self>) -> Self {
        let mut earlier = earlier.map(|inquiry| inquiry.nics).unwrap_or_default();
        let nics = subject.wires.iter().map(|wire| {
            let same = earlier
                .iter()
                .position(|nic| (nic.wire.tap.link, nic.wire.mac) == (wire.tap.link, wire.mac));
            same.map_or_else(
                || Nic::new(wire.clone()),
                |at| Nic { wire: wire.clone(), ..earlier.swap_remove(at) },
            )
        });
        let chosen = subject.wires.iter().find(|wire| Some(wire.id) == subject.report.nic);
        let shared = Shared {
            known: question.known_for(subject.report.guest.vmid).take(8).collect(),
            windows: subject.windows,
            chosen: chosen.map_or(0, |wire| wire.tap.link),
            ..Shared::default()
        };
        let mut nics: Vec<Nic> = nics.collect();
        for nic in &mut nics {
            nic.memory.other_mac = nic.memory.other_mac.or(nic.wire.other_mac);
        }
        Self {
            subject,
            nics,
            shared,
            phase: Phase::Resting { until: Time::ZERO },
            claims: Claims::default(),
            next_blind_sweep: Time::ZERO,
        }
    }

    pub fn chosen(&self) -> Option<&Nic> {
        self.nics.iter().find(|nic| nic.wire.tap.link == self.shared.chosen)
    }

    /// Moves on as far as [`Phase::Checking`], and returns when to come back.
    pub fn advance(
        &mut self,
        now: Time,
        question: &Question,
        segments: &mut Segments,
        rng: &mut fastrand::Rng,
    ) -> Option<Time> {
        match self.phase {
            Phase::Resting { until } if now < until => return Some(until),
            Phase::Resting { .. } => self.start_pass(now, question, rng),
            Phase::Asking => {}
            Phase::Checking(_) | Phase::Done => return None,
        }
        if self.nics.len() > 1 {
            self.shared.answered = self
                .nics
                .iter()
                .flat_map(|nic| nic.held(self.shared.windows))
                .take(CROSS_CHECKED)
                .collect();
        }
        let mut wake: Option<Time> = None;
        for nic in &mut self.nics {
            let ranges = segments.entry(nic.wire.segment.clone()).or_default();
            wake = wake.into_iter().chain(nic.advance(now, &self.shared, ranges, rng)).min();
            // Its silent neighbours are probably in the same subnet.
            let own = nic.memory.lease.into_iter().chain(nic.ipv4.far);
            own.for_each(|ip| ranges.learn(ip.into()));
        }
        if wake.is_none() && self.subject.is_neighbour {
            self.phase = Phase::Done;
        } else if wake.is_none() {
            let report = self.verdict(now, question, segments);
            let claim = |ipv6: bool| {
                let is_asked = !question.watch && (question.ipv6 || !ipv6);
                report.address(ipv6).or(self.lost_address(&report, ipv6).filter(|_| is_asked))
            };
            let claims: Vec<IpAddr> = [false, true].into_iter().filter_map(claim).collect();
            self.claims.set(&claims);
            let on_link = self
                .chosen()
                .zip(report.ipv4)
                .and_then(|(nic, ip)| segments[&nic.wire.segment].network.neighbour_of(ip));
            let can_answer =
                question.ipv6 || on_link.is_some() || self.shared.default_route.is_some();
            self.phase = Phase::Checking(Box::new(Check::new(report, rng.u32(..), can_answer)));
        }
        wake
    }

    fn start_pass(&mut self, now: Time, question: &Question, rng: &mut fastrand::Rng) {
        self.nics
            .iter_mut()
            .for_each(|nic| nic.start_pass(now, question.ipv6.then(|| rng.u16(..))));
        self.shared.default_route = None;
        self.shared.may_sweep_blindly = now >= self.next_blind_sweep;
        self.phase = Phase::Asking;
    }

    fn verdict(&mut self, now: Time, question: &Question, segments: &Segments) -> GuestReport {
        if self.shared.may_sweep_blindly {
            self.next_blind_sweep = now + BLIND_SWEEP;
        }
        for nic in &mut self.nics {
            if nic.memory.lease.is_some_and(|lease| nic.held(self.shared.windows).contains(&lease))
            {
                nic.memory.close_exchange();
            }
        }
        let witnesses = self
            .nics
            .iter()
            .map(|nic| Witness { nic, view: nic.view(&self.shared, &segments[&nic.wire.segment]) });
        let mut report = self.subject.report.clone();
        verdict::fill(&mut report, &witnesses.collect::<Vec<_>>(), question.ipv6, now);
        if let Some(nic) = self.nics.iter_mut().find(|nic| nic.wire.tap.link == self.shared.chosen)
        {
            [false, true]
                .into_iter()
                .filter_map(|ipv6| report.address(ipv6))
                .for_each(|ip| nic.memory.suggest(ip));
        }
        report
    }

    fn lost_address(&self, report: &GuestReport, ipv6: bool) -> Option<IpAddr> {
        let listed = &report.chosen_nic()?.addresses;
        let lost = self
            .shared
            .known
            .iter()
            .filter(|ip| !listed.iter().any(|it| it.verified && it.ip == **ip));
        lost.copied().find(|ip| ip.is_ipv6() == ipv6)
    }

    /// The frames that open a connection to the port asked for, or reset it.
    pub fn knock(&self, question: &Question, segments: &Segments, reset: bool) -> Vec<Frame> {
        let (Phase::Checking(check), Some(nic), Some(port)) =
            (&self.phase, self.chosen(), question.port)
        else {
            return Vec::new();
        };
        let (tap, mut frames) = (&nic.wire.tap, Vec::new());
        let Some(ip) = check.report.address(question.ipv6) else { return frames };
        let mut sender = Sender { mac: tap.mac, ip: 0.into() };
        if let IpAddr::V4(ip) = ip {
            sender = segments[&nic.wire.segment].network.sender_for(ip, tap);
            frames.extend((!reset).then(|| ask::ordinary_arp(tap, sender, ip)));
        }
        frames.push(ask::tcp(nic.wire.mac, sender, (ip, port), check.sequence, reset));
        frames
    }

    /// Ends the check and gives the report, or says when to come back.
    pub fn conclude(
        &mut self,
        now: Time,
        question: &Question,
    ) -> Result<GuestReport, Option<Time>> {
        let Phase::Checking(check) = &self.phase else { return Err(None) };
        let report = check.conclude(now, &self.claims, question).map_err(Some)?;
        let started = self.chosen().map_or(now, |nic| nic.started);
        let until = if report.problem.is_none() { now + RECHECK } else { started + SILENCE };
        self.phase = if question.watch { Phase::Resting { until } } else { Phase::Done };
        Ok(report)
    }

    /// Takes in a frame that came out of the guest. Says whether it accepted our connection.
    pub fn hear(&mut self, link: Link, heard: &Heard, now: Time, segments: &Segments) -> bool {
        let far_nonce =
            |nonce: u16| self.nics.iter().any(|nic| nic.ipv4.asker(nonce) == Some(Asker::Far));
        let left_by_default_route = matches!(heard.what, What::Ping { nonce, is_error: true, source } if source.is_ipv4() && far_nonce(nonce));
        let Some(nic) = self.nics.iter_mut().find(|nic| nic.wire.tap.link == link) else {
            return false;
        };
        nic.hear(heard, now, &self.shared, &segments[&nic.wire.segment]);
        if left_by_default_route {
            self.shared.default_route = Some(link);
        }
        match (&heard.what, &mut self.phase) {
            (What::Tcp { sequence, accepted }, Phase::Checking(check))
                if *sequence == check.sequence =>
            {
                check.port_accepted.replace(*accepted).is_none() && *accepted
            }
            _ => false,
        }
    }

    /// Takes in a lease on its way to the guest. Whatever was found before it is out of date.
    pub fn hear_lease(&mut self, link: Link, heard: &Heard, now: Time, watching: bool) {
        let What::Leased { client, ip } = heard.what else { return };
        let nic =
            self.nics.iter_mut().find(|nic| (nic.wire.tap.link, nic.wire.mac) == (link, client));
        // Not more than once a pause, or forged leases could keep a pass from ever ending.
        if nic.is_some_and(|nic| nic.memory.leased(ip, now) && now >= nic.started + crate::PAUSE)
            && watching
        {
            self.phase = Phase::Resting { until: now + crate::PAUSE };
        }
    }
}
