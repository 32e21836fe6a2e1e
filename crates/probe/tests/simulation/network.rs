//! A node's taps and uplinks, and the driver that runs a probe on them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use pvelink_model::{
    Guest, GuestConfig, GuestKind, GuestReport, GuestStatus, Mac, Question, Segment,
};
use pvelink_probe::{
    BridgeFdb, Device, DeviceKind, FrameDirection, IfIndex, NodeSnapshot, PortVlans, Probe,
    ProbeTarget, Switch, TapCounters, Time, Topology, Wire,
};
use pvelink_scenario::{GuestOs, NETWORKS, PowerState, Scenario};

use crate::guest::{SimulatedGuest, arp, arp_request, dhcp};

pub const UPLINK: IfIndex = 1;
pub const LAN_MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);

/// What happens to frames on their way. Unequal delays reorder them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Impairments {
    pub loss: f64,
    pub jitter_us: u64,
    pub seed: u64,
}

enum SimulationEvent {
    ToGuest(IfIndex, Vec<u8>),
    ToNode(IfIndex, FrameDirection, Vec<u8>),
    Change(Box<dyn FnOnce(&mut Simulation)>),
}

pub struct Simulation {
    scenario: Scenario,
    pub hosts: Vec<SimulatedGuest>,
    pub question: Question,
    pub now: Time,
    /// The latest for each guest that was asked about.
    pub reports: BTreeMap<u32, GuestReport>,
    /// Frames that wait in each tap of a paused guest.
    pub unread: BTreeMap<IfIndex, Vec<Vec<u8>>>,
    /// Every frame that a guest has sent.
    pub heard: Vec<(IfIndex, Vec<u8>)>,
    /// What else happens to each frame that leaves by the first uplink.
    pub lan: fn(&mut Self, &[u8]),
    /// How long each frame takes at least.
    pub latency: Time,
    pub is_migrating: bool,
    /// Whether the bridge is known to have learnt only one MAC on each tap.
    pub is_alone: bool,
    impairments: Impairments,
    rng: fastrand::Rng,
    events: BTreeMap<(Time, u64), SimulationEvent>,
    scheduled: u64,
    counters: BTreeMap<IfIndex, TapCounters>,
}

pub fn tap(host: usize, nic: usize) -> IfIndex {
    IfIndex::try_from(100 + host * 10 + nic).unwrap()
}

pub fn device(link: IfIndex, kind: DeviceKind) -> Device {
    let [a, b, c, d] = link.to_be_bytes();
    let (name, mac) = (format!("device{link}"), Mac([0xfe, 0, a, b, c, d]));
    Device { link, name, mac, kind, is_up: true, is_standby: false, addresses: Vec::new() }
}

fn segment(network: pvelink_scenario::LabNetwork) -> Segment {
    Segment { bridge: network.bridge.to_owned(), vlan: network.tag }
}

impl Simulation {
    pub fn new(scenario: &Scenario, impairments: Impairments) -> Self {
        let ask = &scenario.ask;
        let question = Question {
            nic: ask.nic.as_ref().map(|nic| nic.parse().unwrap()),
            subnets: ask.subnets.iter().map(|subnet| subnet.parse().unwrap()).collect(),
            known: ask
                .known
                .iter()
                .map(|(vmid, ip)| format!("{vmid}={ip}").parse().unwrap())
                .collect(),
            ipv6: ask.ipv6,
            watch: ask.wait_ms.is_some(),
            ..Question::default()
        };
        let mut this = Self {
            scenario: scenario.clone(),
            hosts: scenario.guests.iter().map(SimulatedGuest::new).collect(),
            question,
            now: Time::ZERO,
            reports: BTreeMap::new(),
            unread: BTreeMap::new(),
            heard: Vec::new(),
            lan: |_, _| {},
            latency: Time::from_micros(100),
            is_migrating: false,
            is_alone: true,
            impairments,
            rng: fastrand::Rng::with_seed(impairments.seed),
            events: BTreeMap::new(),
            scheduled: 0,
            counters: BTreeMap::new(),
        };
        for (host, guest) in scenario.guests.iter().enumerate() {
            (0..guest.nics.len()).for_each(|nic| this.plan_traffic(host, nic));
        }
        this
    }

    /// What crosses a tap unasked: DHCP, the router's ARP, and packets that a guest relays.
    fn plan_traffic(&mut self, host: usize, nic: usize) {
        let (guest, mac, link) =
            (self.hosts[host].spec.clone(), self.hosts[host].mac(nic), tap(host, nic));
        let (spec, millis) = (&guest.nics[nic], Time::from_millis);
        let subnet = self.subnet(spec.network().unwrap());
        if let Some(lease) = spec.lease {
            let address = IpNet::new(lease.into(), subnet.prefix_len()).unwrap();
            if spec.lease_after_ms == 0 {
                self.hosts[host].addresses[nic].push(address);
            } else {
                for at in (250..spec.lease_after_ms.min(10_000)).step_by(1000) {
                    self.carry(
                        millis(at),
                        SimulationEvent::ToNode(
                            link,
                            FrameDirection::Incoming,
                            dhcp(mac, None, &[]),
                        ),
                    );
                }
                self.carry(
                    millis(spec.lease_after_ms),
                    SimulationEvent::ToNode(
                        link,
                        FrameDirection::Outgoing,
                        dhcp(mac, Some(lease), &[]),
                    ),
                );
                self.at(millis(spec.lease_after_ms + 20), move |this| {
                    this.hosts[host].addresses[nic].push(address);
                });
            }
        }
        for at in (30..3000).step_by(100).map(millis) {
            for target in self.scenario.chatter.clone().into_iter().filter(|ip| subnet.contains(ip))
            {
                let frame =
                    arp(false, (LAN_MAC, subnet.hosts().next().unwrap()), (Mac::BROADCAST, target));
                self.carry(at, SimulationEvent::ToNode(link, FrameDirection::Outgoing, frame));
            }
            if let Some(other) = guest.relays_for {
                let (packet, mut frame) =
                    (etherparse::PacketBuilder::ethernet2(mac.0, LAN_MAC.0), Vec::new());
                packet
                    .ipv4(other.octets(), [9; 4], 9)
                    .icmpv4_echo_reply(pvelink_probe::PING_ID, 1)
                    .write_to_vec(&mut frame, &[])
                    .unwrap();
                self.carry(at, SimulationEvent::ToNode(link, FrameDirection::Incoming, frame));
            }
        }
    }

    fn subnet(&self, network: pvelink_scenario::LabNetwork) -> Ipv4Net {
        let prefix = self.scenario.prefix.filter(|_| network.base == NETWORKS[0].base);
        Ipv4Net::new(network.base, prefix.unwrap_or(24)).unwrap()
    }

    /// Changes something at a later time.
    pub fn at(&mut self, time: Time, change: impl FnOnce(&mut Self) + 'static) {
        self.schedule(time, SimulationEvent::Change(Box::new(change)));
    }

    /// Hands the probe a frame, as though a guest had sent it.
    pub fn inject(&mut self, time: Time, link: IfIndex, direction: FrameDirection, frame: Vec<u8>) {
        self.schedule(time, SimulationEvent::ToNode(link, direction, frame));
    }

    /// Lets a paused guest go on, with the frames that waited for it.
    pub fn resume(&mut self, host: usize) {
        self.hosts[host].spec.state = PowerState::Running;
        for frame in self.unread.remove(&tap(host, 0)).unwrap_or_default() {
            self.send(tap(host, 0), frame);
        }
    }

    fn schedule(&mut self, time: Time, event: SimulationEvent) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), event);
    }

    fn carry(&mut self, time: Time, event: SimulationEvent) {
        if self.rng.f64() >= self.impairments.loss {
            let delay =
                self.latency + Time::from_micros(self.rng.u64(..=self.impairments.jitter_us));
            self.schedule(time + delay, event);
        }
    }

    /// Runs until every guest has a report and, in a wait, an address or no time left.
    pub fn run(&mut self) -> &mut Self {
        let mut probe = Probe::new(self.question.clone(), self.impairments.seed);
        let asked = self.describe(&mut probe);
        let end = Time::from_millis(self.scenario.ask.wait_ms.unwrap_or(0));
        loop {
            assert!(self.now < end + Time::from_secs(25), "the probe never finishes");
            for link in probe.taps().collect::<Vec<_>>() {
                probe.handle_counters(link, *self.counters.entry(link).or_default());
            }
            while let Some(entry) =
                self.events.first_entry().filter(|entry| entry.key().0 <= self.now)
            {
                match entry.remove() {
                    SimulationEvent::ToGuest(link, frame) => self.deliver(link, &frame),
                    SimulationEvent::ToNode(link, direction, frame) => {
                        probe.handle_frame(self.now, link, direction, &frame);
                    }
                    SimulationEvent::Change(change) => change(self),
                }
            }
            let wake = probe.advance(self.now).unwrap_or(Time::MAX);
            while let Some(transmit) = probe.poll_transmit(self.now) {
                for frame in transmit.frames {
                    self.send(transmit.link, frame.to_vec());
                }
            }
            self.reports.extend(
                std::iter::from_fn(|| probe.poll_report())
                    .map(|report| (report.guest.vmid.get(), report)),
            );
            let all_found = self.reports.values().all(|report| report.problem.is_none());
            if self.reports.len() == asked && (all_found || self.now >= end) {
                return self;
            }
            let next_event = self.events.keys().next().map_or(Time::MAX, |(time, _)| *time);
            let wake = if self.now < end { wake.min(end) } else { wake };
            self.now = wake.min(next_event).max(self.now + Time::from_micros(250));
        }
    }

    fn send(&mut self, link: IfIndex, frame: Vec<u8>) {
        if link >= 100 && self.hosts[(link as usize - 100) / 10].spec.state == PowerState::Paused {
            return self.unread.entry(link).or_default().push(frame);
        }
        self.counters.entry(link).or_default().taken += 1;
        self.carry(self.now, SimulationEvent::ToGuest(link, frame));
    }

    fn deliver(&mut self, link: IfIndex, frame: &[u8]) {
        if link == UPLINK {
            (self.lan)(self, frame);
        }
        if link < 100 {
            let request = arp_request(frame)
                .filter(|(.., target)| link == UPLINK && self.scenario.lan_hosts.contains(target));
            if let Some((mac, sender, target)) = request {
                self.carry(
                    self.now,
                    SimulationEvent::ToNode(
                        link,
                        FrameDirection::Incoming,
                        arp(true, (LAN_MAC, target), (mac, sender)),
                    ),
                );
            }
            return;
        }
        let (host, nic) = ((link as usize - 100) / 10, link as usize % 10);
        for sent in self.hosts[host].receive(nic, frame) {
            let delay = Time::from_millis(if sent.is_delayed { self.rng.u64(..800) } else { 0 });
            self.heard.push((tap(host, sent.nic), sent.frame.clone()));
            self.carry(
                self.now + delay,
                SimulationEvent::ToNode(tap(host, sent.nic), FrameDirection::Incoming, sent.frame),
            );
        }
    }

    /// Tells the probe what a node would, and returns how many guests are asked about.
    fn describe(&mut self, probe: &mut Probe) -> usize {
        let (mut devices, mut bridges, mut all_wires) =
            (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for (uplink, network) in (UPLINK..).zip(NETWORKS) {
            let own = IpNet::new(
                Ipv4Addr::from_bits(network.base.to_bits() + 2).into(),
                self.subnet(network).prefix_len(),
            );
            let addresses = network.has_node.then_some(own.unwrap()).into_iter().collect();
            let own = Device {
                addresses,
                mac: Mac([2, 0, 0, 0, 0, 2]),
                ..device(uplink + 50, DeviceKind::Internal)
            };
            let ports = vec![(own.link, PortVlans::PLAIN), (uplink, PortVlans::PLAIN)];
            bridges.insert(segment(network), Switch { name: segment(network).to_string(), ports });
            devices.extend([own, device(uplink, DeviceKind::Uplink)]);
        }
        let (mut targets, mut asked, mut flooding) = (Vec::new(), 0, Vec::new());
        for (host, spec) in self.scenario.guests.iter().enumerate() {
            let (report, config) = configured(spec, &self.question);
            let nics = config
                .nics
                .iter()
                .filter(|nic| nic.is_connected() && spec.state != PowerState::Stopped);
            let wires = nics.map(|nic| Wire {
                id: nic.id,
                mac: nic.mac,
                last_found: Vec::new(),
                segment: nic.segment.clone().unwrap(),
                tap: tap(host, nic.id.0 as usize),
                tap_mac: device(tap(host, nic.id.0 as usize), DeviceKind::Tap).mac,
                configured: nic.configured.iter().map(IpNet::addr).collect(),
                arp_cache: self
                    .scenario
                    .neighbours
                    .iter()
                    .filter(|(_, mac)| mac.parse() == Ok(nic.mac))
                    .map(|(ip, _)| (*ip).into())
                    .collect(),
            });
            let wires: Vec<Wire> = wires.collect();
            for wire in &wires {
                bridges.get_mut(&wire.segment).unwrap().ports.push((wire.tap, PortVlans::PLAIN));
                devices.push(device(wire.tap, DeviceKind::Tap));
                all_wires.insert(wire.tap, wire.clone());
                flooding.extend(spec.floods.then_some(wire.tap));
            }
            let is_asked = self.scenario.ask.guests.is_empty()
                || self.scenario.ask.guests.contains(&spec.vmid);
            asked += usize::from(is_asked);
            if report.problem.is_some() {
                self.reports.extend(is_asked.then_some((spec.vmid, report)));
            } else if is_asked || !spec.nics[0].network().unwrap().has_node {
                targets.push(ProbeTarget {
                    report,
                    windows: config.windows,
                    is_migrating: self.is_migrating,
                    is_neighbour: !is_asked,
                    wires: wires
                        .into_iter()
                        .map(|wire| {
                            (wire, BridgeFdb { is_alone: self.is_alone, ..BridgeFdb::default() })
                        })
                        .collect(),
                });
            }
        }
        let topology = Topology::new(devices, bridges.into_values().collect());
        probe.set_targets(
            targets,
            NodeSnapshot { topology: topology.into(), wires: all_wires.into() },
        );
        probe.handle_muted(&flooding);
        asked
    }
}

fn configured(
    spec: &pvelink_scenario::ScenarioGuest,
    question: &Question,
) -> (GuestReport, GuestConfig) {
    let mut text =
        format!("ostype: {}\n", if spec.stack == GuestOs::Windows { "win11" } else { "other" });
    for (index, nic) in spec.nics.iter().enumerate() {
        let (network, tag) =
            (nic.network().unwrap(), nic.tag.map(|tag| format!(",tag={tag}")).unwrap_or_default());
        writeln!(
            text,
            "net{index}: virtio={},bridge={}{tag},link_down={}",
            spec.mac(index),
            network.bridge,
            nic.link_down
        )
        .unwrap();
        nic.configured.iter().for_each(|net| writeln!(text, "ipconfig{index}: ip={net}").unwrap());
    }
    let config = GuestConfig::parse(GuestKind::Qemu, &text).unwrap();
    let guest = Guest {
        vmid: spec.vmid.try_into().unwrap(),
        name: None,
        kind: GuestKind::Qemu,
        node: "pve".parse().unwrap(),
        tags: Vec::new(),
        pool: None,
        template: false,
    };
    let status =
        if spec.state == PowerState::Stopped { GuestStatus::Stopped } else { GuestStatus::Running };
    (GuestReport::new(guest, &config, status, question.nic), config)
}
