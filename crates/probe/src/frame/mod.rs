//! Building the frames that are sent, and parsing those that are received.

pub(crate) mod build;
mod dhcp;
pub(crate) mod parse;

use std::net::{Ipv4Addr, Ipv6Addr};

use pvelink_model::Mac;

/// Our end of a TCP check. Above Linux's ephemeral range, so no connection of the node has it.
pub const TCP_PORT: u16 = 61_999;

/// Marks our pings, and the errors that quote them.
pub const PING_ID: u16 = 0x7076;

/// A frame to send. A sweep makes tens of thousands, so they are kept off the heap. The largest, an
/// MLD query with three VLAN tags, has 102 bytes.
pub type RawFrame = arrayvec::ArrayVec<u8, 104>;

/// An ARP packet for IPv4 over Ethernet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arp {
    pub is_reply: bool,
    pub sender_mac: Mac,
    pub sender: Ipv4Addr,
    pub target_mac: Mac,
    pub target: Ipv4Addr,
}

fn bytes<const N: usize>(data: &[u8], at: usize) -> Option<[u8; N]> {
    data.get(at..)?.first_chunk().copied()
}

fn number(data: &[u8], at: usize) -> Option<u16> {
    bytes(data, at).map(u16::from_be_bytes)
}

/// The low half of the address that SLAAC derives from a MAC (RFC 4291, appendix A).
pub(crate) fn eui64(Mac(mac): Mac) -> u64 {
    u64::from_be_bytes([mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]])
}

/// An address as its /64 prefix and its interface id.
#[expect(clippy::cast_possible_truncation, reason = "the low half is wanted")]
pub(crate) fn halves(ip: Ipv6Addr) -> (u64, u64) {
    ((ip.to_bits() >> 64) as u64, ip.to_bits() as u64)
}

pub(crate) fn joined(prefix: u64, id: u64) -> Ipv6Addr {
    Ipv6Addr::from_bits(u128::from(prefix) << 64 | u128::from(id))
}

/// The groups `ff02::1:ff00:0/104`, of which a host joins one for each of its addresses.
const SOLICITED_NODE: u128 = 0xff02 << 112 | 0x1_ff00_0000;
