//! The checks that follow a guest's verdict. They involve the other guests of its segment.

use std::collections::BTreeMap;
use std::net::IpAddr;

use pvelink_model::{Mac, Vmid};

use super::Probe;
use crate::Time;
use crate::conflict::{self, Answer, Batch, Claimant};
use crate::frame::hear::Frame;
use crate::frame::{RawFrame, ask};
use crate::inquiry::{Inquiry, Phase};
use crate::ipv4::{Style, only_v4};
use crate::nic::Nic;
use crate::segments::SegmentId;
use crate::topology::{Link, Network, Port};

/// For how long a guest's own pass says something about it.
const FRESH: Time = Time::from_millis(500);
/// Up to this many questions are written to a tap at once. More make a [`Batch`].
const FEW: usize = 16;

/// An address to check, and the guest that claims it.
type Due = (Vmid, IpAddr);

impl Probe {
    /// Asks each segment who else holds the addresses of the guests whose check has just begun.
    pub(super) fn ask_for_conflicts(&mut self, now: Time) {
        for (segment, due) in self.take_due_claims(now) {
            let network = &self.segments[segment].network;
            let mut holders = Vec::new();
            for node in &network.node {
                let held = due.iter().filter(|(_, ip)| node.net.addr() == *ip);
                holders.extend(held.map(|claim| (*claim, node.mac)));
            }
            for port in network.ports.iter().filter(|port| !port.is_standby) {
                let owner = self.taps.get(&port.link);
                let others = due.iter().copied().filter(|(vmid, _)| owner != Some(vmid));
                let inquiry = owner.and_then(|vmid| self.inquiries.get_mut(vmid));
                let nic =
                    inquiry.and_then(|it| it.nics.iter_mut().find(|nic| nic.wire.tap == port.link));
                if let Some(nic) = nic.filter(|_| due.len() > FEW)
                    && let Some(batch) =
                        batch(nic, network, port, others.clone(), &mut holders, now)
                {
                    nic.batch = Some(batch);
                    continue;
                }
                for (_, ip) in others {
                    self.outbox
                        .entry(port.link)
                        .or_default()
                        .push(conflict::question(network, port, ip));
                }
            }
            for ((vmid, ip), mac) in holders {
                let claims =
                    self.inquiries.get_mut(&vmid).into_iter().flat_map(|it| &mut it.claims.0);
                claims.filter(|claim| claim.ip == ip).for_each(|claim| claim.add_holder(mac, now));
            }
        }
    }

    fn take_due_claims(&mut self, now: Time) -> BTreeMap<SegmentId, Vec<Due>> {
        let mut due = BTreeMap::<SegmentId, Vec<Due>>::new();
        for (vmid, inquiry) in &mut self.inquiries {
            let Phase::Checking(check) = &mut inquiry.phase else { continue };
            if check.since.is_some() {
                continue;
            }
            check.since = Some(now);
            for claim in &mut inquiry.claims.0 {
                if claim.take_if_due(now, check.repeats > 0, &self.proxies) {
                    let segment = self.segments.of(inquiry.shared.chosen, claim.vlan);
                    due.entry(segment).or_default().push((*vmid, claim.ip));
                }
            }
        }
        if !due.is_empty() {
            let claims = self.inquiries.values().flat_map(|inquiry| &inquiry.claims.0);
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
        let inquiry = self.inquiries.get_mut(&vmid)?;
        let Phase::Checking(check) = &mut inquiry.phase else { return None };
        let (tap, ipv6) = (inquiry.shared.chosen, self.question.ipv6);
        let ends = inquiry.claims.0.iter_mut().map(|claim| {
            let segment = self.segments.of(tap, claim.vlan);
            claim.test_holders(&self.segments[segment], &mut self.proxies, now, &mut self.outbox)
        });
        if let Some(end) = ends.max().filter(|end| now < *end) {
            return Some(end);
        }
        if oldest_batch.is_some_and(|batch| check.since.is_some_and(|since| batch <= since)) {
            return Some(Time::MAX);
        }
        let mut report = check.report.clone();
        inquiry.claims.apply(&mut report, ipv6, now, &self.proxies);
        // Only now, or the guest's answer to its ARP could pass for that of a clone.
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
        inquiry.finish(now, &report);
        self.reports.push_back(report);
        self.question.watch.then_some(now)
    }

    /// Shows an answer for an address to each guest that claims the address.
    pub(super) fn hear_answer(&mut self, link: Link, frame: &Frame, answer: Answer, now: Time) {
        self.proxies.hear(frame.tags, answer);
        if !self.claims.contains(&answer.ip) {
            return;
        }
        let owner = self.taps.get(&link);
        for (vmid, Inquiry { claims, nics, shared, subject, .. }) in &mut self.inquiries {
            for claim in claims.0.iter_mut().filter(|claim| claim.ip == answer.ip) {
                if owner == Some(vmid) {
                    claim.hear_own(answer);
                    continue;
                }
                let segment = self.segments.of(shared.chosen, claim.vlan);
                let ranges = &self.segments[segment];
                let mut ports = ranges.network.ports.iter();
                let port = ports.find(|port| (port.link, port.tags) == (link, frame.tags));
                let nic = nics.iter().find(|nic| nic.wire.tap == shared.chosen);
                if let Some((port, Nic { wire, .. })) = port.zip(nic) {
                    let claimant = Claimant { wire, ranges, is_migrating: subject.is_migrating };
                    claim.hear_other(answer, *port, &claimant, now, &mut self.outbox);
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
    nic: &Nic,
    network: &Network,
    port: &Port,
    due: impl Iterator<Item = Due>,
    holders: &mut Vec<(Due, Mac)>,
    now: Time,
) -> Option<Batch> {
    let interface = nic.interface(port.tags.guest_vlan().ok()?)?;
    let is_ready = now < nic.started + FRESH && !nic.muted && nic.batch.is_none();
    let own = interface.ipv4.arp.answered(Style::SelfProbe).next().filter(|_| is_ready)?;
    let self_probe = |ip| port.tags.put_on(ask::self_probe(&nic.wire, ip));
    let (is_alone, mut frames) = (nic.has_only_its_own_mac(), Vec::<RawFrame>::new());
    for (vmid, ip) in due {
        let Some(ipv4) = only_v4(ip).filter(|_| is_alone) else {
            frames.push(conflict::question(network, port, ip));
            continue;
        };
        match interface.says(ipv4) {
            Some(true) => holders.push(((vmid, ip), nic.wire.mac)),
            Some(false) => {}
            None => frames.push(self_probe(ipv4)),
        }
    }
    frames.push(self_probe(own));
    Some(Batch::new(frames, own.into(), now))
}
