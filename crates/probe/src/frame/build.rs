//! Every frame that pvelink can send. The caller adds any VLAN tags.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, IpHeaders, IpNumber, Ipv4Extensions, Ipv4Header,
    Ipv6Extensions, Ipv6Header, Ipv6RawExtHeader, PacketBuilder,
};
use pvelink_model::Mac;

use super::{PING_ID, SOLICITED_NODE, TCP_PORT, eui64, joined};
use crate::RawFrame;
use crate::snapshot::{Sender, Wire};

const FITS: &str = "a probe is far smaller than a packet may be";

/// An address that no host has (RFC 7050).
const NOWHERE: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 170);
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// ARP from 0.0.0.0 that bears the guest's own MAC as its sender.
///
/// With any other MAC this would be an RFC 5227 probe, and a guest that is checking its new lease
/// would give the lease up. Linux answers for its own addresses only, never by proxy, and the
/// answer goes to the guest's own MAC, so the bridge drops it.
pub(crate) fn self_probe(wire: &Wire, target: Ipv4Addr) -> RawFrame {
    arp(wire.mac, wire.tap_mac, Sender { mac: wire.mac, ip: Ipv4Addr::UNSPECIFIED }, target)
}

/// ARP as any host sends it. As a broadcast, it also reaches a guest that has changed its MAC.
pub(crate) fn ordinary_arp(sender: Sender, target: Ipv4Addr) -> RawFrame {
    unicast_arp(Mac::BROADCAST, sender, target)
}

/// ARP for one machine only. Linux delays its proxy ARP for a broadcast, but not for this.
pub(crate) fn unicast_arp(to: Mac, sender: Sender, target: Ipv4Addr) -> RawFrame {
    arp(to, sender.mac, sender, target)
}

pub(crate) fn arp(to: Mac, from: Mac, sender: Sender, target: Ipv4Addr) -> RawFrame {
    const SHORTEST: usize = 60;
    let request = ArpEthIpv4Packet {
        operation: ArpOperation::REQUEST,
        sender_mac: sender.mac.0,
        sender_ipv4: sender.ip.octets(),
        target_mac: [0; 6],
        target_ipv4: target.octets(),
    };
    let mut frame = [0; SHORTEST];
    frame[..6].copy_from_slice(&to.0);
    frame[6..12].copy_from_slice(&from.0);
    frame[12..14].copy_from_slice(&[0x08, 0x06]);
    frame[14..42].copy_from_slice(&request.to_bytes());
    raw(&frame)
}

fn raw(frame: &[u8]) -> RawFrame {
    frame.try_into().expect(FITS)
}

/// A packet that cannot be delivered. The error that comes back bears the address which the guest
/// prefers for talking to `sender`, and input firewalls do not stop it.
///
/// Its TTL of 1 draws that error from a guest that forwards. `with_option` draws it from one that
/// does not: a record-route option whose pointer is 3, where RFC 791 allows no less than 4, is
/// found wrong before the kernel asks whose packet this is.
pub(crate) fn source_probe(guest: Mac, sender: Sender, with_option: bool, nonce: u16) -> RawFrame {
    ping(guest, sender, NOWHERE, if with_option { &[7, 3, 3, 0] } else { &[] }, nonce)
}

/// A source probe from a reserved address, which a guest answers by its default route. The address
/// is random because Linux sends any one address only one error a second.
pub(crate) fn far_probe(
    wire: &Wire,
    with_option: bool,
    nonce: u16,
    rng: &mut fastrand::Rng,
) -> RawFrame {
    source_probe(wire.mac, Sender { mac: wire.tap_mac, ip: far_address(rng) }, with_option, nonce)
}

fn far_address(rng: &mut fastrand::Rng) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 0, rng.u8(32..160))
}

/// A source probe from a reserved address, whose error goes to the node and not by the default route.
///
/// It has three options (RFC 791), which Linux reads in order:
/// 1. Record route. Linux writes there the address that it would answer the sender from.
/// 2. A finished source route that came by way of the node. An error goes back the same way.
/// 3. A second record route, which is not allowed. The error for that quotes the first.
pub(crate) fn route_probe(
    guest: Mac,
    node: Sender,
    nonce: u16,
    rng: &mut fastrand::Rng,
) -> RawFrame {
    let options = [&[7, 7, 4, 0, 0, 0, 0][..], &[131, 7, 8], &node.ip.octets(), &[7, 2]].concat();
    ping(guest, Sender { ip: far_address(rng), ..node }, NOWHERE, &options, nonce)
}

/// A ping that the guest cannot forward.
pub(crate) fn echo(guest: Mac, sender: Sender, target: Ipv4Addr, nonce: u16) -> RawFrame {
    ping(guest, sender, target, &[], nonce)
}

fn ping(guest: Mac, sender: Sender, target: Ipv4Addr, options: &[u8], nonce: u16) -> RawFrame {
    let mut header =
        Ipv4Header::new(0, 1, IpNumber::ICMP, sender.ip.octets(), target.octets()).expect(FITS);
    header.options = options.try_into().expect(FITS);
    let packet = PacketBuilder::ethernet2(sender.mac.0, guest.0)
        .ip(IpHeaders::Ipv4(header, Ipv4Extensions::default()));
    let mut frame = Vec::new();
    packet.icmpv4_echo_request(PING_ID, nonce).write_to_vec(&mut frame, &[0; 18]).expect(FITS);
    raw(&frame)
}

/// Opens a TCP connection with `sequence`, or resets the one that it opened.
pub(crate) fn tcp(
    guest: Mac,
    sender: Sender,
    to: (IpAddr, u16),
    sequence: u32,
    reset: bool,
) -> RawFrame {
    let packet = PacketBuilder::ethernet2(sender.mac.0, guest.0);
    let packet = match to.0 {
        IpAddr::V4(ip) => packet.ipv4(sender.ip.octets(), ip.octets(), 1),
        IpAddr::V6(ip) => packet.ipv6(link_local(sender.mac).octets(), ip.octets(), 1),
    };
    let packet = packet.tcp(TCP_PORT, to.1, sequence.wrapping_add(reset.into()), 1024);
    let mut frame = Vec::new();
    if reset { packet.rst() } else { packet.syn() }.write_to_vec(&mut frame, &[]).expect(FITS);
    raw(&frame)
}

/// Asks whether the guest holds `target`. Never from `::`, which would fail its duplicate check.
pub(crate) fn solicitation(from: Mac, target: Ipv6Addr) -> RawFrame {
    let group = Ipv6Addr::from_bits(SOLICITED_NODE | target.to_bits() & 0xff_ffff);
    let body = [&target.octets()[..], &[1, 1], &from.0].concat();
    icmpv6(from, (link_local(from), group, 255), None, (135, [0; 4]), &body)
}

/// A ping of all nodes from the discard prefix (RFC 6666), which a guest answers from a global
/// address. `with_option` adds one that no host knows (RFC 4727), and whose number demands an
/// error: that is answered even behind an input firewall.
pub(crate) fn ping_all_nodes(from: Mac, with_option: bool, nonce: u16) -> RawFrame {
    let ([a, b], [c, d]) = (PING_ID.to_be_bytes(), nonce.to_be_bytes());
    let source = joined(0x0100 << 48, nonce.into());
    let option = with_option.then_some([0x9e, 4, 0, 0, 0, 0]);
    icmpv6(from, (source, ALL_NODES, 1), option, (128, [a, b, c, d]), &[])
}

/// An MLDv2 query, to be answered within a millisecond. It shows the last 24 bits of each address.
pub(crate) fn listener_query(from: Mac) -> RawFrame {
    const ROUTER_ALERT: [u8; 6] = [5, 2, 0, 0, 1, 0];
    // No group, then the default robustness and interval, since hosts adopt a querier's.
    let body = [&[0; 16][..], &[2, 125, 0, 0]].concat();
    icmpv6(from, (link_local(from), ALL_NODES, 1), Some(ROUTER_ALERT), (130, [0, 1, 0, 0]), &body)
}

fn icmpv6(
    from: Mac,
    (source, group, hop_limit): (Ipv6Addr, Ipv6Addr, u8),
    option: Option<[u8; 6]>,
    (kind, rest): (u8, [u8; 4]),
    body: &[u8],
) -> RawFrame {
    let header = Ipv6Header {
        hop_limit,
        source: source.octets(),
        destination: group.octets(),
        ..Ipv6Header::default()
    };
    let hop_by_hop_options =
        option.map(|option| Ipv6RawExtHeader::new_raw(IpNumber::IPV6_ICMP, &option).expect(FITS));
    let headers =
        IpHeaders::Ipv6(header, Ipv6Extensions { hop_by_hop_options, ..Ipv6Extensions::default() });
    let low = group.octets();
    let packet = PacketBuilder::ethernet2(from.0, [0x33, 0x33, low[12], low[13], low[14], low[15]])
        .ip(headers);
    let mut frame = Vec::new();
    packet.icmpv6_raw(kind, 0, rest).write_to_vec(&mut frame, body).expect(FITS);
    raw(&frame)
}

fn link_local(mac: Mac) -> Ipv6Addr {
    joined(0xfe80 << 48, eui64(mac))
}
