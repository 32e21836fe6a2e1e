//! The ARP requests of one pass on one interface: which to send, which were answered, and when the
//! guest has answered all that it is going to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use pvelink_model::is_reportable;

use crate::Time;
use crate::ranges::block_around;

/// How long the answer to the barrier may take, and how often the barrier is sent.
const BARRIER_TIMEOUT: Time = Time::from_millis(100);
const BARRIER_TRIES: u8 = 4;
/// A guest can claim any number of addresses.
const MAX_ADDRESSES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ArpStyle {
    SelfProbe,
    Ordinary,
}

#[derive(Clone, Copy, Debug, Default)]
struct ArpRecord {
    asked: bool,
    /// ARP carries no nonce, so counting is the only way to recognise the answer to the last
    /// request.
    unanswered: u8,
    answered: bool,
}

/// The barrier is a repeated request for an address that the guest has answered for, sent after all
/// other requests. A guest answers in order. So once the barrier is answered, the guest is known
/// not to hold the addresses that it was silent about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Barrier {
    #[default]
    Due,
    Sent {
        key: (ArpStyle, Ipv4Addr),
        tries: u8,
    },
    Done,
}

#[derive(Debug, Default)]
pub(crate) struct ArpRequests {
    singles: VecDeque<(ArpStyle, Ipv4Addr)>,
    sweeps: VecDeque<(ArpStyle, RangeInclusive<u32>)>,
    swept: BTreeSet<(ArpStyle, Ipv4Net)>,
    records: BTreeMap<(ArpStyle, Ipv4Addr), ArpRecord>,
    barrier: Barrier,
    pub last_sent: Time,
    /// Whether a question or an answer may have gone missing.
    pub lossy: bool,
}

impl ArpRequests {
    pub fn new(now: Time) -> Self {
        Self { last_sent: now, ..Self::default() }
    }

    /// Asks about one address, unless that has been done or it has answered.
    pub fn ask(&mut self, style: ArpStyle, ip: Ipv4Addr) {
        if self.records.get(&(style, ip)).is_none_or(|record| !record.asked && !record.answered) {
            let is_queued = |(queued, rest): &(ArpStyle, RangeInclusive<u32>)| {
                *queued == style && rest.contains(&ip.to_bits())
            };
            let in_flight = self.is_swept(style, ip) && !self.sweeps.iter().any(is_queued);
            self.push(style, ip, in_flight.into());
            self.barrier = Barrier::Due;
        }
    }

    /// Asks about `block`, unless that has been done.
    pub fn sweep(&mut self, style: ArpStyle, block: Ipv4Net) {
        if self.swept.insert((style, block)) {
            self.sweeps.push_back((style, block.network().to_bits()..=block.broadcast().to_bits()));
            self.barrier = Barrier::Due;
        }
    }

    /// Sends the barrier again, so that it also covers frames other than ARP that were just queued.
    pub fn renew_barrier(&mut self) {
        self.barrier = Barrier::Due;
    }

    /// Forgets what was asked, so that it is asked again, and keeps what was answered.
    pub fn start_over(&mut self) {
        self.sweeps.clear();
        self.swept.clear();
        self.records.retain(|_, record| record.answered);
        self.records.values_mut().for_each(|record| record.unanswered = 0);
        self.lossy = false;
    }

    pub fn next(&mut self, now: Time) -> Option<(ArpStyle, Ipv4Addr)> {
        let next = self.singles.pop_front().or_else(|| self.next_of_sweep())?;
        self.last_sent = now;
        Some(next)
    }

    fn next_of_sweep(&mut self) -> Option<(ArpStyle, Ipv4Addr)> {
        loop {
            let (style, rest) = self.sweeps.front_mut()?;
            let key = rest.next().map(|bits| (*style, Ipv4Addr::from_bits(bits)));
            if rest.is_empty() {
                self.sweeps.pop_front();
            }
            if key.is_some_and(|key| !self.records.contains_key(&key)) {
                return key;
            }
        }
    }

    pub fn handle(&mut self, style: ArpStyle, ip: Ipv4Addr) {
        // The guest also answers the node's own ARP, which looks like our ordinary kind.
        let is_ours = style == ArpStyle::SelfProbe || self.was_asked(style, ip);
        if !is_ours || !is_reportable(ip.into()) {
            return;
        }
        if self.records.len() >= MAX_ADDRESSES && !self.records.contains_key(&(style, ip)) {
            self.lossy = true;
            return;
        }
        let record = self.records.entry((style, ip)).or_default();
        record.answered = true;
        record.unanswered = record.unanswered.saturating_sub(1);
    }

    pub fn answered(&self, style: ArpStyle) -> impl Iterator<Item = Ipv4Addr> {
        let records =
            self.records.range((style, Ipv4Addr::UNSPECIFIED)..=(style, Ipv4Addr::BROADCAST));
        records.filter(|(_, record)| record.answered).map(|((_, ip), _)| *ip)
    }

    pub fn has_answered(&self, style: ArpStyle, ip: Ipv4Addr) -> bool {
        self.records.get(&(style, ip)).is_some_and(|record| record.answered)
    }

    /// The better of the styles in which the guest has answered.
    pub fn answering_style(&self) -> Option<ArpStyle> {
        self.first_answered().map(|(style, _)| style)
    }

    fn first_answered(&self) -> Option<(ArpStyle, Ipv4Addr)> {
        let first = |style| Some((style, self.answered(style).next()?));
        first(ArpStyle::SelfProbe).or_else(|| first(ArpStyle::Ordinary))
    }

    pub fn was_asked(&self, style: ArpStyle, ip: Ipv4Addr) -> bool {
        self.records.contains_key(&(style, ip)) || self.is_swept(style, ip)
    }

    fn is_swept(&self, style: ArpStyle, ip: Ipv4Addr) -> bool {
        // Blocks are a /24 or smaller, and sort by address.
        let around = block_around(ip);
        let mut blocks = self.swept.range((style, around)..=(style, Ipv4Net::from(ip)));
        blocks.any(|(_, block)| block.contains(&ip))
    }

    pub fn is_sending(&self) -> bool {
        !self.singles.is_empty() || !self.sweeps.is_empty()
    }

    /// Whether the barrier is done and no frame was lost, so that silence means "no".
    pub fn is_settled(&self) -> bool {
        self.barrier == Barrier::Done && !self.lossy
    }

    /// Whether the barrier has been answered, or has been given up on.
    pub fn is_past_barrier(&self) -> bool {
        self.barrier == Barrier::Done
    }

    pub fn has_swept(&self) -> bool {
        !self.swept.is_empty()
    }

    pub fn has_long_sweep(&self) -> bool {
        self.sweeps.len() > 32
    }

    /// Sends or checks the barrier. Returns `None` once it is done, and else when to come back. A
    /// guest that has answered nothing gets `silence` after the last request instead.
    pub fn settle(&mut self, now: Time, silence: Time) -> Option<Time> {
        if self.is_sending() {
            return Some(Time::MAX);
        }
        let (key, tries) = match self.barrier {
            Barrier::Done => return None,
            Barrier::Due => match self.first_answered() {
                Some(key) => (key, 0),
                None => return Some(self.last_sent + silence).filter(|end| now < *end),
            },
            Barrier::Sent { key, .. }
                if self.records.get(&key).is_none_or(|record| record.unanswered == 0) =>
            {
                self.barrier = Barrier::Done;
                return None;
            }
            Barrier::Sent { .. } if now < self.last_sent + BARRIER_TIMEOUT => {
                return Some(self.last_sent + BARRIER_TIMEOUT);
            }
            Barrier::Sent { key, tries } => {
                self.lossy = true;
                self.records.entry(key).or_default().unanswered = 0;
                (key, tries)
            }
        };
        if tries == BARRIER_TRIES {
            self.barrier = Barrier::Done;
            return None;
        }
        self.push(key.0, key.1, 0);
        self.barrier = Barrier::Sent { key, tries: tries + 1 };
        Some(Time::MAX)
    }

    fn push(&mut self, style: ArpStyle, ip: Ipv4Addr, in_flight: u8) {
        let record = self.records.entry((style, ip)).or_default();
        record.asked = true;
        record.unanswered = record.unanswered.saturating_add(1 + in_flight);
        self.singles.push_back((style, ip));
    }
}
