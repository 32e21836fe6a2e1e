//! Which addresses are worth asking about on a segment.
//!
//! Only ranges known to be on that link: Linux answers on any NIC for `docker0`'s address too.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use pvelink_model::{Subnet, is_reportable};

use crate::frame::halves;
use crate::topology::Network;

/// Sweeps go by blocks of at most a /24.
const BLOCK: u8 = 24;
/// Ranges up to this size are always swept, to find second addresses.
const SMALL: u8 = 22;
const MAX_SMALL_BLOCKS: usize = 16;
const MAX_LARGE_BLOCKS: usize = 512;
const MAX_LEARNT: usize = 8;
const MAX_IN_USE: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Ranges {
    pub network: Network,
    /// The subnets that the user gave, and those of the node's own addresses.
    given: Vec<IpNet>,
    /// Those of `given` that are surely on this VLAN: the node's, and `--subnet BRIDGE.VLAN=`.
    certain: Vec<IpNet>,
    /// The /24 around each address that was seen on the segment.
    in_use: Vec<Ipv4Net>,
    /// The /24s to sweep that no given range covers.
    learnt: Vec<Ipv4Net>,
    pub small: Vec<Ipv4Net>,
    /// Swept only for a guest that nothing else has found.
    pub large: Vec<Ipv4Net>,
    /// Whether a guest here has been given a lease in this run.
    pub has_dhcp_server: bool,
}

impl Ranges {
    pub fn new(network: Network, subnets: &[Subnet]) -> Self {
        let node = network.node.iter().filter_map(|address| {
            IpNet::new(address.net.addr(), address.net.prefix_len().max(Subnet::WIDEST)).ok()
        });
        let node = node.map(|net| net.trunc());
        let range = |subnet: &Subnet| network.names.iter().find_map(|name| subnet.range_on(name));
        let names_vlan = |subnet: &&Subnet| subnet.segment().is_some_and(|it| it.vlan.is_some());
        let mut this = Self {
            given: subnets.iter().filter_map(range).chain(node.clone()).collect(),
            certain: subnets.iter().filter(names_vlan).filter_map(range).chain(node).collect(),
            ..Self::default()
        };
        for net in &this.given {
            let IpNet::V4(net) = net else { continue };
            for block in net.subnets(BLOCK.max(net.prefix_len())).into_iter().flatten() {
                if net.prefix_len() >= SMALL && this.small.len() < MAX_SMALL_BLOCKS {
                    this.small.push(block);
                } else if this.large.len() < MAX_LARGE_BLOCKS {
                    this.large.push(block);
                }
            }
        }
        Self { network, ..this }
    }

    /// Notes that `ip` is in use on the segment.
    pub fn learn(&mut self, ip: IpAddr) {
        let IpAddr::V4(ip) = ip else { return };
        if !is_reportable(ip.into()) {
            return;
        }
        if !self.is_in_use(ip) && self.in_use.len() < MAX_IN_USE {
            self.in_use.push(block_around(ip));
        }
        self.search_around(ip.into());
    }

    /// Adds the /24 around `ip` to the sweep, although nothing shows that it is on this VLAN.
    pub fn search_around(&mut self, ip: IpAddr) {
        if let IpAddr::V4(ip) = ip
            && is_reportable(ip.into())
            && !self.contains(ip)
            && self.learnt.len() < MAX_LEARNT
        {
            self.learnt.push(block_around(ip));
        }
    }

    /// Keeps what was learnt about the same segment before the node's devices changed.
    pub fn learn_from(&mut self, earlier: &Self) {
        earlier.in_use.iter().for_each(|block| self.learn(block.addr().into()));
        self.has_dhcp_server |= earlier.has_dhcp_server;
    }

    /// Whether the node's own subnet, or a range that the user gave for this very VLAN, has `ip`.
    pub fn surely_contains(&self, ip: Ipv4Addr) -> bool {
        self.certain.iter().any(|net| net.contains(&IpAddr::V4(ip)))
    }

    /// Whether an address in the same /24 as `ip` was seen on the segment.
    pub fn is_in_use(&self, ip: Ipv4Addr) -> bool {
        self.in_use.contains(&block_around(ip))
    }

    /// The /24 around `ip`, or a narrower range that is known to have it.
    pub fn subnet_around(&self, ip: Ipv4Addr) -> Ipv4Net {
        let known = self.ipv4().filter(|net| net.contains(&ip));
        known.chain([block_around(ip)]).max_by_key(Ipv4Net::prefix_len).unwrap_or_default()
    }

    pub fn contains(&self, ip: Ipv4Addr) -> bool {
        self.ipv4().any(|net| net.contains(&ip))
    }

    pub fn ipv4(&self) -> impl Iterator<Item = Ipv4Net> {
        let only_v4 = |net: &IpNet| if let IpNet::V4(net) = net { Some(*net) } else { None };
        let given = self.given.iter().filter_map(only_v4);
        given.chain(self.learnt.iter().copied())
    }

    /// Whether neither the user nor the node gives an IPv4 range, so that one must be learnt.
    pub fn is_unknown(&self) -> bool {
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
