//! A guest's network stack, as far as the probe can see it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{ArpOperation, NetSlice, PacketBuilder, SlicedPacket, TransportSlice};
use ipnet::IpNet;
use pvelink_model::Mac;
use pvelink_scenario::{GuestOs, ScenarioGuest};

pub struct SimulatedGuest {
    pub spec: ScenarioGuest,
    /// By NIC, in the order that they were added.
    pub addresses: Vec<Vec<IpNet>>,
    /// Frames that would have cost it a lease or raised an alarm.
    pub harm: usize,
}

/// A frame that leaves by a NIC.
pub struct Sent {
    pub nic: usize,
    pub frame: Vec<u8>,
    /// Linux holds a proxy's answer back.
    pub is_delayed: bool,
}

pub fn arp(is_reply: bool, sender: (Mac, Ipv4Addr), target: (Mac, Ipv4Addr)) -> Vec<u8> {
    let head = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1 + u8::from(is_reply)];
    [
        &target.0.0[..],
        &sender.0.0,
        &head,
        &sender.0.0,
        &sender.1.octets(),
        &target.0.0,
        &target.1.octets(),
    ]
    .concat()
}

/// The sender's MAC and address, and the target, of an ARP request.
pub fn arp_request(frame: &[u8]) -> Option<(Mac, Ipv4Addr, Ipv4Addr)> {
    let NetSlice::Arp(arp) = SlicedPacket::from_ethernet(frame).unwrap().net? else { return None };
    let arp = arp.to_packet().try_eth_ipv4().unwrap();
    (arp.operation == ArpOperation::REQUEST)
        .then(|| (Mac(arp.sender_mac), arp.sender_ipv4_addr(), arp.target_ipv4_addr()))
}

/// A DISCOVER, or the ACK of `lease`, with further `options`.
pub fn dhcp(client: Mac, lease: Option<Ipv4Addr>, options: &[u8]) -> Vec<u8> {
    let mut message = vec![0; 236];
    message[16..20].copy_from_slice(&lease.unwrap_or(Ipv4Addr::UNSPECIFIED).octets());
    message[28..34].copy_from_slice(&client.0);
    message.extend([99, 130, 83, 99, 0, 12, 1, b'x', 53, 1, if lease.is_some() { 5 } else { 1 }]);
    message.extend(options.iter().chain(&[255]));
    let (from, ports) = if lease.is_some() { ([2; 6], (67, 68)) } else { (client.0, (68, 67)) };
    let mut frame = Vec::new();
    let packet =
        PacketBuilder::ethernet2(from, [255; 6]).ipv4([0; 4], [255; 4], 64).udp(ports.0, ports.1);
    packet.write_to_vec(&mut frame, &message).unwrap();
    frame
}

impl SimulatedGuest {
    pub fn new(spec: &ScenarioGuest) -> Self {
        Self {
            addresses: spec.nics.iter().map(|nic| nic.addresses.clone()).collect(),
            spec: spec.clone(),
            harm: 0,
        }
    }

    /// The MAC that it really uses.
    pub fn mac(&self, nic: usize) -> Mac {
        self.spec.nics[nic]
            .actual_mac
            .clone()
            .unwrap_or_else(|| self.spec.mac(nic))
            .parse()
            .unwrap()
    }

    pub fn holds(&self, ip: IpAddr) -> bool {
        let inner = self.spec.inner.values().flatten().map(|net| IpNet::V4(*net));
        self.addresses.iter().flatten().copied().chain(inner).any(|net| net.addr() == ip)
    }

    pub fn receive(&mut self, nic: usize, frame: &[u8]) -> Vec<Sent> {
        let packet = SlicedPacket::from_ethernet(frame).unwrap();
        let has_options =
            matches!(&packet.net, Some(NetSlice::Ipv4(ip)) if !ip.header().options().is_empty());
        let is_probe = arp_request(frame).filter(|(_, sender, _)| sender.is_unspecified());
        let is_windows = self.spec.stack == GuestOs::Windows;
        let is_foreign = is_probe.is_some_and(|(mac, ..)| {
            mac != self.spec.mac(nic).parse().unwrap() || frame[0] & 1 == 1
        });
        self.harm += usize::from(is_foreign || is_windows && (is_probe.is_some() || has_options));
        if frame[0] & 1 == 0 && frame[..6] != self.mac(nic).0 {
            return Vec::new();
        }
        match (packet.net, packet.transport) {
            (Some(NetSlice::Ipv4(ip)), Some(transport)) => {
                let (from, to) = (ip.header().source_addr(), ip.header().destination_addr());
                self.ipv4(nic, (from, to), has_options, &transport, &frame[14..])
                    .into_iter()
                    .collect()
            }
            (Some(NetSlice::Ipv6(_)), Some(TransportSlice::Icmpv6(icmp))) => {
                self.ipv6(nic, icmp.slice(), &frame[14..]).into_iter().collect()
            }
            _ => {
                arp_request(frame).and_then(|request| self.arp(nic, request)).into_iter().collect()
            }
        }
    }

    fn arp(&self, nic: usize, (mac, sender, target): (Mac, Ipv4Addr, Ipv4Addr)) -> Option<Sent> {
        let on_nic = self.addresses[nic].iter().find(|net| net.addr() == target);
        let is_own = match (self.spec.stack, self.spec.arp_ignore) {
            (GuestOs::Bsd, _) if mac == self.mac(nic) => return None,
            (GuestOs::Linux, 0) => self.holds(target.into()),
            (GuestOs::Linux, 2) => on_nic
                .is_some_and(|net| sender.is_unspecified() || net.contains(&IpAddr::V4(sender))),
            _ => on_nic.is_some(),
        };
        let is_proxied = self.spec.proxy_arp.iter().any(|net| net.contains(&target));
        let answers = if sender.is_unspecified() {
            is_own
        } else {
            (is_own || is_proxied) && self.accepts(nic, sender)
        };
        answers.then(|| Sent {
            nic,
            frame: arp(true, (self.mac(nic), target), (mac, sender)),
            is_delayed: !is_own,
        })
    }

    fn ipv4(
        &self,
        nic: usize,
        (from, to): (Ipv4Addr, Ipv4Addr),
        has_options: bool,
        transport: &TransportSlice,
        packet: &[u8],
    ) -> Option<Sent> {
        let (out, preferred) = self.route(from).filter(|_| self.accepts(nic, from))?;
        let reply = |source: Ipv4Addr| {
            PacketBuilder::ethernet2(self.mac(out).0, [2; 6]).ipv4(
                source.octets(),
                from.octets(),
                64,
            )
        };
        let forwards = self.spec.forwarding || !self.spec.proxy_arp.is_empty();
        let network = self.spec.nics[out].network().unwrap().base.octets();
        let is_on_link = self.addresses[out].iter().any(|net| net.contains(&IpAddr::V4(from)));
        if !is_on_link && preferred.octets()[..2] != network[..2] {
            let gateway = Ipv4Addr::from_bits(preferred.to_bits() & !0xff | 1);
            let frame = arp(false, (self.mac(out), preferred), (Mac::BROADCAST, gateway));
            return Some(Sent { nic: out, frame, is_delayed: false });
        }
        let mut frame = Vec::new();
        match transport {
            _ if has_options && self.spec.stack != GuestOs::Linux => return None,
            _ if has_options => {
                reply(preferred).icmpv4_raw(12, 0, [22, 0, 0, 0]).write_to_vec(&mut frame, packet)
            }
            _ if !self.holds(to.into()) && forwards => {
                reply(preferred).icmpv4_raw(11, 0, [0; 4]).write_to_vec(&mut frame, packet)
            }
            _ if !self.holds(to.into()) || self.drops_input() => return None,
            TransportSlice::Icmpv4(ping) => {
                reply(to).icmpv4_raw(0, 0, ping.bytes5to8()).write_to_vec(&mut frame, &[])
            }
            TransportSlice::Tcp(tcp) if tcp.syn() => {
                let reply = reply(to)
                    .tcp(tcp.destination_port(), tcp.source_port(), 7, 0)
                    .ack(tcp.sequence_number().wrapping_add(1));
                if tcp.destination_port() == 22 { reply.syn() } else { reply.rst() }
                    .write_to_vec(&mut frame, &[])
            }
            _ => return None,
        }
        .unwrap();
        Some(Sent { nic: out, frame, is_delayed: false })
    }

    fn ipv6(&self, nic: usize, icmp: &[u8], packet: &[u8]) -> Option<Sent> {
        let own = self.addresses[nic]
            .iter()
            .filter_map(|net| if let IpAddr::V6(ip) = net.addr() { Some(ip) } else { None });
        let own: Vec<Ipv6Addr> = own.collect();
        let preferred = own
            .iter()
            .rfind(|ip| !ip.is_unicast_link_local() && !self.spec.no_default_route)
            .copied();
        let link_local = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0xabcd);
        let (source, kind, rest, body) = match icmp[0] {
            135 => {
                let target = *own.iter().find(|ip| ip.octets() == icmp[8..24])?;
                (target, 136, [0x60, 0, 0, 0], target.octets().to_vec())
            }
            128 if packet[6] == 0 => (preferred?, 4, [0, 0, 0, 42], packet.to_vec()),
            _ if self.drops_input() || own.is_empty() => return None,
            128 => (preferred?, 129, icmp[4..8].try_into().unwrap(), Vec::new()),
            130 => {
                let record = |ip: &Ipv6Addr| {
                    [
                        &[2, 0, 0, 0, 0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff][..],
                        &ip.octets()[13..],
                    ]
                    .concat()
                };
                (link_local, 143, [0, 0, 0, 1], own.iter().flat_map(record).collect())
            }
            _ => return None,
        };
        let mut frame = Vec::new();
        let reply =
            PacketBuilder::ethernet2(self.mac(nic).0, [2; 6]).ipv6(source.octets(), [1; 16], 255);
        reply.icmpv6_raw(kind, 0, rest).write_to_vec(&mut frame, &body).unwrap();
        Some(Sent { nic, frame, is_delayed: false })
    }

    fn drops_input(&self) -> bool {
        self.spec.drop_input || self.spec.stack == GuestOs::Windows
    }

    /// The NIC and the source address for a packet to `to`.
    fn route(&self, to: Ipv4Addr) -> Option<(usize, Ipv4Addr)> {
        let all = self
            .addresses
            .iter()
            .enumerate()
            .flat_map(|(nic, nets)| nets.iter().map(move |net| (nic, net)));
        let mut subnets = all.filter_map(|(nic, net)| match net {
            IpNet::V4(net) if net.prefix_len() < 32 => Some((nic, net)),
            _ => None,
        });
        let on_link = subnets.clone().find(|(_, net)| net.contains(&to));
        on_link
            .or(subnets.next().filter(|_| !self.spec.no_default_route))
            .map(|(nic, net)| (nic, net.addr()))
    }

    /// The reverse path filter.
    fn accepts(&self, nic: usize, from: Ipv4Addr) -> bool {
        match self.spec.rp_filter {
            0 => true,
            1 => self.route(from).is_some_and(|(out, _)| out == nic),
            _ => self.route(from).is_some() && !self.addresses[nic].is_empty(),
        }
    }
}
