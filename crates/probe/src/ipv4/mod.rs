//! One IPv4 pass on one interface: which question comes next.

mod arp;
mod route_probe;

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use pvelink_model::is_reportable;

use crate::context::View;
use crate::frame::{Arp, RawFrame, ask};
use crate::memory::Memory;
use crate::ranges::block_around;
use crate::world::Sender;
use crate::{PAUSE, SILENCE, Time};
use arp::Questions;
pub(crate) use arp::Style;
use route_probe::RouteProbe;

/// How often a sweep is repeated after a loss.
const REPEATS: u8 = 2;
/// How many of a guest's addresses get a question to themselves.
const FEW: usize = 8;

/// How long a guest gets to show its primary address, before the sweep starts after all.
const QUICK_ANSWER: Time = Time::from_millis(10);
const MOMENT: Time = Time::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sweep {
    Yes,
    No,
    Undecided { until: Time },
}

/// Whom a source probe claims to be from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Asker {
    /// A reserved address, which the guest answers through its default route.
    Far,
    /// The node, which it answers through its subnet's route.
    Near,
}

#[derive(Debug, Default)]
pub(crate) struct Pass {
    pub arp: Questions,
    pub started: Time,
    /// Frames other than ARP questions. They go first.
    frames: VecDeque<RawFrame>,
    nonces: Vec<(u16, Asker)>,
    route_probe: RouteProbe,
    /// From when the source probe's times count.
    far_started: Time,
    far_sent: Option<Time>,
    near_sent: Option<Time>,
    /// The addresses that the guest chose for its errors, asked and answered on this tap.
    pub far: Option<Ipv4Addr>,
    pub near: Option<Ipv4Addr>,
    /// Addresses whose answer to a ping left by this NIC.
    pub echoed: BTreeSet<Ipv4Addr>,
    fallen_back: bool,
    rechecked: bool,
    repeats: u8,
    /// Whether every range has been swept with nothing lost.
    pub finished: bool,
}

impl Pass {
    pub fn new(now: Time) -> Self {
        Self { arp: Questions::new(now), started: now, far_started: now, ..Self::default() }
    }

    /// Queues whatever is due. Returns `None` if the pass is over, and else when to come back.
    pub fn advance(&mut self, now: Time, view: &View, rng: &mut fastrand::Rng) -> Option<Time> {
        self.route_probe.decide(view);
        let mut far_wait = self.ask_from_afar(now, view, rng);
        let named = self.is_named(view);
        if named && self.arp.has_long_sweep() {
            self.arp.start_over();
        }
        loop {
            let style = self.style(view);
            let sweep = self.sweep_decision(now, style, view);
            self.ask_nearby(style, sweep == Sweep::Yes, view);
            if let Sweep::Undecided { until } = sweep {
                return Some(until);
            }
            if sweep == Sweep::No {
                self.ask_from_the_node(now, style, true, view, rng);
            }
            let silence =
                if style == Style::SelfProbe { PAUSE } else { SILENCE.saturating_sub(PAUSE) };
            if let Some(wake) = self.arp.settle(now, silence) {
                return Some(wake.min(far_wait.unwrap_or(Time::MAX)));
            }
            if self.route_probe.is_pending() {
                let frames = self.route_probe.advance(self.arp.answered(style).next(), view, rng);
                if !frames.is_empty() {
                    self.frames.extend(frames);
                    self.arp.fence_again();
                    continue;
                }
                self.far_started = now;
                far_wait = self.ask_from_afar(now, view, rng);
            }
            let is_answering = self.arp.answering_style().is_some();
            if !is_answering && style == Style::SelfProbe {
                self.fallen_back = true;
                continue;
            }
            if is_answering && self.needs_repeat(style) {
                self.arp.start_over();
                continue;
            }
            if sweep == Sweep::Yes && self.ask_from_the_node(now, style, false, view, rng) {
                continue;
            }
            if sweep == Sweep::No && self.sweep_decision(now, style, view) != Sweep::No {
                continue;
            }
            let has_rival = self.arp.answered(style).any(|ip| Some(ip) != self.far);
            let near_wait = self.near_sent.filter(|_| has_rival && self.near.is_none());
            let near_wait = near_wait.map(|sent| sent + PAUSE);
            let far_wait = far_wait.filter(|_| {
                now < self.far_started + if view.shared.windows { PAUSE } else { SILENCE }
            });
            if let Some(wake) = near_wait.filter(|end| now < *end).into_iter().chain(far_wait).min()
            {
                return Some(wake);
            }
            let sweeps_all = view.is_chosen()
                && view.is_confirmed
                && !named
                && (is_answering || view.shared.may_sweep_blindly);
            if sweeps_all && self.sweep_large(style, view) {
                continue;
            }
            self.finished = sweep == Sweep::Yes
                && !self.arp.lossy
                && (sweeps_all || view.ranges.large.is_empty());
            return None;
        }
    }

    /// Whether to search for the guest's other addresses. A caller that wants only the primary does
    /// without them if they cannot change it: the primary is named, or the guest sends from it both
    /// to the world and to the node.
    fn sweep_decision(&self, now: Time, style: Style, view: &View) -> Sweep {
        let is_simple =
            view.shared.has_one_interface && view.memory.boot_rom.lease(false).is_none();
        if !view.shared.primary_only
            || !is_simple
            || style != Style::SelfProbe
            || self.arp.has_swept()
            || self.route_probe.is_pending()
        {
            return Sweep::Yes;
        }
        let has_answered = |ip: &Ipv4Addr| self.arp.has_answered(style, *ip);
        if self.has_named_answer(style, view) {
            return Sweep::No;
        }
        let network = &view.ranges.network;
        let Some(far) = self.far.filter(has_answered) else {
            let is_unasked = self.far.is_some_and(|far| !self.arp.was_asked(style, far));
            let until = self.arp.last_sent + QUICK_ANSWER;
            let is_pending = is_unasked || self.is_sending() || now < until;
            return if is_pending {
                Sweep::Undecided { until: until.max(now + MOMENT) }
            } else {
                Sweep::Yes
            };
        };
        let node_disagrees =
            self.near_sent.is_some() && self.arp.has_had_its_say() && self.near != Some(far);
        match network.node_ipv4_count() {
            0 => Sweep::No,
            1 if network.neighbour_of(far).is_some() && !node_disagrees => Sweep::No,
            _ => Sweep::Yes,
        }
    }

    /// Self-probes, unless they are unsafe for this guest or have been met with silence, as on BSD.
    fn style(&self, view: &View) -> Style {
        let by_default = if self.fallen_back || !view.may_self_probe() {
            Style::Ordinary
        } else {
            Style::SelfProbe
        };
        self.arp.answering_style().unwrap_or(by_default)
    }

    /// Whether an address has answered that something names as this NIC's primary.
    fn is_named(&self, view: &View) -> bool {
        self.arp.answering_style().is_some_and(|style| {
            self.has_named_answer(style, view)
                || self.sources().any(|ip| self.arp.has_answered(style, ip))
        })
    }

    fn has_named_answer(&self, style: Style, view: &View) -> bool {
        view.named().filter_map(only_v4).any(|ip| self.arp.has_answered(style, ip))
    }

    pub fn sources(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.far.into_iter().chain(self.near.filter(|near| Some(*near) != self.far))
    }

    /// Asks about each suggested address, and sweeps the small ranges if `sweeps`.
    fn ask_nearby(&mut self, style: Style, sweeps: bool, view: &View) {
        let suggested: Vec<Ipv4Addr> =
            view.suggested().filter_map(only_v4).chain(self.sources()).collect();
        for ip in suggested.iter().chain(&view.shared.answered) {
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
        if style == Style::Ordinary && view.may_self_probe() {
            // It may be a Linux guest that has only just come up, or one that answers by proxy.
            let late: Vec<Ipv4Addr> = self.arp.answered(style).take(FEW).chain(suggested).collect();
            for ip in late {
                self.arp.ask(Style::SelfProbe, ip);
            }
        }
    }

    /// Ordinary answers are asked for twice in any case, since it matters whether one is alone.
    fn needs_repeat(&mut self, style: Style) -> bool {
        if style == Style::Ordinary && !std::mem::replace(&mut self.rechecked, true) {
            return true;
        }
        let repeats = self.arp.lossy && self.repeats < REPEATS;
        self.repeats += u8::from(repeats);
        repeats
    }

    /// Queues the large ranges, and says whether that left anything to ask.
    fn sweep_large(&mut self, style: Style, view: &View) -> bool {
        let silent_so_far = self.arp.answering_style().is_none() && view.may_self_probe();
        for style in silent_so_far.then_some(Style::SelfProbe).into_iter().chain([style]) {
            view.ranges.large.iter().for_each(|block| self.arp.sweep(style, *block));
            if self.arp.is_sending() {
                return true;
            }
        }
        false
    }

    /// Sends the source probe until it is answered. Returns when it is next due.
    fn ask_from_afar(&mut self, now: Time, view: &View, rng: &mut fastrand::Rng) -> Option<Time> {
        let default_route = view.shared.default_route;
        let is_elsewhere = default_route.is_some_and(|interface| interface != view.id());
        if self.far.is_some() || is_elsewhere || self.route_probe.is_pending() {
            return None;
        }
        // Each answer costs the LAN a frame, so a guest's other interfaces hold back at first.
        let goes_first = view.is_chosen() && view.vlan.is_none() || default_route.is_some();
        let due = |sent: Option<Time>| match sent {
            None if goes_first => self.far_started,
            Some(sent) if sent >= self.far_started + PAUSE => {
                (sent + SILENCE).max(self.far_started + SILENCE)
            }
            _ => self.far_started + PAUSE,
        };
        if now >= due(self.far_sent) && self.frames.is_empty() {
            let nonce = rng.u16(..);
            // The second goes without the option, for firewalls that drop those, as pf does.
            let with_option = !view.shared.windows
                && self.nonces.iter().filter(|(_, asker)| *asker == Asker::Far).count() != 1;
            self.nonces.push((nonce, Asker::Far));
            self.frames.push_back(ask::far_probe(view.wire, with_option, nonce, rng));
            self.far_sent = Some(now);
        }
        let ends = [self.far_started + PAUSE, self.far_started + SILENCE, due(self.far_sent)];
        Some(ends.into_iter().filter(|end| now < *end).min().unwrap_or(now + PAUSE))
    }

    /// Asks again as the node, if the first answer is missing or may not be the whole story.
    fn ask_from_the_node(
        &mut self,
        now: Time,
        style: Style,
        is_unswept: bool,
        view: &View,
        rng: &mut fastrand::Rng,
    ) -> bool {
        let (network, guest, tap) = (&view.ranges.network, view.wire.mac, view.wire.tap_mac);
        // An ordinary answer needs a ping to back it up, even where the node has no address.
        let can_ask = |ip: &Ipv4Addr| {
            style == Style::Ordinary && !view.shared.windows || network.neighbour_of(*ip).is_some()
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
        self.nonces.push((nonce, Asker::Near));
        for &ip in targets.iter().take(FEW) {
            // This teaches the guest the node's MAC, so that it need not ask the LAN.
            self.frames.push_back(ask::ordinary_arp(network.sender_for(ip, tap), ip));
            if !is_unswept {
                self.frames.push_back(ask::echo(guest, network.sender_for(ip, tap), ip, nonce));
            }
        }
        if let Some(node) = targets.iter().find_map(|ip| network.neighbour_of(*ip)) {
            self.frames.push_back(ask::source_probe(guest, node, style == Style::SelfProbe, nonce));
        }
        self.near_sent = Some(now);
        self.arp.fence_again();
        true
    }

    pub fn is_sending(&self) -> bool {
        !self.frames.is_empty() || self.arp.is_sending()
    }

    pub fn next_frame(&mut self, now: Time, view: &View) -> Option<RawFrame> {
        let tap = view.wire.tap_mac;
        self.frames.pop_front().or_else(|| {
            self.arp.next(now).map(|(style, ip)| match style {
                Style::SelfProbe if view.may_self_probe() => ask::self_probe(view.wire, ip),
                _ => ask::ordinary_arp(view.ranges.network.sender_for(ip, tap), ip),
            })
        })
    }

    /// Takes in ARP that came from the NIC's MAC.
    pub fn hear_arp(&mut self, arp: Arp, view: &View) {
        let to = Sender { mac: arp.target_mac, ip: arp.target };
        if !arp.is_reply || arp.sender_mac != view.wire.mac {
            return;
        }
        if to == (Sender { mac: view.wire.mac, ip: Ipv4Addr::UNSPECIFIED }) {
            self.arp.hear(Style::SelfProbe, arp.sender);
        } else if to == view.ranges.network.sender_for(arp.sender, view.wire.tap_mac) {
            self.arp.hear(Style::Ordinary, arp.sender);
        }
    }

    /// Whose question `nonce` marks, if it was put on this NIC.
    pub fn asker(&self, nonce: u16) -> Option<Asker> {
        self.nonces.iter().find(|(sent, _)| *sent == nonce).map(|(_, asker)| *asker)
    }

    /// Takes in the answer to a ping that was both put and answered on this NIC.
    pub fn hear_ping(&mut self, asker: Asker, source: Ipv4Addr, is_error: bool) {
        match (asker, is_error) {
            _ if !is_reportable(source.into()) => {}
            (Asker::Far, true) => self.far = Some(source),
            (Asker::Near, true) => self.near = Some(source),
            (Asker::Near, false) if self.echoed.len() < FEW => drop(self.echoed.insert(source)),
            _ => {}
        }
    }

    /// Takes in the answer to a route probe: the address that the guest sends from to the node, and
    /// the one that it would send from by its default route.
    pub fn hear_route(&mut self, nonce: u16, near: Ipv4Addr, far: Ipv4Addr) {
        if self.route_probe == RouteProbe::Sent(nonce) && near == far && is_reportable(far.into()) {
            (self.near, self.far) = (Some(near), Some(far));
        }
    }

    /// The addresses that the guest holds, on this NIC or on another interface.
    pub fn held(&self, memory: &Memory, windows: bool) -> Vec<Ipv4Addr> {
        let Some(style) = self.arp.answering_style() else { return Vec::new() };
        let mut held: Vec<Ipv4Addr> = self.arp.answered(style).collect();
        // Windows gives nothing but ARP, so a lone answer has to do. It has no proxy ARP by default.
        let is_alone = held.len() == 1
            && self.rechecked
            && !self.arp.lossy
            && self.sources().all(|ip| ip == held[0]);
        if style == Style::Ordinary && !(windows && is_alone) {
            // An ordinary answer may be proxy ARP, on behalf of another machine.
            held.retain(|ip| {
                memory.has_used(*ip)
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
