//! Defines the format of `lab/scenarios/*.toml`: a network, the options of `pvelink ip`, and the
//! expected result.
//!
//! Each file runs twice. The lab builds it from real namespaces, and the tests of the `probe`
//! crate model it in simulated time. This crate only reads the files.
//!
//! Every scenario has the networks in [`NETWORKS`]. Start at [`Scenario`].

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use ipnet::{IpNet, Ipv4Net};
use serde::Deserialize;

/// A segment of the lab. Its router has host number 1, serves DHCP, and is the only way out.
#[derive(Clone, Copy, Debug)]
pub struct LabNetwork {
    pub bridge: &'static str,
    pub tag: Option<u16>,
    /// The subnet's first address. The prefix is /24, or [`Scenario::prefix`] on untagged `vmbr0`.
    pub base: Ipv4Addr,
    /// Whether the nodes have an address here: host number 2 for the first, 3 for the next.
    pub has_node: bool,
}

const fn network(
    bridge: &'static str,
    tag: Option<u16>,
    base: [u8; 3],
    has_node: bool,
) -> LabNetwork {
    let base = Ipv4Addr::new(base[0], base[1], base[2], 0);
    LabNetwork { bridge, tag, base, has_node }
}

/// The segments that exist. `vnet1` stands for an SDN vnet.
pub const NETWORKS: [LabNetwork; 5] = [
    network("vmbr0", None, [198, 18, 0], true),
    network("vmbr1", None, [198, 19, 1], true),
    network("vmbr0", Some(20), [198, 19, 20], false),
    network("vmbr0", Some(30), [198, 19, 30], false),
    network("vnet1", None, [198, 19, 40], false),
];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// The prefix length of untagged `vmbr0`: 16 to 24, and 24 if absent.
    pub prefix: Option<u8>,
    pub ask: ScenarioQuery,
    #[serde(rename = "guest")]
    pub guests: Vec<ScenarioGuest>,
    /// Addresses of physical machines on untagged `vmbr0`, beyond the node's uplink.
    pub lan_hosts: Vec<Ipv4Addr>,
    /// Entries to add to the node's neighbour table for `vmbr0`, from address to MAC.
    pub neighbours: BTreeMap<Ipv4Addr, String>,
    /// Addresses for which a router keeps asking, by broadcast ARP, ten times a second.
    pub chatter: Vec<Ipv4Addr>,
}

/// The options of `pvelink ip`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScenarioQuery {
    /// The vmids to ask about. Empty means every guest.
    pub guests: Vec<u32>,
    pub subnets: Vec<String>,
    pub nic: Option<String>,
    pub known: BTreeMap<String, IpAddr>,
    pub wait_ms: Option<u64>,
    pub ipv6: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch in a data file")]
pub struct ScenarioGuest {
    pub vmid: u32,
    pub container: bool,
    pub state: PowerState,
    pub stack: GuestOs,
    pub forwarding: bool,
    /// The guest answers ARP for these subnets, and routes them to an internal interface. Implies
    /// `forwarding`.
    pub proxy_arp: Vec<Ipv4Net>,
    pub rp_filter: u8,
    pub arp_ignore: u8,
    /// A firewall in the guest that drops all IP input but DHCP and neighbour discovery.
    pub drop_input: bool,
    /// Gives the guest no default route. Normally its IPv4 gateway is host number 1 in the subnet
    /// of its first NIC address that is not a /32, and its IPv6 gateway is the router of `net0`.
    pub no_default_route: bool,
    /// The addresses of internal interfaces, such as `lo` or `docker0`, by interface name.
    pub inner: BTreeMap<String, Vec<Ipv4Net>>,
    /// Keeps sending IP packets from this address, which is not its own, as a router does.
    pub relays_for: Option<Ipv4Addr>,
    /// Sends ARP replies as fast as it can.
    pub floods: bool,
    #[serde(rename = "nic")]
    pub nics: Vec<ScenarioNic>,
    /// Absent for a guest that is not asked about.
    pub expect: Option<ScenarioExpectation>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum PowerState {
    #[default]
    Running,
    Stopped,
    /// The guest has its taps, but answers nothing.
    Paused,
}

/// The operating system whose network behaviour the guest's Linux kernel imitates.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum GuestOs {
    #[default]
    Linux,
    /// `ostype: other`. Ignores ARP that bears its own MAC as sender, answers ARP only for the
    /// addresses of the NIC asked, and drops packets with IP options, as pf does.
    Bsd,
    /// `ostype: win11`. Answers ARP only for the addresses of the NIC asked, and drops IP input.
    /// ARP from 0.0.0.0 or a packet with IP options counts as harm.
    Windows,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScenarioNic {
    /// `vmbr0` if absent.
    pub bridge: Option<String>,
    pub tag: Option<u16>,
    pub firewall: bool,
    pub link_down: bool,
    /// The MAC in the config. See [`ScenarioGuest::mac`] for the default.
    pub mac: Option<String>,
    /// The MAC that the guest really uses, if it differs from the one in the config.
    pub actual_mac: Option<String>,
    /// Static addresses. The guest sets them in this order, before it gets any lease.
    pub addresses: Vec<IpNet>,
    /// The address to write into `ipconfigN`, or a container's `ip=`. The guest does not apply it.
    pub configured: Option<IpNet>,
    /// The address that DHCP will give. The client runs from the start.
    pub lease: Option<Ipv4Addr>,
    /// The DHCP server ignores the client for this long after the search starts.
    pub lease_after_ms: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScenarioExpectation {
    pub address: Option<IpAddr>,
    /// The reason why `address` is the primary. `--strict` must refuse the reasons `preferred` and
    /// `only`, and accept the others.
    pub primary: Option<String>,
    /// Other addresses that must be listed as verified.
    pub also: Vec<IpAddr>,
    pub problem: Option<String>,
    /// Words that the problem's message must contain.
    pub says: Vec<String>,
}

impl Scenario {
    /// Every scenario file, in order of name.
    pub fn files() -> std::io::Result<Vec<PathBuf>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scenarios");
        let entries = folder.read_dir()?.map(|entry| Ok(entry?.path()));
        let mut files = entries.collect::<std::io::Result<Vec<_>>>()?;
        files.sort();
        Ok(files)
    }

    pub fn load(path: &Path) -> std::io::Result<Self> {
        toml::from_str(&std::fs::read_to_string(path)?)
            .map_err(|error| std::io::Error::other(format!("{}: {error}", path.display())))
    }
}

impl ScenarioGuest {
    /// The MAC in the config of NIC number `index`.
    pub fn mac(&self, index: usize) -> String {
        let [_, _, high, low] = self.vmid.to_be_bytes();
        let default = || format!("BC:24:11:{index:02X}:{high:02X}:{low:02X}");
        self.nics[index].mac.clone().unwrap_or_else(default)
    }
}

impl ScenarioNic {
    /// The segment that this NIC is plugged into.
    pub fn network(&self) -> Option<LabNetwork> {
        let bridge = self.bridge.as_deref().unwrap_or("vmbr0");
        NETWORKS.into_iter().find(|network| network.bridge == bridge && network.tag == self.tag)
    }
}
