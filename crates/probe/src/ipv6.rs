//! One IPv6 pass on one interface. A subnet is too large to sweep, so it gathers candidates, and puts
//! each to the guest in a neighbour solicitation.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv6Addr};

use pvelink_model::is_reportable;

use crate::context::InterfaceView;
use crate::frame::{Payload, build, eui64, halves, joined};
use crate::{RawFrame, SILENCE_TIMEOUT, STEP_TIMEOUT, Time};

/// The limit on what a guest's answers can make the pass store or ask.
const LIMIT: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Ipv6Pass {
    started: Time,
    /// How often the probes have been sent. They go twice, in case of a loss.
    rounds: u32,
    ends: Time,
    nonce: u16,
    pub frames: VecDeque<RawFrame>,
    asked: BTreeSet<Ipv6Addr>,
    /// The last 24 bits of each address. That is all of a typical DHCPv6 or static one.
    suffixes: BTreeSet<u64>,
    /// The interface id of the link-local address, which some systems use in every prefix.
    pub link_id: Option<u64>,
    /// The address from which the guest answered a ping.
    pub preferred: Option<Ipv6Addr>,
    /// Whether to ping again: the guest may have come to prefer an address that it took since.
    is_ping_due: bool,
    pub held: BTreeSet<Ipv6Addr>,
}

impl Ipv6Pass {
    pub fn new(now: Time, nonce: u16) -> Self {
        Self { started: now, ends: now + SILENCE_TIMEOUT, nonce, ..Self::default() }
    }

    /// Queues whatever is due. Returns `None` if the pass is over, and else when to come back.
    pub fn advance(&mut self, now: Time, view: &InterfaceView) -> Option<Time> {
        let from = view.wire.tap_mac;
        let second_round = self.started + SILENCE_TIMEOUT / 2;
        if self.rounds == 0 || self.rounds == 1 && now >= second_round {
            self.rounds += 1;
            self.asked.clone_from(&self.held);
            self.is_ping_due = self.preferred.is_none();
            self.frames.extend(self.link_id.is_none().then(|| build::listener_query(from)));
        }
        if std::mem::take(&mut self.is_ping_due) {
            self.frames.push_back(build::ping_all_nodes(from, false, self.nonce));
            if !view.facts.windows {
                self.frames.push_back(build::ping_all_nodes(from, true, self.nonce));
            }
        }
        for ip in self.candidates(view) {
            if is_reportable(ip.into()) && self.asked.len() < 2 * LIMIT && self.asked.insert(ip) {
                self.frames.push_back(build::solicitation(from, ip));
            }
        }
        if !self.frames.is_empty() {
            self.ends = self.ends.max(now + STEP_TIMEOUT);
        }
        Some(if self.rounds == 1 { second_round } else { self.ends }).filter(|wake| now < *wake)
    }

    fn candidates(&self, view: &InterfaceView) -> Vec<Ipv6Addr> {
        let suggested =
            view.suggested().filter_map(|ip| if let IpAddr::V6(ip) = ip { Some(ip) } else { None });
        let mut candidates: Vec<Ipv6Addr> = suggested.chain(self.preferred).collect();
        let prefixes = candidates.iter().map(|ip| halves(*ip).0).chain(view.ranges.ipv6_prefixes());
        for prefix in prefixes.collect::<BTreeSet<u64>>() {
            let derived = [eui64(view.wire.mac)].into_iter().chain(self.link_id);
            let ids = derived.chain(self.suffixes.iter().copied());
            candidates.extend(ids.filter(|id| *id != 0).map(|id| joined(prefix, id)));
        }
        candidates
    }

    /// Handles a frame that came from the NIC's MAC.
    pub fn handle(&mut self, payload: &Payload) {
        match *payload {
            Payload::Ping { source: IpAddr::V6(ip), nonce, .. }
                if nonce == self.nonce && is_reportable(ip.into()) =>
            {
                self.preferred = Some(ip);
            }
            Payload::Advertised(ip) if self.asked.contains(&ip) => {
                let is_new = self.held.insert(ip);
                if is_new && self.held.len() > 1 {
                    (self.preferred, self.is_ping_due) = (None, true);
                }
            }
            Payload::Listening { source, ref suffixes } => {
                self.link_id =
                    source.is_unicast_link_local().then_some(halves(source).1).or(self.link_id);
                self.suffixes.extend(suffixes.iter().take(LIMIT - self.suffixes.len()));
            }
            _ => {}
        }
    }
}
