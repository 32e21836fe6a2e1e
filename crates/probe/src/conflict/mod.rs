//! The conflict check: does another machine on the segment answer for the guest's address?
//!
//! Three kinds of answer look like that and are not:
//! - The guest's own, when our question left by one uplink and reached the guest another way, such
//!   as by a second NIC on the same LAN. We saw that answer leave the guest's tap first.
//! - The guest's own from another node, during or just after a migration.
//! - That of a gateway whose proxy ARP answers for every address.

mod batch;
mod proxy;

use std::net::IpAddr;

use pvelink_model::{GuestReport, Mac, Problem, ProblemCode};

use crate::frame::{AddressReply, build};
use crate::ranges::Ranges;
use crate::{IfIndex, Network, Outbox, Port, RawFrame, STEP_TIMEOUT, Tags, Time, Wire};
pub(crate) use batch::Batch;
pub(crate) use proxy::ProxyTests;

/// How long another holder of an address gets to answer. A wired LAN needs under a millisecond.
const ANSWER_TIME: Time = Time::from_millis(10);
/// How long such an answer counts. A wait checks repeatedly, and one lost answer must not hide a
/// conflict.
const ANSWER_LIFETIME: Time = Time::from_secs(3);
/// How long silence counts, so that a wait for a port does not keep asking the whole segment.
const SILENCE_LIFETIME: Time = Time::from_secs(1);
/// Any guest can forge any number of answers.
const MAX_RESPONDERS: usize = 16;

/// Asks the machines behind `port` who has `ip`.
pub(crate) fn question(network: &Network, port: &Port, ip: IpAddr) -> RawFrame {
    port.tags.put_on(match ip {
        IpAddr::V4(ip) => build::ordinary_arp(network.sender_for(ip, port.mac), ip),
        IpAddr::V6(ip) => build::solicitation(port.mac, ip),
    })
}

/// An address to check for a conflict: the guest's primary, or else the address that the caller
/// knows it by and that it no longer answers for.
#[derive(Debug)]
pub(crate) struct Claim {
    pub ip: IpAddr,
    /// The VLAN that the guest tags it with.
    pub vlan: Option<u16>,
    asked: Option<Time>,
    responders: Vec<Responder>,
    /// Since it was last asked about: the answers that left the guest's own taps.
    own_answers: Vec<AddressReply>,
    /// Those of them that have come back in by an uplink.
    returned: Vec<(IfIndex, AddressReply)>,
}

/// A machine that has answered for a claimed address.
#[derive(Debug)]
struct Responder {
    mac: Mac,
    heard: Time,
    doubt: Doubt,
    /// When the latest question about that doubt went out.
    tested: Time,
}

/// Why a responder may not be a second machine with the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Doubt {
    None,
    /// It has the guest's MAC and is beyond an uplink. It is the guest on another node, unless the
    /// guest still answers here.
    Migrated,
    /// It may answer by proxy ARP.
    Proxy {
        port: Port,
        is_probed: bool,
        has_answered_probe: bool,
    },
}

/// What a claim needs to know of the guest that makes it.
pub(crate) struct Claimant<'a> {
    pub wire: &'a Wire,
    pub ranges: &'a Ranges,
    pub is_migrating: bool,
}

impl Claim {
    /// Says whether the segment must be asked now, and if so notes that it is.
    pub fn take_if_due(&mut self, now: Time, is_repeat: bool, proxies: &ProxyTests) -> bool {
        let is_due = is_repeat
            || self.conflicting_mac(now, proxies).is_some()
            || self.asked.is_none_or(|asked| now >= asked + SILENCE_LIFETIME);
        if is_due {
            self.asked = Some(now);
            self.responders.retain(|responder| now < responder.heard + ANSWER_LIFETIME);
            self.own_answers.clear();
            self.returned.clear();
        }
        is_due
    }

    /// Records a responder that surely has the address, such as the node.
    pub fn add_responder(&mut self, mac: Mac, now: Time) {
        self.note(mac, Doubt::None, now);
    }

    /// Records a responder, and says whether it is new.
    fn note(&mut self, mac: Mac, doubt: Doubt, now: Time) -> bool {
        if let Some(responder) = self.responders.iter_mut().find(|responder| responder.mac == mac) {
            responder.heard = now;
            if doubt == Doubt::None {
                responder.doubt = doubt;
            }
            return false;
        }
        let has_room = self.responders.len() < MAX_RESPONDERS;
        let responder = Responder { mac, heard: now, doubt, tested: now };
        self.responders.extend(has_room.then_some(responder));
        has_room
    }

    /// Handles an answer for the address that came out of one of the guest's own taps.
    pub fn handle_own_reply(&mut self, answer: AddressReply) {
        if answer.is_for_probe {
            return;
        }
        if self.own_answers.len() < MAX_RESPONDERS {
            self.own_answers.push(answer);
        }
        for responder in self.responders.iter_mut().filter(|it| it.mac == answer.from) {
            if responder.doubt == Doubt::Migrated {
                responder.doubt = Doubt::None;
            }
        }
    }

    /// Handles an answer for the address that came in by another port of its segment.
    pub fn handle_other_reply(
        &mut self,
        answer: AddressReply,
        port: Port,
        claimant: &Claimant,
        now: Time,
        outbox: &mut Outbox,
    ) {
        // A self-probe's answer goes to the guest's own MAC, and is never given by proxy.
        if answer.is_for_probe && answer.to == answer.from {
            if port.is_tap {
                self.add_responder(answer.from, now);
            }
            return;
        }
        if answer.is_for_probe {
            for responder in self.responders.iter_mut().filter(|it| it.mac == answer.from) {
                if let Doubt::Proxy { has_answered_probe, .. } = &mut responder.doubt {
                    *has_answered_probe = true;
                }
            }
            return;
        }
        // Clones can share a MAC, so an answer from another tap is never the guest's own.
        if !port.is_tap && self.is_own_returning(answer, port.link) {
            return;
        }
        let Claimant { wire, ranges, is_migrating } = *claimant;
        if port.is_tap || answer.from != wire.mac {
            let proxy = Doubt::Proxy { port, is_probed: false, has_answered_probe: false };
            // An IPv6 proxy leaves out the override flag, so its answer was not read as one.
            self.note(answer.from, if self.ip.is_ipv4() { proxy } else { Doubt::None }, now);
        } else if !is_migrating && self.note(answer.from, Doubt::Migrated, now) {
            let tags = Tags::of_guest(self.vlan);
            let own = Port { link: wire.tap, mac: wire.tap_mac, tags, ..port };
            outbox.entry(wire.tap).or_default().push(question(&ranges.network, &own, self.ip));
        }
    }

    /// Each answer that left the guest's tap can come back once by each uplink.
    fn is_own_returning(&mut self, answer: AddressReply, uplink: IfIndex) -> bool {
        let left = self.own_answers.iter().filter(|own| **own == answer).count();
        let returned = self.returned.iter().filter(|it| **it == (uplink, answer)).count();
        self.returned.extend((returned < left).then_some((uplink, answer)));
        returned < left
    }

    /// Sends the requests that tell proxy ARP from a real conflict. Returns when the last answer is
    /// due.
    pub fn test_responders(
        &mut self,
        ranges: &Ranges,
        proxies: &mut ProxyTests,
        now: Time,
        outbox: &mut Outbox,
    ) -> Time {
        for responder in &mut self.responders {
            let (Doubt::Proxy { port, is_probed, .. }, IpAddr::V4(ip)) =
                (&mut responder.doubt, self.ip)
            else {
                continue;
            };
            let mut frames = proxies.start((*port, responder.mac), ip, ranges, now);
            if proxies.answers_for_any(port, responder.mac) && !std::mem::replace(is_probed, true) {
                frames.extend(proxies.probe(port, responder.mac, ip));
            }
            if !frames.is_empty() {
                responder.tested = now;
                outbox.entry(port.link).or_default().extend(frames);
            }
        }
        let doubted = self.responders.iter().filter(|responder| responder.doubt != Doubt::None);
        let ends = doubted.map(|responder| responder.tested + STEP_TIMEOUT);
        ends.chain(self.asked.map(|asked| asked + ANSWER_TIME)).max().unwrap_or(now)
    }

    fn conflicting_mac(&self, now: Time, proxies: &ProxyTests) -> Option<Mac> {
        let is_real = |responder: &&Responder| match responder.doubt {
            Doubt::None => true,
            Doubt::Migrated => false,
            Doubt::Proxy { port, has_answered_probe, .. } => {
                !proxies.answers_for_any(&port, responder.mac)
                    || has_answered_probe && !proxies.answers_any_probe(&port, responder.mac)
            }
        };
        let recent =
            self.responders.iter().filter(|responder| now < responder.heard + ANSWER_LIFETIME);
        recent.filter(is_real).map(|responder| responder.mac).next()
    }
}

/// A guest's claims, one for each family at most. They outlast a pass.
#[derive(Debug, Default)]
pub(crate) struct AddressClaims(pub Vec<Claim>);

impl AddressClaims {
    pub fn set(&mut self, addresses: &[(IpAddr, Option<u16>)]) {
        self.0.retain(|claim| addresses.contains(&(claim.ip, claim.vlan)));
        for &(ip, vlan) in addresses {
            if !self.0.iter().any(|claim| claim.ip == ip) {
                let (responders, own_answers, returned) = Default::default();
                self.0.push(Claim { ip, vlan, asked: None, responders, own_answers, returned });
            }
        }
    }

    /// Takes each address that another machine holds out of `report`.
    pub fn apply(
        &self,
        report: &mut GuestReport,
        wants_ipv6: bool,
        now: Time,
        proxies: &ProxyTests,
    ) {
        for claim in &self.0 {
            let (ip, Some(responder)) = (claim.ip, claim.conflicting_mac(now, proxies)) else {
                continue;
            };
            let responder = format!("the machine with MAC {responder}");
            let problem = if report.address(ip.is_ipv6()).is_some() {
                Problem::conflict(ip, &responder)
            } else {
                let message = format!("it shows no address, and {responder} now answers for {ip}");
                Problem::new(ProblemCode::Conflict, message).fix("stop using that address for it")
            };
            report.clear_address(ip.is_ipv6());
            if ip.is_ipv6() == wants_ipv6 {
                report.problem = Some(problem);
            }
        }
    }
}
