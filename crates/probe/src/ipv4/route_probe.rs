//! On a crowded segment: learning a guest's preferred addresses without involving its gateway.
//!
//! A guest answers the source probe through its gateway, and may have to broadcast ARP for that
//! first. With 200 guests on a bridge, those are 40,000 deliveries. So there we sweep first, and
//! then send a probe whose answer goes straight to the node. Only a guest whose answer leaves a doubt
//! gets the source probe too.

use std::net::Ipv4Addr;

use crate::RawFrame;
use crate::context::InterfaceView;
use crate::frame::build;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum RouteProbe {
    #[default]
    Undecided,
    /// It follows the sweep. The source probe waits.
    Planned,
    /// It has gone out with this nonce. The source probe still waits.
    Sent(u16),
    Over,
}

impl RouteProbe {
    /// Plans a route probe if the guests' broadcasts could cost more than the sweep that it needs.
    pub fn decide(&mut self, view: &InterfaceView) {
        if *self != Self::Undecided {
            return;
        }
        let network = &view.ranges.network;
        let swept: usize = view.small_blocks().map(|block| block.hosts().count()).sum();
        let is_crowded =
            view.ranges.large.is_empty() && (1..=network.ports.len() * 2).contains(&swept);
        let is_simple = view.facts.has_one_interface && network.node_ipv4_count() == 1;
        let is_planned = is_crowded && is_simple && view.may_self_probe() && !view.facts.is_watch;
        *self = if is_planned { Self::Planned } else { Self::Over };
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Self::Planned | Self::Sent(_))
    }

    /// Call this once the barrier is done. `own` is an address that the guest has answered for.
    /// Returns the frames to send, or none if the route probe is over.
    pub fn advance(
        &mut self,
        own: Option<Ipv4Addr>,
        view: &InterfaceView,
        rng: &mut fastrand::Rng,
    ) -> Vec<RawFrame> {
        let own = own.filter(|_| *self == Self::Planned);
        let Some((own, node)) =
            own.and_then(|ip| Some((ip, view.ranges.network.neighbour_of(ip)?)))
        else {
            *self = Self::Over;
            return Vec::new();
        };
        let nonce = rng.u16(..);
        *self = Self::Sent(nonce);
        // The ARP teaches the guest the node's MAC, so that it need not ask the LAN.
        vec![build::ordinary_arp(node, own), build::route_probe(view.wire.mac, node, nonce, rng)]
    }
}
