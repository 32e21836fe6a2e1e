//! One pass's search for the VLAN interfaces that a guest has not shown by itself.
//!
//! A guest that answers untagged gets a frame or two on each VLAN that it might use, and a whole pass
//! only where those draw an answer. Most guests on a VLAN-aware bridge tag nothing, and this costs
//! them no waiting. A silent guest has to be waited for anyway, so it gets a pass on each VLAN.

use std::collections::VecDeque;
use std::net::Ipv4Addr;

use crate::context::NicContext;
use crate::frame::build;
use crate::interface::Interface;
use crate::ipv4::ArpStyle;
use crate::ranges::block_around;
use crate::snapshot::{Sender, Wire};
use crate::{RawFrame, Tags};

/// The most VLANs that get a pass although the guest has not shown that it uses them.
const MAX_TRIED: usize = 32;
/// The most VLANs on which a guest is tested for an interface.
const MAX_TESTED: usize = 128;
/// The most subnets that a guest is made to show the route to.
const MAX_TRACED: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct VlanSearch {
    pub has_begun: bool,
    has_followed_up: bool,
    pub frames: VecDeque<RawFrame>,
    /// The VLANs that have had a self-probe, and no source probe yet.
    self_probed: Vec<u16>,
    /// The nonce of the source probe that went to each VLAN.
    nonces: Vec<(u16, u16)>,
}

impl VlanSearch {
    /// Queues the tests, and returns the VLANs that should get a pass instead. The untagged interface
    /// is the first of `interfaces`. It has either answered or had its time.
    pub fn begin(
        &mut self,
        interfaces: &[Interface],
        context: NicContext,
        rng: &mut fastrand::Rng,
    ) -> Vec<u16> {
        self.has_begun = true;
        let NicContext { facts, segments, wire, .. } = context;
        let untagged = &interfaces[0].ipv4.arp;
        let is_silent = untagged.answering_style().is_none();
        let mut candidates = segments.candidates(wire);
        let mut tried = Vec::new();
        if is_silent || !facts.primary_only {
            tried.append(&mut candidates.explicit);
        }
        if is_silent && facts.may_sweep_blindly {
            tried.append(&mut candidates.others);
        }
        let is_new = |vlan: &u16| interfaces.iter().all(|it| it.vlan != Some(*vlan));
        tried.retain(is_new);
        let rest = tried.split_off(tried.len().min(MAX_TRIED));
        // Windows' drivers take the tag off any frame, so it would seem to be on every VLAN.
        if facts.windows || is_silent && !facts.may_sweep_blindly {
            return tried;
        }
        let tested = candidates.explicit.into_iter().chain(rest).chain(candidates.others);
        for vlan in tested.filter(is_new).take(MAX_TESTED) {
            // Linux answers ARP on any interface for any of its addresses.
            if let Some(own) = untagged.answered(ArpStyle::SelfProbe).next() {
                self.frames
                    .push_back(Tags::of_guest(Some(vlan)).put_on(build::self_probe(wire, own)));
                self.self_probed.push(vlan);
            } else {
                self.send_source_probe(wire, vlan, rng);
            }
        }
        tried
    }

    /// Once every pass is over: queues the tests that can cost the LAN frames, if they are needed.
    pub fn follow_up(
        &mut self,
        interfaces: &[Interface],
        context: NicContext,
        rng: &mut fastrand::Rng,
    ) {
        let untagged = &interfaces[0].ipv4.arp;
        let Some(own) = untagged.answered(ArpStyle::SelfProbe).next() else { return };
        if std::mem::replace(&mut self.has_followed_up, true) {
            return;
        }
        // A guest with `arp_ignore` does not answer self-probes on other interfaces, so try source
        // probes.
        if !interfaces[1..].iter().any(|it| it.ipv4.arp.has_answered(ArpStyle::SelfProbe, own)) {
            for vlan in std::mem::take(&mut self.self_probed) {
                self.send_source_probe(context.wire, vlan, rng);
            }
        }
        let has_tagged = interfaces[1..].iter().any(|interface| interface.is_confirmed);
        if has_tagged || context.segments.is_trunk(context.wire.tap) {
            self.trace_subnets(interfaces, context);
        }
    }

    /// The error comes by the default route, but only if the guest has an interface on `vlan`.
    fn send_source_probe(&mut self, wire: &Wire, vlan: u16, rng: &mut fastrand::Rng) {
        let nonce = rng.u16(..);
        self.frames
            .push_back(Tags::of_guest(Some(vlan)).put_on(build::far_probe(wire, true, nonce, rng)));
        self.nonces.push((nonce, vlan));
    }

    /// An address that answers untagged, in a subnet that no VLAN is known to have, may be on a VLAN
    /// that nothing names. A source probe from that subnet's network address, which no host has,
    /// makes the guest send ARP for it with the subnet's tag.
    fn trace_subnets(&mut self, interfaces: &[Interface], context: NicContext) {
        let untagged = interfaces[0].view(context);
        let is_placed = |ip: Ipv4Addr| {
            interfaces.iter().any(|interface| {
                let ranges = &context.segments[interface.segment];
                let mut sources = interface.ipv4.sources();
                ranges.surely_contains(ip)
                    || ranges.is_in_use(ip)
                    || interface.observations.has_used(ip)
                    || sources.any(|source| block_around(ip).contains(&source))
            })
        };
        let is_named = |ip: Ipv4Addr| untagged.suggested().any(|suggested| suggested == ip);
        let answered = interfaces[0].ipv4.arp.answered(ArpStyle::SelfProbe);
        let doubtful =
            answered.filter(|ip| (untagged.is_in_range(*ip) || is_named(*ip)) && !is_placed(*ip));
        let mut subnets: Vec<Ipv4Addr> =
            doubtful.map(|ip| untagged.ranges.subnet_around(ip).network()).collect();
        subnets.dedup();
        for ip in subnets.into_iter().take(MAX_TRACED) {
            let sender = Sender { mac: context.wire.tap_mac, ip };
            self.frames.push_back(build::source_probe(context.wire.mac, sender, true, 0));
        }
    }

    /// The VLAN that the source probe with `nonce` went to.
    pub fn vlan_of(&self, nonce: u16) -> Option<u16> {
        self.nonces.iter().find(|(sent, _)| *sent == nonce).map(|(_, vlan)| *vlan)
    }
}
