//! One IPv4 pass on one interface, which decides what probe to send next.

mod arp;
mod route_probe;

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use pvelink_model::is_reportable;

use crate::context::InterfaceView;
use crate::frame::{Arp, build};
use crate::observations::Observations;
use crate::ranges::block_around;
use crate::snapshot::Sender;
use crate::{RawFrame, SILENCE_TIMEOUT, STEP_TIMEOUT, Time};
use arp::ArpRequests;
pub(crate) use arp::ArpStyle;
use route_probe::RouteProbe;

/// How often a sweep is repeated after a loss.
const REPEATS: u8 = 2;
/// How many of a guest's addresses get follow-up probes of their own.
const MAX_SINGLED_OUT: usize = 8;

/// How long a guest gets to show its primary address, before the sweep starts after all.
const QUICK_ANSWER: Time = Time::from_millis(10);
const MIN_WAIT: Time = Time::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum SweepDecision {
    Yes,
    No,
    Undecided { until: Time },
}

/// The sender that a source probe claims. A source probe draws an ICMP error, whose source is the
/// address that the guest prefers towards that sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeOrigin {
    /// A reserved address, which the guest answers through its default route.
    Far,
    /// The node, which it answers through its subnet's route.
    Near,
}

#[derive(Debug, Default)]
pub(crate) struct Ipv4Pass {
    pub arp: ArpRequests,
    pub started: Time,
    /// Frames other than ARP questions. They go first.
    frames: VecDeque<RawFrame>,
    nonces: Vec<(u16, ProbeOrigin)>,
    route_probe: RouteProbe,
    /// When the timeouts of the far source probe start.
    far_started: Time,
    far_sent: Option<Time>,
    near_sent: Option<Time>,
    /// The source addresses of the guest's errors to the far and the near probe, if probe and error
    /// both used this tap.
    pub far: Option<Ipv4Addr>,
    pub near: Option<Ipv4Addr>,
    /// Addresses whose answer to a ping left by this NIC.
    pub echoed: BTreeSet<Ipv4Addr>,
    uses_ordinary_arp: bool,
    rechecked: bool,
    repeats: u8,
    /// Whether every range has been swept with nothing lost.
    pub finished: bool,
}

impl Ipv4Pass {
    pub fn new(now: Time) -> Self {
        Self { arp: ArpRequests::new(now), started: now, far_started: now, ..Self::default() }
    }

    /// Queues whatever is due. Returns `None` if the pass is over, and else when to come back.
    pub fn advance(
        &mut self,
        now: Time,
        view: &InterfaceView,
        rng: &mut fastrand::Rng,
    ) -> Option<Time> {
        self.route_probe.decide(view);
        let mut far_wait = self.send_far_probe(now, view, rng);
        let named = self.has_primary(view);
        if named && self.arp.has_long_sweep() {
            self.arp.start_over();
        }
        loop {
            let style = self.style(view);
            let sweep = self.sweep_decision(now, style, view);
            self.queue_arp(style, sweep == SweepDecision::Yes, view);
            if let SweepDecision::Undecided { until } = sweep {
                return Some(until);
            }
            if sweep == SweepDecision::No {
                self.send_near_probe(now, style, true, view, rng);
            }
            let silence = if style == ArpStyle::SelfProbe {
                STEP_TIMEOUT
            } else {
                SILENCE_TIMEOUT.saturating_sub(STEP_TIMEOUT)
            };
            if let Some(wake) = self.arp.settle(now, silence) {
                return Some(wake.min(far_wait.unwrap_or(Time::MAX)));
            }
            if self.route_probe.is_pending() {
                let frames = self.route_probe.advance(self.arp.answered(style).next(), view, rng);
                if !frames.is_empty() {
                    self.frames.extend(frames);
                    self.arp.renew_barrier();
                    continue;
                }
                self.far_started = now;
                far_wait = self.send_far_probe(now, view, rng);
            }
            let is_answering = self.arp.answering_style().is_some();
            if !is_answering && style == ArpStyle::SelfProbe {
                self.uses_ordinary_arp = true;
                continue;
            }
            if is_answering && self.needs_repeat(style) {
                self.arp.start_over();
                continue;
            }
            if sweep == SweepDecision::Yes && self.send_near_probe(now, style, false, view, rng) {
                continue;
            }
            if sweep == SweepDecision::No
                && self.sweep_decision(now, style, view) != SweepDecision::No
            {
                continue;
            }
            let has_rival = self.arp.answered(style).any(|ip| Some(ip) != self.far);
            let near_wait = self.near_sent.filter(|_| has_rival && self.near.is_none());
            let near_wait = near_wait.map(|sent| sent + STEP_TIMEOUT).filter(|end| now < *end);
            let far_timeout = if view.facts.windows { STEP_TIMEOUT } else { SILENCE_TIMEOUT };
            let far_wait = far_wait.filter(|_| now < self.far_started + far_timeout);
            if let Some(wake) = near_wait.into_iter().chain(far_wait).min() {
                return Some(wake);
            }
            let sweeps_all = view.is_chosen()
                && view.is_confirmed
                && !named
                && (is_answering || view.facts.may_sweep_blindly);
            if sweeps_all && self.sweep_large(style, view) {
                continue;
            }
            self.finished = sweep == SweepDecision::Yes
                && !self.arp.lossy
                && (sweeps_all || view.ranges.large.is_empty());
            return None;
        }
    }

    /// Whether to search for the guest's other addresses. A caller that wants only the primary does
    /// without them if they cannot change it: the primary is named, or the guest sends from it both
    /// to the world and to the node.
    fn sweep_decision(&self, now: Time, style: ArpStyle, view: &InterfaceView) -> SweepDecision {
        let is_simple =
            view.facts.has_one_interface && view.observations.boot_rom.lease(false).is_none();
        if !view.facts.primary_only
            || !is_simple
            || style != ArpStyle::SelfProbe
            || self.arp.has_swept()
            || self.route_probe.is_pending()
        {
            return SweepDecision::Yes;
        }
        let has_answered = |ip: &Ipv4Addr| self.arp.has_answered(style, *ip);
        if self.has_named_answer(style, view) {
            return SweepDecision::No;
        }
        let network = &view.ranges.network;
        let Some(far) = self.far.filter(has_answered) else {
            let is_unasked = self.far.is_some_and(|far| !self.arp.was_asked(style, far));
            let until = self.arp.last_sent + QUICK_ANSWER;
            let is_pending = is_unasked || self.is_sending() || now < until;
            return if is_pending {
                SweepDecision::Undecided { until: until.max(now + MIN_WAIT) }
            } else {
                SweepDecision::Yes
            };
        };
        let node_disagrees =
            self.near_sent.is_some() && self.arp.is_past_barrier() && self.near != Some(far);
        match network.node_ipv4_count() {
            0 => SweepDecision::No,
            1 if network.neighbour_of(far).is_some() && !node_disagrees => SweepDecision::No,
            _ => SweepDecision::Yes,
        }
    }

    /// Self-probes, unless they are unsafe for this guest or have been met with silence, as on BSD.
    fn style(&self, view: &InterfaceView) -> ArpStyle {
        let by_default = if self.uses_ordinary_arp || !view.may_self_probe() {
            ArpStyle::Ordinary
        } else {
            ArpStyle::SelfProbe
        };
        self.arp.answering_style().unwrap_or(by_default)
    }

    /// Whether the guest has answered for an address that is named for this NIC, or that it sends
    /// from.
    fn has_primary(&self, view: &InterfaceView) -> bool {
        self.arp.answering_style().is_some_and(|style| {
            self.has_named_answer(style, view)
                || self.sources().any(|ip| self.arp.has_answered(style, ip))
        })
    }

    fn has_named_answer(&self, style: ArpStyle, view: &InterfaceView) -> bool {
        view.named().filter_map(only_v4).any(|ip| self.arp.has_answered(style, ip))
    }

    pub fn sources(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.far.into_iter().chain(self.near.filter(|near| Some(*near) != self.far))
    }

    /// Asks about each suggested address, and sweeps the small ranges if `sweeps`.
    fn queue_arp(&mut self, style: ArpStyle, sweeps: bool, view: &InterfaceView) {
        let suggested: Vec<Ipv4Addr> =
            view.suggested().filter_map(only_v4).chain(self.sources()).collect();
        for ip in suggested.iter().chain(&view.facts.answered) {
            self.arp.ask(style, *ip);
        }
        if !sweeps {
            return;
        }
        view.small_blocks().for_each(|block| self.arp.sweep(style, block));
        for &ip in &suggested {
            if self.arp.has_answered(style, ip)
                && !view.small_blocks().any(|block| block.contains(&ip))
            {
                self.arp.sweep(style, block_around(ip));
            }
        }
        if style == ArpStyle::Ordinary && view.may_self_probe() {
            // It may be a Linux guest that has only just come up, or one that answers by proxy.
            let late: Vec<Ipv4Addr> =
                self.arp.answered(style).take(MAX_SINGLED_OUT).chain(suggested).collect();
            for ip in late {
                self.arp.ask(ArpStyle::SelfProbe, ip);
            }
        }
    }

    /// Whether to sweep again. An ordinary ARP sweep always runs twice, because it matters whether
    /// an answer is the only one. Any sweep is repeated after a loss.
    fn needs_repeat(&mut self, style: ArpStyle) -> bool {
        if style == ArpStyle::Ordinary && !std::mem::replace(&mut self.rechecked, true) {
            return true;
        }
        let repeats = self.arp.lossy && self.repeats < REPEATS;
        self.repeats += u8::from(repeats);
        repeats
    }

    /// Queues the large ranges, and says whether that left anything to ask.
    fn sweep_large(&mut self, style: ArpStyle, view: &InterfaceView) -> bool {
        let silent_so_far = self.arp.answering_style().is_none() && view.may_self_probe();
        for style in silent_so_far.then_some(ArpStyle::SelfProbe).into_iter().chain([style]) {
            view.ranges.large.iter().for_each(|block| self.arp.sweep(style, *block));
            if self.arp.is_sending() {
                return true;
            }
        }
        false
    }

    /// Sends the source probe until it is answered. Returns when it is next due.
    fn send_far_probe(
        &mut self,
        now: Time,
        view: &InterfaceView,
        rng: &mut fastrand::Rng,
    ) -> Option<Time> {
        let default_route = view.facts.default_route;
        let is_elsewhere = default_route.is_some_and(|interface| interface != view.id());
        if self.far.is_some() || is_elsewhere || self.route_probe.is_pending() {
            return None;
        }
        // Each answer costs the LAN a frame, so a guest's other interfaces hold back at first.
        let goes_first = view.is_chosen() && view.vlan.is_none() || default_route.is_some();
        let due = |sent: Option<Time>| match sent {
            None if goes_first => self.far_started,
            Some(sent) if sent >= self.far_started + STEP_TIMEOUT => {
                (sent + SILENCE_TIMEOUT).max(self.far_started + SILENCE_TIMEOUT)
            }
            _ => self.far_started + STEP_TIMEOUT,
        };
        if now >= due(self.far_sent) && self.frames.is_empty() {
            let nonce = rng.u16(..);
            // The second goes without the option, for firewalls that drop those, as pf does.
            let sent = self.nonces.iter().filter(|(_, origin)| *origin == ProbeOrigin::Far).count();
            let with_option = !view.facts.windows && sent != 1;
            self.nonces.push((nonce, ProbeOrigin::Far));
            self.frames.push_back(build::far_probe(view.wire, with_option, nonce, rng));
            self.far_sent = Some(now);
        }
        let ends = [
            self.far_started + STEP_TIMEOUT,
            self.far_started + SILENCE_TIMEOUT,
            due(self.far_sent),
        ];
        Some(ends.into_iter().filter(|end| now < *end).min().unwrap_or(now + STEP_TIMEOUT))
    }

    /// Sends a source probe from the node's address, if the far probe went unanswered or the guest
    /// may prefer another address. Returns whether it sent one.
    fn send_near_probe(
        &mut self,
        now: Time,
        style: ArpStyle,
        is_unswept: bool,
        view: &InterfaceView,
        rng: &mut fastrand::Rng,
    ) -> bool {
        let (network, guest, tap) = (&view.ranges.network, view.wire.mac, view.wire.tap_mac);
        // An ordinary answer needs a ping to back it up, even where the node has no address.
        let can_ask = |ip: &Ipv4Addr| {
            style == ArpStyle::Ordinary && !view.facts.windows
                || network.neighbour_of(*ip).is_some()
        };
        let mut targets: Vec<Ipv4Addr> = self.arp.answered(style).filter(can_ask).collect();
        // Without a sweep, the guest may have another address that it prefers towards the node.
        let is_needed = if is_unswept {
            !targets.is_empty() && !self.has_named_answer(style, view)
        } else {
            targets.iter().any(|ip| Some(*ip) != self.far)
        };
        if self.near_sent.is_some() || !is_needed {
            return false;
        }
        targets.sort_by_key(|ip| !view.suggested().any(|suggested| suggested == *ip));
        let nonce = rng.u16(..);
        self.nonces.push((nonce, ProbeOrigin::Near));
        for &ip in targets.iter().take(MAX_SINGLED_OUT) {
            // This teaches the guest the node's MAC, so that it need not ask the LAN.
            self.frames.push_back(build::ordinary_arp(network.sender_for(ip, tap), ip));
            if !is_unswept {
                self.frames.push_back(build::echo(guest, network.sender_for(ip, tap), ip, nonce));
            }
        }
        if let Some(node) = targets.iter().find_map(|ip| network.neighbour_of(*ip)) {
            let with_option = style == ArpStyle::SelfProbe;
            self.frames.push_back(build::source_probe(guest, node, with_option, nonce));
        }
        self.near_sent = Some(now);
        self.arp.renew_barrier();
        true
    }

    pub fn is_sending(&self) -> bool {
        !self.frames.is_empty() || self.arp.is_sending()
    }

    pub fn next_frame(&mut self, now: Time, view: &InterfaceView) -> Option<RawFrame> {
        let tap = view.wire.tap_mac;
        self.frames.pop_front().or_else(|| {
            self.arp.next(now).map(|(style, ip)| match style {
                ArpStyle::SelfProbe if view.may_self_probe() => build::self_probe(view.wire, ip),
                _ => build::ordinary_arp(view.ranges.network.sender_for(ip, tap), ip),
            })
        })
    }

    /// Handles ARP that came from the NIC's MAC.
    pub fn handle_arp(&mut self, arp: Arp, view: &InterfaceView) {
        let to = Sender { mac: arp.target_mac, ip: arp.target };
        if !arp.is_reply || arp.sender_mac != view.wire.mac {
            return;
        }
        if to == (Sender { mac: view.wire.mac, ip: Ipv4Addr::UNSPECIFIED }) {
            self.arp.handle(ArpStyle::SelfProbe, arp.sender);
        } else if to == view.ranges.network.sender_for(arp.sender, view.wire.tap_mac) {
            self.arp.handle(ArpStyle::Ordinary, arp.sender);
        }
    }

    /// The origin of the source probe with `nonce`, if it was sent on this NIC.
    pub fn origin(&self, nonce: u16) -> Option<ProbeOrigin> {
        self.nonces.iter().find(|(sent, _)| *sent == nonce).map(|(_, origin)| *origin)
    }

    /// Handles the answer to a ping that was both sent and answered on this NIC.
    pub fn handle_ping(&mut self, origin: ProbeOrigin, source: Ipv4Addr, is_error: bool) {
        match (origin, is_error) {
            _ if !is_reportable(source.into()) => {}
            (ProbeOrigin::Far, true) => self.far = Some(source),
            (ProbeOrigin::Near, true) => self.near = Some(source),
            (ProbeOrigin::Near, false) if self.echoed.len() < MAX_SINGLED_OUT => {
                self.echoed.insert(source);
            }
            _ => {}
        }
    }

    /// Handles the answer to a route probe: the address that the guest sends from to the node, and
    /// the one that it would send from by its default route.
    pub fn handle_route(&mut self, nonce: u16, near: Ipv4Addr, far: Ipv4Addr) {
        if self.route_probe == RouteProbe::Sent(nonce) && near == far && is_reportable(far.into()) {
            (self.near, self.far) = (Some(near), Some(far));
        }
    }

    /// The addresses that the guest holds, on this NIC or on another interface.
    pub fn held(&self, observations: &Observations, windows: bool) -> Vec<Ipv4Addr> {
        let Some(style) = self.arp.answering_style() else { return Vec::new() };
        let mut held: Vec<Ipv4Addr> = self.arp.answered(style).collect();
        // Windows answers only ARP, so accept its answer if there is just one. It has no proxy ARP
        // by default.
        let is_alone = held.len() == 1
            && self.rechecked
            && !self.arp.lossy
            && self.sources().all(|ip| ip == held[0]);
        if style == ArpStyle::Ordinary && !(windows && is_alone) {
            // An ordinary answer may be proxy ARP, on behalf of another machine.
            held.retain(|ip| {
                observations.has_used(*ip)
                    || self.echoed.contains(ip)
                    || self.sources().any(|source| source == *ip)
            });
        }
        held
    }
}

pub(crate) fn only_v4(ip: IpAddr) -> Option<Ipv4Addr> {
    if let IpAddr::V4(ip) = ip { Some(ip) } else { None }
}
