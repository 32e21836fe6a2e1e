//! Reading frames. Any guest can write any bytes here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{ArpOperation, LaxNetSlice, LaxSlicedPacket, TransportSlice};
use pvelink_model::Mac;

use super::{Arp, PING_ID, SOLICITED_NODE, TCP_PORT};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Heard {
    pub to: Mac,
    pub from: Mac,
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum What {
    Arp(Arp),
    /// The answer to one of our pings, or an error that quotes one.
    Ping {
        source: IpAddr,
        nonce: u16,
        is_error: bool,
    },
    /// A DHCP client that has no address is asking for one.
    LeaseWanted {
        client: Mac,
    },
    Leased {
        client: Mac,
        ip: IpAddr,
    },
    /// The answer to our SYN with this sequence number.
    Tcp {
        sequence: u32,
        accepted: bool,
    },
    /// A neighbour advertisement, solicited, by the address's holder rather than a proxy.
    Advertised(Ipv6Addr),
    /// Duplicate address detection: the sender is about to take this address.
    Tentative(Ipv6Addr),
    /// An MLD report, with the last 24 bits of the sender's addresses.
    Listening {
        source: Ipv6Addr,
        endings: Vec<u64>,
    },
}

impl Heard {
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (to, from) = (Mac(bytes(frame, 0)?), Mac(bytes(frame, 6)?));
        let packet = LaxSlicedPacket::from_ethernet(frame).ok()?;
        // A tagged frame is from a trunked VLAN, which is another segment.
        if !packet.link_exts.is_empty() {
            return None;
        }
        let source: IpAddr = match packet.net? {
            LaxNetSlice::Arp(arp) => {
                let arp = Arp {
                    is_reply: arp.operation() == ArpOperation::REPLY,
                    sender_mac: Mac(arp.sender_hw_addr().try_into().ok()?),
                    sender: <[u8; 4]>::try_from(arp.sender_protocol_addr()).ok()?.into(),
                    target_mac: Mac(arp.target_hw_addr().try_into().ok()?),
                    target: <[u8; 4]>::try_from(arp.target_protocol_addr()).ok()?.into(),
                };
                return Some(Self { to, from, what: What::Arp(arp) });
            }
            LaxNetSlice::Ipv4(ip) => ip.header().source_addr().into(),
            LaxNetSlice::Ipv6(ip) => ip.header().source_addr().into(),
        };
        let what = match (packet.transport?, source) {
            (TransportSlice::Icmpv4(icmp), IpAddr::V4(_)) => icmpv4(source, icmp.slice())?,
            (TransportSlice::Icmpv6(icmp), IpAddr::V6(source)) => icmpv6(source, icmp.slice())?,
            (TransportSlice::Udp(udp), _) => match udp.destination_port() {
                67 | 68 => dhcp(udp.payload())?,
                546 => What::Leased { client: to, ip: dhcpv6_lease(udp.payload())?.into() },
                _ => return None,
            },
            (TransportSlice::Tcp(tcp), _) if tcp.destination_port() == TCP_PORT && tcp.ack() => {
                What::Tcp {
                    sequence: tcp.acknowledgment_number().wrapping_sub(1),
                    accepted: tcp.syn(),
                }
            }
            _ => return None,
        };
        Some(Self { to, from, what })
    }
}

fn bytes<const N: usize>(data: &[u8], at: usize) -> Option<[u8; N]> {
    data.get(at..)?.first_chunk().copied()
}

fn number(data: &[u8], at: usize) -> Option<u16> {
    bytes(data, at).map(u16::from_be_bytes)
}

/// `at` is where the ping's header is: at the start of a reply, or in the quote of an error.
fn ping(source: IpAddr, icmp: &[u8], at: usize) -> Option<What> {
    let nonce = number(icmp, at + 6)?;
    (number(icmp, at + 4)? == PING_ID).then_some(What::Ping { source, nonce, is_error: at > 0 })
}

fn icmpv4(source: IpAddr, icmp: &[u8]) -> Option<What> {
    match icmp.first()? {
        0 => ping(source, icmp, 0),
        // Unreachable, time exceeded, parameter problem.
        3 | 11 | 12 => ping(source, icmp, 8 + usize::from(icmp.get(8)? & 0xf) * 4),
        _ => None,
    }
}

fn icmpv6(source: Ipv6Addr, icmp: &[u8]) -> Option<What> {
    const SOLICITED_AND_OVERRIDE: u8 = 0x60;
    let address = |at: usize| bytes::<16>(icmp, at).map(Ipv6Addr::from);
    let listening = |groups: Vec<Ipv6Addr>| {
        let groups = groups.into_iter().map(Ipv6Addr::to_bits);
        let endings = groups.filter_map(|group| u64::try_from(group ^ SOLICITED_NODE).ok());
        What::Listening { source, endings: endings.filter(|ending| *ending < 1 << 24).collect() }
    };
    match icmp.first()? {
        129 => ping(source.into(), icmp, 0),
        // A parameter problem quotes our IPv6 header and its eight bytes of options.
        4 => ping(source.into(), icmp, 8 + 40 + 8),
        135 if source.is_unspecified() => address(8).map(What::Tentative),
        136 if icmp.get(4)? & SOLICITED_AND_OVERRIDE == SOLICITED_AND_OVERRIDE => {
            address(8).map(What::Advertised)
        }
        131 => Some(listening(vec![address(8)?])),
        143 => {
            let next = |at: &usize| {
                Some(
                    at + 20
                        + usize::from(*icmp.get(at + 1)?) * 4
                        + usize::from(number(icmp, at + 2)?) * 16,
                )
            };
            Some(listening(
                std::iter::successors(Some(8), next).map_while(|at| address(at + 4)).collect(),
            ))
        }
        _ => None,
    }
}

/// RFC 2131, section 2.
fn dhcp(message: &[u8]) -> Option<What> {
    const DISCOVER: u8 = 1;
    const REQUEST: u8 = 3;
    const ACK: u8 = 5;
    let client = Mac(bytes(message, 28)?);
    let (held, given) =
        (Ipv4Addr::from(bytes::<4>(message, 12)?), Ipv4Addr::from(bytes::<4>(message, 16)?));
    let mut options = message.get(236..)?.strip_prefix(&[99, 130, 83, 99])?;
    let kind = loop {
        options = match options {
            [53, 1, kind, ..] => break *kind,
            [0, rest @ ..] => rest,
            [1..=254, length, rest @ ..] => rest.get(usize::from(*length)..)?,
            _ => return None,
        };
    };
    match kind {
        DISCOVER | REQUEST if held.is_unspecified() => Some(What::LeaseWanted { client }),
        ACK if !given.is_unspecified() => Some(What::Leased { client, ip: given.into() }),
        _ => None,
    }
}

/// The first live address in a Reply's `IA_NA` (RFC 8415, section 21).
fn dhcpv6_lease(message: &[u8]) -> Option<Ipv6Addr> {
    fn options(mut rest: &[u8], wanted: u16) -> impl Iterator<Item = &[u8]> {
        let all = std::iter::from_fn(move || {
            let code = number(rest, 0)?;
            let (value, after) = rest.get(4..)?.split_at_checked(number(rest, 2)?.into())?;
            rest = after;
            Some((code, value))
        });
        all.filter(move |(code, _)| *code == wanted).map(|(_, value)| value)
    }
    let association = options(message.strip_prefix(&[7])?.get(3..)?, 3).next()?;
    let mut leases = options(association.get(12..)?, 5);
    bytes::<16>(leases.find(|lease| bytes(lease, 20).is_some_and(|valid| valid != [0; 4]))?, 0)
        .map(Ipv6Addr::from)
}
