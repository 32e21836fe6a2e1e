//! The checks that follow a guest's verdict. They involve the other guests of its segment.

use std::collections::BTreeMap;
use std::net::IpAddr;

use pvelink_model::{Mac, Vmid};

use super::state::Probe;
use crate::conflict::{self, Batch, Claimant};
use crate::frame::{AddressReply, Frame, build};
use crate::guest::{GuestProbe, Phase};
use crate::ipv4::{ArpStyle, only_v4};
use crate::nic::NicProbe;
use crate::segments::SegmentId;
use crate::{IfIndex, Network, Port, RawFrame, Time};

/// For how long the result of a guest's pass may replace a conflict check on that guest.
const PASS_LIFETIME: Time = Time::from_millis(500);
/// Up to this many questions are written to a tap at once. More make a [`Batch`].
const MAX_UNBATCHED: usize = 16;

/// An address to check, and the guest that claims it.
type DueClaim = (Vmid, IpAddr);

impl Probe {
    /// Asks each segment who else holds the addresses of the guests whose check has just begun.
    pub(super) fn ask_for_conflicts(&mut self, now: Time) {
        for (segment, due) in self.take_due_claims(now) {
            let network = &self.segments[segment].network;
            let mut responders = Vec::new();
            for node in &network.node {
                let held = due.iter().filter(|(_, ip)| node.net.addr() == *ip);
                responders.extend(held.map(|claim| (*claim, node.mac)));
            }
            for port in network.ports.iter().filter(|port| !port.is_standby) {
                let owner = self.taps.get(&port.link);
                let others = due.iter().copied().filter(|(vmid, _)| owner != Some(vmid));
                let guest = owner.and_then(|vmid| self.guests.get_mut(vmid));
                let nic =
                    guest.and_then(|it| it.nics.iter_mut().find(|nic| nic.wire.tap == port.link));
                if let Some(nic) = nic.filter(|_| due.len() > MAX_UNBATCHED)
                    && let Some(batch) =
                        batch(nic, network, port, others.clone(), &mut responders, now)
                {
                    nic.batch = Some(batch);
                    continue;
                }
                for (_, ip) in others {
                    let question = conflict::question(network, port, ip);
                    self.outbox.entry(port.link).or_default().push(question);
                }
            }
            for ((vmid, ip), mac) in responders {
                let claims = self.guests.get_mut(&vmid).into_iter().flat_map(|it| &mut it.claims.0);
                claims
                    .filter(|claim| claim.ip == ip)
                    .for_each(|claim| claim.add_responder(mac, now));
            }
        }
    }

    fn take_due_claims(&mut self, now: Time) -> BTreeMap<SegmentId, Vec<DueClaim>> {
        let mut due = BTreeMap::<SegmentId, Vec<DueClaim>>::new();
        for (vmid, guest) in &mut self.guests {
            let Phase::Checking(check) = &mut guest.phase else { continue };
            if check.since.is_some() {
                continue;
            }
            check.since = Some(now);
            for claim in &mut guest.claims.0 {
                if claim.take_if_due(now, check.repeats > 0, &self.proxies) {
                    let segment = self.segments.of(guest.facts.chosen, claim.vlan);
                    due.entry(segment).or_default().push((*vmid, claim.ip));
                }
            }
        }
        if !due.is_empty() {
            let claims = self.guests.values().flat_map(|guest| &guest.claims.0);
            self.claims = claims.map(|claim| claim.ip).collect();
        }
        due
    }

    /// Gives the guest's report once its checks are over. Returns when to come back.
    /// `oldest_batch` is when the oldest batch of questions that is still under way began.
    pub(super) fn advance_check(
        &mut self,
        vmid: Vmid,
        oldest_batch: Option<Time>,
        now: Time,
    ) -> Option<Time> {
        let guest = self.guests.get_mut(&vmid)?;
        let Phase::Checking(check) = &mut guest.phase else { return None };
        let (tap, ipv6) = (guest.facts.chosen, self.question.ipv6);
        let ends = guest.claims.0.iter_mut().map(|claim| {
            let segment = self.segments.of(tap, claim.vlan);
            claim.test_responders(&self.segments[segment], &mut self.proxies, now, &mut self.outbox)
        });
        if let Some(end) = ends.max().filter(|end| now < *end) {
            return Some(end);
        }
        if oldest_batch.is_some_and(|batch| check.since.is_some_and(|since| batch <= since)) {
            return Some(Time::MAX);
        }
        let mut report = check.report.clone();
        guest.claims.apply(&mut report, ipv6, now, &self.proxies);
        // Check the port only after the conflict check. Otherwise the guest's answer to the port
        // check's ARP could be mistaken for a clone's.
        if let Some(port) = check.port.as_mut().filter(|_| report.problem.is_none()) {
            let mut frames = Vec::new();
            let wake = port.advance(now, &mut frames);
            if !frames.is_empty() {
                self.outbox.entry(tap).or_default().extend(frames);
            }
            if wake.is_some() {
                return wake;
            }
            report.problem = port.problem();
        }
        if report.problem.is_some() {
            report.clear_address(ipv6);
            report.provisional = false;
        }
        guest.finish(now, &report);
        self.reports.push_back(report);
        self.question.watch.then_some(now)
    }

    /// Passes a reply for an address to each guest that claims the address.
    pub(super) fn handle_reply(
        &mut self,
        link: IfIndex,
        frame: &Frame,
        answer: AddressReply,
        now: Time,
    ) {
        self.proxies.handle(frame.tags, answer);
        if !self.claims.contains(&answer.ip) {
            return;
        }
        let owner = self.taps.get(&link);
        for (vmid, GuestProbe { claims, nics, facts, target, .. }) in &mut self.guests {
            for claim in claims.0.iter_mut().filter(|claim| claim.ip == answer.ip) {
                if owner == Some(vmid) {
                    claim.handle_own_reply(answer);
                    continue;
                }
                let segment = self.segments.of(facts.chosen, claim.vlan);
                let ranges = &self.segments[segment];
                let mut ports = ranges.network.ports.iter();
                let port = ports.find(|port| (port.link, port.tags) == (link, frame.tags));
                let nic = nics.iter().find(|nic| nic.wire.tap == facts.chosen);
                if let Some((port, NicProbe { wire, .. })) = port.zip(nic) {
                    let claimant = Claimant { wire, ranges, is_migrating: target.is_migrating };
                    claim.handle_other_reply(answer, *port, &claimant, now, &mut self.outbox);
                }
            }
        }
    }
}

/// The questions for a guest that has just answered our self-probes, or `None` for any other guest.
///
/// A self-probe costs the guest's kernel half as much as ordinary ARP, and its sweep may have settled
/// the question already. But neither reaches a container or VM inside it that has a MAC of its own.
fn batch(
    nic: &NicProbe,
    network: &Network,
    port: &Port,
    due: impl Iterator<Item = DueClaim>,
    responders: &mut Vec<(DueClaim, Mac)>,
    now: Time,
) -> Option<Batch> {
    let interface = nic.interface(port.tags.guest_vlan().ok()?)?;
    let is_ready = now < nic.started + PASS_LIFETIME && !nic.muted && nic.batch.is_none();
    let own = interface.ipv4.arp.answered(ArpStyle::SelfProbe).next().filter(|_| is_ready)?;
    let self_probe = |ip| port.tags.put_on(build::self_probe(&nic.wire, ip));
    let (is_alone, mut frames) = (nic.has_only_its_own_mac(), Vec::<RawFrame>::new());
    for (vmid, ip) in due {
        let Some(ipv4) = only_v4(ip).filter(|_| is_alone) else {
            frames.push(conflict::question(network, port, ip));
            continue;
        };
        match interface.holds_address(ipv4) {
            Some(true) => responders.push(((vmid, ip), nic.wire.mac)),
            Some(false) => {}
            None => frames.push(self_probe(ipv4)),
        }
    }
    frames.push(self_probe(own));
    Some(Batch::new(frames, own.into(), now))
}
