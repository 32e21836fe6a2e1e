//! Which addresses are worth asking about on a segment.
//!
//! Only ranges known to be on that link: Linux answers on any NIC for `docker0`'s address too.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use pvelink_model::{Segment, Subnet, is_reportable};

use crate::frame::halves;
use crate::world::Network;

/// Sweeps go by blocks of at most a /24.
const BLOCK: u8 = 24;
/// Ranges up to this size are always swept, to find second addresses.
const SMALL: u8 = 22;
const MAX_SMALL_BLOCKS: usize = 16;
const MAX_LARGE_BLOCKS: usize = 512;
const MAX_LEARNT: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct Ranges {
    pub network: Network,
    /// The user's and the node's.
    given: Vec<IpNet>,
    /// The /24 around each address that was seen on the segment outside those.
    learnt: Vec<Ipv4Net>,
    small: Vec<Ipv4Net>,
    /// Swept only for a guest that nothing else has found.
    pub large: Vec<Ipv4Net>,
}

impl Ranges {
    /// Takes a new view of the segment, and keeps what was learnt about it.
    pub fn update(&mut self, segment: &Segment, network: Network, subnets: &[Subnet]) {
        let node = network.node.iter().filter(|address| is_reportable(address.net.addr()));
        let node = node.filter_map(|address| {
            IpNet::new(address.net.addr(), address.net.prefix_len().max(Subnet::WIDEST)).ok()
        });
        self.given = subnets
            .iter()
            .filter_map(|subnet| subnet.range_on(segment))
            .chain(node)
            .map(|net| net.trunc())
            .collect();
        (self.small, self.large) = (Vec::new(), Vec::new());
        for net in &self.given {
            let IpNet::V4(net) = net else { continue };
            for block in net.subnets(BLOCK.max(net.prefix_len())).into_iter().flatten() {
                if net.prefix_len() >= SMALL && self.small.len() < MAX_SMALL_BLOCKS {
                    self.small.push(block);
                } else if self.large.len() < MAX_LARGE_BLOCKS {
                    self.large.push(block);
                }
            }
        }
        network.hints.iter().for_each(|hint| self.learn(*hint));
        self.network = network;
    }

    /// Notes that `ip` is in use on the segment.
    pub fn learn(&mut self, ip: IpAddr) {
        if let IpAddr::V4(ip) = ip
            && is_reportable(ip.into())
            && !self.contains(ip)
            && self.learnt.len() < MAX_LEARNT
        {
            self.learnt.push(block_around(ip));
        }
    }

    pub fn contains(&self, ip: Ipv4Addr) -> bool {
        self.ipv4().any(|net| net.contains(&ip))
    }

    pub fn ipv4(&self) -> impl Iterator<Item = Ipv4Net> {
        let given = self
            .given
            .iter()
            .filter_map(|net| if let IpNet::V4(net) = net { Some(*net) } else { None });
        given.chain(self.learnt.iter().copied())
    }

    /// Whether the user or the node has named no IPv4 range, so that listening may teach one.
    pub fn is_uncharted(&self) -> bool {
        self.small.is_empty() && self.large.is_empty()
    }

    /// The blocks that every pass sweeps.
    pub fn always(&self) -> impl Iterator<Item = Ipv4Net> {
        self.small.iter().chain(&self.learnt).copied()
    }

    pub fn ipv6_prefixes(&self) -> impl Iterator<Item = u64> {
        self.given.iter().filter_map(|net| {
            if let IpNet::V6(net) = net { Some(halves(net.addr()).0) } else { None }
        })
    }
}

pub(crate) fn block_around(ip: Ipv4Addr) -> Ipv4Net {
    Ipv4Net::new_assert(ip, BLOCK).trunc()
}
