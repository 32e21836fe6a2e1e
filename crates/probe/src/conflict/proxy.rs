//! Recognising a gateway whose proxy ARP answers for every address of the subnet.
//!
//! We ask the machine about two random addresses, and take it for such a gateway if it answers for
//! both. The subnet may be smaller than we think, so two of the guest's /29 count too.
//!
//! The gateway may still really have the guest's address. ARP from 0.0.0.0 shows that, because Linux
//! answers it for its own addresses only. A gateway that answers even that for random addresses
//! cannot be told from a holder, and counts as a proxy.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use pvelink_model::Mac;

use crate::frame::{AddressReply, build};
use crate::ranges::Ranges;
use crate::snapshot::Sender;
use crate::{IfIndex, Port, RawFrame, Tags, Time};

/// A machine that did not answer for both addresses is tested again after this, in case of a loss.
const RETEST: Time = Time::from_secs(1);
const MAX_TESTS: usize = 1024;

#[derive(Debug)]
pub(crate) struct ProxyTests {
    tests: BTreeMap<(IfIndex, Tags, Mac), ProxyTest>,
    rng: fastrand::Rng,
}

#[derive(Debug)]
struct ProxyTest {
    started: Time,
    /// Two from the whole subnet, and two from the guest's /29.
    samples: [Samples; 2],
    /// The two from the whole subnet again, once they have been asked about from 0.0.0.0.
    probed: Samples,
}

/// Random addresses, and whether the machine has answered for each.
type Samples = Vec<(Ipv4Addr, bool)>;

fn are_all_answered(samples: &Samples) -> bool {
    samples.len() == 2 && samples.iter().all(|(_, has_answered)| *has_answered)
}

impl ProxyTest {
    fn answers_for_any(&self) -> bool {
        self.samples.iter().any(are_all_answered)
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
        let is_current = |test: &ProxyTest| test.answers_for_any() || now < test.started + RETEST;
        if self.get(&port, mac).is_some_and(is_current) {
            return Vec::new();
        }
        self.tests.retain(|_, test| is_current(test));
        if self.tests.len() >= MAX_TESTS {
            return Vec::new();
        }
        let sender = ranges.network.sender_for(ip, port.mac);
        let samples = [ranges.subnet_around(ip), Ipv4Net::new_assert(ip, 29)].map(|subnet| {
            let others = subnet.hosts().filter(|other| ![ip, sender.ip].contains(other));
            let mut samples: Samples = others.map(|other| (other, false)).collect();
            self.rng.shuffle(&mut samples);
            samples.truncate(2);
            samples
        });
        let ask = |(sample, _): &(Ipv4Addr, bool)| {
            port.tags.put_on(build::unicast_arp(mac, sender, *sample))
        };
        let frames = samples.iter().flatten().map(ask).collect();
        let test = ProxyTest { started: now, samples, probed: Vec::new() };
        self.tests.insert((port.link, port.tags, mac), test);
        frames
    }

    /// ARP from 0.0.0.0 for `ip`, to a machine that answers for any address.
    pub fn probe(&mut self, port: &Port, mac: Mac, ip: Ipv4Addr) -> Vec<RawFrame> {
        let test = self.tests.get_mut(&(port.link, port.tags, mac));
        let mut samples = Vec::new();
        // A real holder may well have its neighbours' addresses too, so those prove nothing here.
        if let Some(ProxyTest { samples: [wide, _], probed, .. }) = test
            && probed.is_empty()
            && are_all_answered(wide)
        {
            samples.extend(wide.iter().map(|(sample, _)| *sample));
            probed.extend(samples.iter().map(|sample| (*sample, false)));
        }
        // On a tap we also hear an answer to the guest's own MAC, so this can be a self-probe.
        let sender =
            Sender { mac: if port.is_tap { mac } else { port.mac }, ip: Ipv4Addr::UNSPECIFIED };
        let targets = samples.into_iter().chain([ip]);
        targets.map(|target| port.tags.put_on(build::arp(mac, port.mac, sender, target))).collect()
    }

    /// A bond may get the answer on any of its links, so only the tags and the MAC must match.
    pub fn handle(&mut self, tags: Tags, answer: AddressReply) {
        let tests =
            self.tests.iter_mut().filter(|((_, own, mac), _)| (*own, *mac) == (tags, answer.from));
        for (_, test) in tests {
            let asked = if answer.is_for_probe {
                std::slice::from_mut(&mut test.probed)
            } else {
                &mut test.samples
            };
            for (ip, has_answered) in asked.iter_mut().flatten() {
                *has_answered |= *ip == answer.ip;
            }
        }
    }

    /// The addresses that an answer is awaited for.
    pub fn samples(&self) -> impl Iterator<Item = IpAddr> {
        let samples = self.tests.values().flat_map(|test| test.samples.iter().flatten());
        samples.map(|(ip, _)| (*ip).into())
    }

    pub fn answers_for_any(&self, port: &Port, mac: Mac) -> bool {
        self.get(port, mac).is_some_and(ProxyTest::answers_for_any)
    }

    pub fn answers_any_probe(&self, port: &Port, mac: Mac) -> bool {
        self.get(port, mac).is_some_and(|test| are_all_answered(&test.probed))
    }

    fn get(&self, port: &Port, mac: Mac) -> Option<&ProxyTest> {
        self.tests.get(&(port.link, port.tags, mac))
    }
}
