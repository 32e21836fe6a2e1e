//! Recognising a gateway whose proxy ARP answers for every address of the subnet.
//!
//! We ask the machine about two random addresses, and take it for such a gateway if it answers for
//! both. It may still really have the guest's address. ARP from 0.0.0.0 shows that, because Linux
//! answers it for its own addresses only. A gateway that answers even that for a random address
//! cannot be told from a holder, and counts as a proxy.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use pvelink_model::Mac;

use super::Answer;
use crate::Time;
use crate::frame::{RawFrame, ask};
use crate::ranges::Ranges;
use crate::topology::{Link, Port, Tags};
use crate::world::Sender;

/// A machine that did not answer for both addresses is tested again after this, in case of a loss.
const RETEST: Time = Time::from_secs(1);
const MAX_TESTS: usize = 1024;

#[derive(Debug)]
pub(crate) struct ProxyTests {
    tests: BTreeMap<(Link, Tags, Mac), Test>,
    rng: fastrand::Rng,
}

#[derive(Debug)]
struct Test {
    started: Time,
    /// The random addresses, and whether the machine has answered for each.
    samples: Vec<(Ipv4Addr, bool)>,
    is_probed: bool,
    has_answered_probe: bool,
}

impl Test {
    fn answers_for_any(&self) -> bool {
        self.samples.len() == 2 && self.samples.iter().all(|(_, has_answered)| *has_answered)
    }
}

impl ProxyTests {
    pub fn new(rng: fastrand::Rng) -> Self {
        Self { tests: BTreeMap::new(), rng }
    }

    /// The questions for a machine that has answered for `ip`, unless it has been tested already.
    pub fn start(
        &mut self,
        (port, mac): (Port, Mac),
        ip: Ipv4Addr,
        ranges: &Ranges,
        now: Time,
    ) -> Vec<RawFrame> {
        let stands = |test: &Test| test.answers_for_any() || now < test.started + RETEST;
        if self.get(&port, mac).is_some_and(stands) {
            return Vec::new();
        }
        self.tests.retain(|_, test| stands(test));
        if self.tests.len() >= MAX_TESTS {
            return Vec::new();
        }
        let sender = ranges.network.sender_for(ip, port.mac);
        let others = ranges.subnet_around(ip).hosts().filter(|it| ![ip, sender.ip].contains(it));
        let mut samples: Vec<Ipv4Addr> = others.collect();
        self.rng.shuffle(&mut samples);
        samples.truncate(2);
        let frames = samples.iter().map(|it| port.tags.put_on(ask::unicast_arp(mac, sender, *it)));
        let frames = frames.collect();
        let samples = samples.into_iter().map(|sample| (sample, false)).collect();
        let test = Test { started: now, samples, is_probed: false, has_answered_probe: false };
        self.tests.insert((port.link, port.tags, mac), test);
        frames
    }

    /// ARP from 0.0.0.0 for `ip`, to a machine that answers for any address.
    pub fn probe(&mut self, port: &Port, mac: Mac, ip: Ipv4Addr) -> Vec<RawFrame> {
        let test = self.tests.get_mut(&(port.link, port.tags, mac));
        let sample = test.filter(|test| !test.is_probed).and_then(|test| {
            test.is_probed = true;
            Some(test.samples.first()?.0)
        });
        let sender = Sender { mac: port.mac, ip: Ipv4Addr::UNSPECIFIED };
        let targets = sample.into_iter().chain([ip]);
        targets.map(|target| port.tags.put_on(ask::unicast_arp(mac, sender, target))).collect()
    }

    /// A bond may get the answer on any of its links, so only the tags and the MAC must match.
    pub fn hear(&mut self, tags: Tags, answer: Answer) {
        let tests =
            self.tests.iter_mut().filter(|((_, own, mac), _)| (*own, *mac) == (tags, answer.from));
        for (_, test) in tests {
            for (_, has_answered) in test.samples.iter_mut().filter(|(ip, _)| *ip == answer.ip) {
                *has_answered |= !answer.is_for_probe;
                test.has_answered_probe |= answer.is_for_probe;
            }
        }
    }

    /// The addresses that an answer is awaited for.
    pub fn samples(&self) -> impl Iterator<Item = IpAddr> {
        self.tests.values().flat_map(|test| &test.samples).map(|(ip, _)| (*ip).into())
    }

    pub fn answers_for_any(&self, port: &Port, mac: Mac) -> bool {
        self.get(port, mac).is_some_and(Test::answers_for_any)
    }

    pub fn answers_any_probe(&self, port: &Port, mac: Mac) -> bool {
        self.get(port, mac).is_some_and(|test| test.has_answered_probe)
    }

    fn get(&self, port: &Port, mac: Mac) -> Option<&Test> {
        self.tests.get(&(port.link, port.tags, mac))
    }
}
