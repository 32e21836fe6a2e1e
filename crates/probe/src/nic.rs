//! One NIC that is being asked: its tap, what it remembers, and its current pass.

use std::net::{IpAddr, Ipv4Addr};

use pvelink_model::is_reportable;

use crate::frame::Frame;
use crate::frame::hear::{Heard, What};
use crate::memory::Memory;
use crate::pace::Pace;
use crate::ranges::Ranges;
use crate::world::{Link, Wire};
use crate::{Time, ipv4, ipv6};

/// The longest that one pass may take, however large the ranges and slow the guest.
const LONGEST_PASS: Time = Time::from_secs(20);

/// What a pass may look at.
pub(crate) struct View<'a> {
    pub wire: &'a Wire,
    pub memory: &'a Memory,
    pub ranges: &'a Ranges,
    pub known: &'a [IpAddr],
    pub windows: bool,
    /// Whether this is the NIC that the guest's answer comes from.
    pub is_chosen: bool,
    /// The tap by which the guest answers outsiders, once that has been seen.
    pub default_route: Option<Link>,
    /// What the guest has answered for elsewhere.
    pub on_other_nics: &'a [Ipv4Addr],
    /// Whether large ranges are swept even for a guest that gives no sign of life.
    pub may_sweep_blindly: bool,
}

impl View<'_> {
    /// Windows takes any ARP from 0.0.0.0 for a conflict. And to a guest that uses another MAC, a
    /// self-probe is the very RFC 5227 probe that costs it its lease.
    pub fn may_self_probe(&self) -> bool {
        !self.windows && self.memory.mismatch().is_none()
    }

    /// The addresses that a lease, the config or the caller name.
    pub fn named(&self) -> impl Iterator<Item = IpAddr> {
        let leases =
            self.memory.lease.map(IpAddr::V4).into_iter().chain(self.memory.lease6.map(IpAddr::V6));
        let known = if self.is_chosen { self.known } else { &[] };
        leases.chain(self.wire.configured.iter().chain(known).copied())
    }

    /// Every address that there is a reason to think is this NIC's.
    pub fn suggested(&self) -> impl Iterator<Item = IpAddr> {
        let hints = self.wire.hints.iter().chain(&self.memory.hints).copied();
        self.named().chain(hints).filter(|ip| is_reportable(*ip))
    }
}

/// The part of a [`View`] that all NICs of a guest share.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub known: Vec<IpAddr>,
    pub windows: bool,
    pub chosen: Link,
    pub default_route: Option<Link>,
    pub answered: Vec<Ipv4Addr>,
    pub may_sweep_blindly: bool,
}

impl Shared {
    fn view<'a>(&'a self, wire: &'a Wire, memory: &'a Memory, ranges: &'a Ranges) -> View<'a> {
        View {
            wire,
            memory,
            ranges,
            known: &self.known,
            windows: self.windows,
            is_chosen: wire.tap.link == self.chosen,
            default_route: self.default_route,
            on_other_nics: &self.answered,
            may_sweep_blindly: self.may_sweep_blindly,
        }
    }
}

/// Why a pass was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cut {
    Stalled,
    Flooding,
    OutOfTime,
}

#[derive(Debug)]
pub(crate) struct Nic {
    pub wire: Wire,
    pub pace: Pace,
    pub memory: Memory,
    pub ipv4: ipv4::Pass,
    pub ipv6: Option<ipv6::Pass>,
    pub cut: Option<Cut>,
    /// Whether the driver has stopped listening to the tap.
    pub muted: bool,
    pub started: Time,
}

impl Nic {
    pub fn new(wire: Wire) -> Self {
        Self {
            wire,
            pace: Pace::default(),
            memory: Memory::default(),
            ipv4: ipv4::Pass::default(),
            ipv6: None,
            cut: None,
            muted: false,
            started: Time::ZERO,
        }
    }

    pub fn view<'a>(&'a self, shared: &'a Shared, ranges: &'a Ranges) -> View<'a> {
        shared.view(&self.wire, &self.memory, ranges)
    }

    /// Forgets every answer, since the guest may have rebooted.
    pub fn start_pass(&mut self, now: Time, ipv6_nonce: Option<u16>) {
        self.pace.restart(now);
        self.ipv4 = ipv4::Pass::new(now);
        self.ipv6 = ipv6_nonce.map(|nonce| ipv6::Pass::new(now, nonce));
        self.cut = None;
        self.started = now;
    }

    /// Returns `None` if the pass is over, and else when to come back.
    pub fn advance(
        &mut self,
        now: Time,
        shared: &Shared,
        ranges: &Ranges,
        rng: &mut fastrand::Rng,
    ) -> Option<Time> {
        let cuts = [
            (self.muted, Cut::Flooding),
            (self.pace.is_stalled(now), Cut::Stalled),
            (now >= self.started + LONGEST_PASS, Cut::OutOfTime),
        ];
        self.cut = self.cut.or(cuts.into_iter().find(|(applies, _)| *applies).map(|(_, cut)| cut));
        if self.cut.is_some() {
            self.ipv4.finished = false;
            return None;
        }
        let view = shared.view(&self.wire, &self.memory, ranges);
        let ipv4 = self.ipv4.advance(now, &view, rng);
        let ipv6 = self.ipv6.as_mut().and_then(|pass| pass.advance(now, &view));
        let pace = self.is_sending().then(|| self.pace.next_look(now));
        ipv4.into_iter().chain(ipv6).min().map(|wake| wake.min(pace.unwrap_or(Time::MAX)))
    }

    fn is_sending(&self) -> bool {
        self.ipv4.is_sending() || self.ipv6.as_ref().is_some_and(|pass| !pass.frames.is_empty())
    }

    /// As many of the waiting frames as the tap has room for.
    pub fn frames(&mut self, now: Time, shared: &Shared, ranges: &Ranges) -> Vec<Frame> {
        if self.cut.is_some() || !self.is_sending() {
            return Vec::new();
        }
        let view = shared.view(&self.wire, &self.memory, ranges);
        let next = || {
            self.ipv6
                .as_mut()
                .and_then(|pass| pass.frames.pop_front())
                .or_else(|| self.ipv4.next_frame(now, &view))
        };
        let frames: Vec<Frame> = std::iter::from_fn(next).take(self.pace.room(now)).collect();
        if !frames.is_empty() {
            self.pace.sent(frames.len(), now);
        }
        frames
    }

    /// Takes in a frame that came out of the guest on this tap.
    pub fn hear(&mut self, heard: &Heard, now: Time, shared: &Shared, ranges: &Ranges) {
        self.memory.sent_by_guest(self.wire.mac, heard, now);
        if heard.from != self.wire.mac {
            return;
        }
        match heard.what {
            What::Arp(arp) => {
                self.ipv4.hear_arp(arp, &shared.view(&self.wire, &self.memory, ranges));
            }
            What::Ping { source: IpAddr::V4(source), nonce, is_error } => {
                if let Some(asker) = self.ipv4.asker(nonce) {
                    self.ipv4.hear_ping(asker, source, is_error);
                }
            }
            ref what => self.ipv6.iter_mut().for_each(|pass| pass.hear(what)),
        }
    }

    /// Whether the guest holds `ip`, if this pass has settled that.
    pub fn says(&self, ip: Ipv4Addr) -> Option<bool> {
        let arp = &self.ipv4.arp;
        let style = ipv4::Style::SelfProbe;
        let is_settled =
            arp.answering_style() == Some(style) && arp.is_settled() && arp.was_asked(style, ip);
        let holds = arp.has_answered(style, ip);
        (holds || is_settled).then_some(holds)
    }

    pub fn held(&self, windows: bool) -> Vec<Ipv4Addr> {
        self.ipv4.held(&self.memory, windows)
    }
}
