//! Defines the format of `lab/networks/*.toml`: a node, its guests, the LAN, and the expected
//! result.
//!
//! Network N has the subnets `198.18.N.0/24` and `2001:db8:N::/64`. The router is host 1, and the
//! node is host 2 of its management network. These networks exist:
//!
//! | N | On the node's uplink |
//! |---|---|
//! | 1 | Untagged |
//! | 10, 20, 30 | Tagged with N |
//! | 40 | Tagged with 100 and then 40 (QinQ) |
//! | 50 | VXLAN 50, over network 1 |
//! | 60 | Not there: the node is its router, in a simple SDN zone |
//!
//! Any other tag leads nowhere. Start at [`NetworkCase`].

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkCase {
    /// Includes the case in `cargo xtask test`, which runs only a sample.
    #[serde(default)]
    pub sample: bool,
    /// Arguments for `pvelink ip`, in addition to `--format json` and `--wait`.
    #[serde(default)]
    pub arguments: Vec<String>,
    pub node: CaseNode,
    #[serde(default)]
    pub lan: Lan,
    #[serde(rename = "guest")]
    pub guests: Vec<CaseGuest>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseNode {
    /// The kind of `vmbr0`.
    pub bridge: BridgeKind,
    /// Makes the uplink a bond of two ports.
    pub bond: Option<BondMode>,
    /// The VLAN of the node's own address. By default the address is untagged, on `vmbr0` itself.
    pub management_vlan: Option<u16>,
    /// `bridge-vids`: the VLANs that a VLAN-aware bridge's uplink carries. By default `2-4094`.
    pub bridge_vids: Option<String>,
    /// Leaves the device of an Open vSwitch bridge down. The bridge still forwards.
    #[serde(default)]
    pub bridge_down: bool,
    /// `bridge-disable-mac-learning`.
    #[serde(default)]
    pub disable_mac_learning: bool,
    /// Adds `vmbr1`, and says how it reaches the LAN.
    pub second_bridge: Option<SecondBridge>,
    /// Adds the SDN vnet `vnetN` for network N.
    pub vnet: Option<Vnet>,
    /// Turns on the firewall for NICs with `firewall=1`: input policy DROP, MAC filter and IP
    /// filter. Without it, such a NIC gets a firewall bridge and no rules.
    pub firewall: Option<Firewall>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum BridgeKind {
    Plain,
    VlanAware,
    Ovs,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum BondMode {
    ActiveBackup,
    Lacp,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum SecondBridge {
    /// A plain bridge with its own cable to the same switch.
    OwnUplink,
    /// An Open vSwitch bridge, joined to `vmbr0` by a pair of patch ports.
    Patch,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vnet {
    /// The network's number, which selects the zone type: VLAN for 10 to 30, QinQ for 40, VXLAN for
    /// 50, simple for 60.
    pub network: u16,
    #[serde(default)]
    pub isolate_ports: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Firewall {
    /// `pve-firewall`.
    Iptables,
    /// `proxmox-firewall`, which needs no firewall bridge on a Linux bridge.
    Nftables,
}

/// The router and the machines beyond the node's uplink.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lan {
    /// The router answers ARP at once for every address of its subnets (local proxy ARP).
    pub proxy_arp: bool,
    /// Further addresses of the router.
    pub router_also_holds: Vec<IpAddr>,
    /// QinQ's outer tag is 802.1ad, not 802.1Q. The node's zone is set to match.
    pub qinq_802_1ad: bool,
    pub machines: Vec<LanMachine>,
}

/// A physical machine on the switch.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LanMachine {
    pub ip: IpAddr,
    /// The network that the machine is on. By default, the one that `ip` belongs to.
    pub network: Option<u16>,
    /// The vmid of a guest whose `net0` MAC the machine also uses.
    pub mac_of: Option<u32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch in a data file")]
pub struct CaseGuest {
    pub vmid: u32,
    /// The options of `net0`, `net1` and so on, without the MAC. Inside they are `eth0`, `eth1`.
    pub net: Vec<String>,
    /// Further lines of its config, such as `lock: migrate`.
    pub config: Vec<String>,
    /// The vmid of another guest whose MACs this guest also uses, as if its config had been copied.
    pub mac_of: Option<u32>,
    pub kind: CaseGuestKind,
    pub addresses: Vec<CaseAddress>,
    /// The default gateway. By default, the router of the guest's first address.
    pub gateway: Option<IpAddr>,
    pub no_default_route: bool,
    pub forwarding: bool,
    pub arp_ignore: u8,
    pub rp_filter: u8,
    /// The address of a container inside the guest, on a macvlan of `eth0` with its own MAC.
    pub nested: Option<Ipv4Addr>,
    /// A port on which the guest accepts TCP connections.
    pub listens: Option<u16>,
    /// The guest's config exists from the start, but its NICs appear one second into the wait.
    pub starts_late: bool,
    /// An address that the boot ROM leases on `eth0` and holds for 3 s, before the system starts.
    pub boot_rom_lease: Option<Ipv4Addr>,
    /// A DHCP client on `eth0` keeps asking, and no server answers.
    pub asks_for_lease_in_vain: bool,
    /// Skips the `ping` check that the network is wired as the case assumes. Say why in a comment.
    pub skip_wiring_check: bool,
    /// Absent for a guest that `arguments` leave out.
    pub expect: Option<CaseExpectation>,
}

/// The kind of guest to imitate. Each is a network namespace.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum CaseGuestKind {
    /// A VM whose tap is a veth.
    #[default]
    Vm,
    /// A VM whose tap is a real one, read by a process as QEMU reads it.
    VmOnRealTap,
    /// An unprivileged LXC container.
    Container,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseAddress {
    pub ip: IpAddr,
    /// The guest's interface, `eth0` by default. On `eth0.20` the guest itself tags with 20.
    #[serde(default = "first_interface")]
    pub on: String,
    #[serde(default)]
    pub from: AddressOrigin,
}

fn first_interface() -> String {
    "eth0".to_owned()
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum AddressOrigin {
    #[default]
    Static,
    Dhcp,
    /// The DHCP client starts one second into the wait.
    LateDhcp,
    /// The guest derives the address from the router advertisement and its MAC. `ip` must match.
    Slaac,
}

/// The expected result for one guest. In addition, the guest must really hold every address that
/// pvelink calls verified, on the VLAN that pvelink reports.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CaseExpectation {
    /// The expected primary address: the field `ipv4`, or `ipv6` with `-6`.
    pub address: Option<IpAddr>,
    /// Other addresses that must be listed as verified.
    pub also: Vec<IpAddr>,
    /// Expects no address, and a `conflict` problem about this address.
    pub conflict: Option<IpAddr>,
    /// Expects no address, and a problem with this code.
    pub problem: Option<String>,
    /// Words that the problem's message must contain.
    pub says: Vec<String>,
}

impl NetworkCase {
    /// Every case file, in order of name.
    pub fn files() -> Result<Vec<PathBuf>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../networks");
        let entries = folder.read_dir()?.map(|entry| Ok(entry?.path()));
        let mut files = entries.collect::<Result<Vec<_>>>()?;
        files.sort_by(|a, b| a.file_stem().cmp(&b.file_stem()));
        Ok(files)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)?;
        toml::from_str(&text).with_context(|| format!("{} is not a valid case", path.display()))
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &CaseAddress> {
        self.guests.iter().flat_map(|guest| &guest.addresses)
    }

    /// Whether a guest starts or gets a lease during the wait.
    pub(crate) fn has_late_events(&self) -> bool {
        self.guests.iter().any(|guest| guest.starts_late)
            || self.addresses().any(|address| address.from == AddressOrigin::LateDhcp)
    }
}

impl CaseGuest {
    /// The MAC of NIC number `index`.
    pub(crate) fn mac(&self, index: usize) -> String {
        mac(self.mac_of.unwrap_or(self.vmid), index)
    }
}

pub(crate) fn mac(vmid: u32, index: usize) -> String {
    let [_, _, high, low] = vmid.to_be_bytes();
    format!("BC:24:11:{index:02X}:{high:02X}:{low:02X}")
}

impl CaseAddress {
    /// The tag that the guest itself puts on this address's frames.
    pub(crate) fn vlan(&self) -> Option<u16> {
        self.on.split_once('.')?.1.parse().ok()
    }

    /// The number of the NIC that has this address.
    pub(crate) fn nic(&self) -> Option<usize> {
        self.on.split('.').next()?.strip_prefix("eth")?.parse().ok()
    }
}
