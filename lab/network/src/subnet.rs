//! Computes addresses in the networks that [`crate::case`] describes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub const UNTAGGED: u16 = 1;
pub const QINQ: u16 = 40;
pub const VXLAN: u16 = 50;
pub const SIMPLE: u16 = 60;

/// The outer tag of the QinQ network.
pub const SERVICE_TAG: u16 = 100;

pub const ROUTER: u8 = 1;
pub const NODE: u8 = 2;

/// The network that `ip` belongs to.
pub fn network_of(ip: IpAddr) -> u16 {
    match ip {
        IpAddr::V4(ip) => ip.octets()[2].into(),
        // The number is written with the same digits as in IPv4.
        IpAddr::V6(ip) => format!("{:x}", ip.segments()[2]).parse().unwrap_or_default(),
    }
}

/// Host number `host` of the subnet that `ip` is in.
pub fn host_in_subnet(ip: IpAddr, host: u8) -> IpAddr {
    match ip {
        IpAddr::V4(ip) => Ipv4Addr::from_bits(ip.to_bits() >> 8 << 8 | u32::from(host)).into(),
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64 | u128::from(host)).into(),
    }
}

/// The `ip` command that puts `ip` on `device`, whether or not another machine holds it.
pub fn add_address(ip: IpAddr, device: &str) -> String {
    let flags = if ip.is_ipv6() { "nodad" } else { "" };
    format!("address add {} dev {device} {flags}", with_prefix(ip))
}

pub fn with_prefix(ip: IpAddr) -> String {
    format!("{ip}/{}", if ip.is_ipv6() { 64 } else { 24 })
}
