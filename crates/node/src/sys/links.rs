//! Reading the node's network devices and Linux bridges from the kernel.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use nix::libc;
use pvelink_model::Mac;
use pvelink_model::advice::Message;
use pvelink_probe::{Device, DeviceKind, IfIndex, PortVlans, Switch, Tag, Topology, Untagged};

use super::netlink::{Netlink, NetlinkRequest, attribute, attributes, field, link_header};
use super::ovs::{self, OvsPort};

// From the kernel's `if_link.h` and `if_bridge.h`.
pub(super) const AF_BRIDGE: u8 = 7;
const IFLA_VLAN_ID: u16 = 1;
const IFLA_VLAN_PROTOCOL: u16 = 5;
const IFLA_BR_VLAN_FILTERING: u16 = 7;
const IFLA_BR_VLAN_PROTOCOL: u16 = 8;
const IFLA_BRPORT_STATE: u16 = 1;
const BR_STATE_BLOCKING: u8 = 4;
const IFLA_BRIDGE_VLAN_INFO: u16 = 2;
const RTEXT_FILTER_BRVLAN_COMPRESSED: u32 = 1 << 2;
const RTEXT_FILTER_SKIP_STATS: u32 = 1 << 3;

/// The devices at one moment.
#[derive(Default)]
pub struct Links {
    pub topology: Arc<Topology>,
    /// The devices that are up.
    by_name: HashMap<String, IfIndex>,
    /// The Linux bridge that each port is in.
    pub(super) bridges: HashMap<IfIndex, Bridge>,
    pub(super) ovs_ports: HashMap<IfIndex, OvsPort>,
}

pub(super) struct Bridge {
    pub link: IfIndex,
    pub is_vlan_aware: bool,
}

/// A device, with what else the kernel says about it.
struct KernelDevice {
    device: Device,
    master: Option<IfIndex>,
    role: DeviceRole,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DeviceRole {
    /// With the kinds of tag that it looks at. It looks at none unless it is VLAN aware.
    Bridge(&'static [u16]),
    OpenVswitch,
    Other,
}

impl Links {
    pub fn read(netlink: &mut Netlink) -> Result<Self, Message> {
        let mut entries = BTreeMap::new();
        dump_links(netlink, 0, RTEXT_FILTER_SKIP_STATS, |message| {
            entries.extend(entry(message).map(|entry| (entry.device.link, entry)));
        })?;
        let request = NetlinkRequest { kind: libc::RTM_GETADDR, fixed: &[0; 8], attributes: &[] };
        netlink.dump(&request, |message| {
            if let Some((link, net)) = address(message) {
                entries.entry(link).and_modify(|entry| entry.device.addresses.push(net));
            }
        })?;
        let role = |link: IfIndex| entries.get(&link).map(|entry| entry.role);
        let bridge_of = |(link, entry): (&IfIndex, &KernelDevice)| {
            let DeviceRole::Bridge(protocols) = role(entry.master?)? else { return None };
            Some((*link, Bridge { link: entry.master?, is_vlan_aware: !protocols.is_empty() }))
        };
        let bridges = entries.iter().filter_map(bridge_of).collect();
        let mut switches = linux_bridges(netlink, &entries)?;
        // A device that Open vSwitch has left behind, with nothing attached, is no reason to ask it.
        let is_ovs = |link: IfIndex| role(link) == Some(DeviceRole::OpenVswitch);
        let uses_ovs = entries.iter().any(|(link, entry)| {
            entry.master.is_some_and(|master| is_ovs(master) || is_ovs(*link))
        });
        let mut devices: Vec<Device> = entries.into_values().map(|entry| entry.device).collect();
        let by_name = devices.iter().filter(|it| it.is_up).map(|it| (it.name.clone(), it.link));
        let by_name = by_name.collect();
        let ovs_ports =
            if uses_ovs { ovs::add_switches(&mut devices, &mut switches)? } else { HashMap::new() };
        let topology = Arc::new(Topology::new(devices, switches));
        Ok(Self { topology, by_name, bridges, ovs_ports })
    }

    /// The device of that name, if it is up.
    pub fn get(&self, name: &str) -> Option<&Device> {
        self.topology.device(*self.by_name.get(name)?)
    }
}

fn dump_links(
    netlink: &mut Netlink,
    family: u8,
    mask: u32,
    each: impl FnMut(&[u8]),
) -> io::Result<()> {
    let attributes = &[(libc::IFLA_EXT_MASK, &mask.to_ne_bytes()[..])];
    let fixed = &link_header(family, 0);
    netlink.dump(&NetlinkRequest { kind: libc::RTM_GETLINK, fixed, attributes }, each)
}

/// `None` for a device that is not Ethernet.
fn entry(message: &[u8]) -> Option<KernelDevice> {
    if u16::from_ne_bytes(field(message, 2)?) != libc::ARPHRD_ETHER {
        return None;
    }
    let (mut name, mut mac, mut parent, mut master, mut info) = (None, None, None, None, &[][..]);
    let mut is_parent_here = true;
    for (kind, value) in attributes(message.get(16..)?) {
        match kind {
            libc::IFLA_IFNAME => name = value.strip_suffix(&[0]),
            libc::IFLA_ADDRESS => mac = field(value, 0).map(Mac),
            libc::IFLA_LINK => parent = field(value, 0).map(IfIndex::from_ne_bytes),
            libc::IFLA_LINK_NETNSID => is_parent_here = false,
            libc::IFLA_MASTER => master = field(value, 0).map(IfIndex::from_ne_bytes),
            libc::IFLA_LINKINFO => info = value,
            _ => {}
        }
    }
    let name = String::from_utf8_lossy(name?).into_owned();
    let (kind, role) = if is_guest_tap(&name) {
        (DeviceKind::Tap, DeviceRole::Other)
    } else {
        classify(info, parent.filter(|parent| is_parent_here && *parent != 0))?
    };
    let port = attribute(info, libc::IFLA_INFO_SLAVE_DATA)
        .filter(|_| attribute(info, libc::IFLA_INFO_SLAVE_KIND) == Some(b"bridge\0"));
    let device = Device {
        link: IfIndex::from_ne_bytes(field(message, 4)?),
        name,
        mac: mac?,
        kind,
        is_up: i32::from_ne_bytes(field(message, 8)?) & libc::IFF_UP != 0,
        is_standby: port.and_then(|it| attribute(it, IFLA_BRPORT_STATE))
            == Some(&[BR_STATE_BLOCKING]),
        addresses: Vec::new(),
    };
    Some(KernelDevice { device, master, role })
}

/// Whether Proxmox named it for a guest's NIC: `tap200i0`, or `veth200i0` for a container.
fn is_guest_tap(name: &str) -> bool {
    let numbers =
        name.strip_prefix("tap").or(name.strip_prefix("veth")).and_then(|it| it.split_once('i'));
    numbers.is_some_and(|(vmid, nic)| vmid.parse::<u32>().is_ok() && nic.parse::<u32>().is_ok())
}

/// `parent` is the device that this one is on, or its peer, if that is in our network namespace.
fn classify(info: &[u8], parent: Option<IfIndex>) -> Option<(DeviceKind, DeviceRole)> {
    let data = attribute(info, libc::IFLA_INFO_DATA).unwrap_or_default();
    let two_bytes = |kind: u16| field(attribute(data, kind)?, 0);
    Some(match (attribute(info, libc::IFLA_INFO_KIND).unwrap_or_default(), parent) {
        (b"bridge\0", _) => {
            let is_vlan_aware = attribute(data, IFLA_BR_VLAN_FILTERING) == Some(&[1]);
            let protocols: &[u16] = match two_bytes(IFLA_BR_VLAN_PROTOCOL).map(u16::from_be_bytes) {
                _ if !is_vlan_aware => &[],
                Some(Tag::DOT1AD) => &[Tag::DOT1AD],
                _ => &[Tag::DOT1Q],
            };
            (DeviceKind::Internal, DeviceRole::Bridge(protocols))
        }
        (b"openvswitch\0", _) => (DeviceKind::Internal, DeviceRole::OpenVswitch),
        (b"dummy\0", _) => (DeviceKind::Internal, DeviceRole::Other),
        (b"veth\0" | b"macvlan\0", Some(other)) => (DeviceKind::Joined(other), DeviceRole::Other),
        (b"vlan\0", Some(parent)) => {
            let protocol = two_bytes(IFLA_VLAN_PROTOCOL).map_or(Tag::DOT1Q, u16::from_be_bytes);
            let tag = Tag { protocol, vlan: u16::from_ne_bytes(two_bytes(IFLA_VLAN_ID)?) };
            (DeviceKind::Vlan { parent, tag }, DeviceRole::Other)
        }
        _ => (DeviceKind::Uplink, DeviceRole::Other),
    })
}

fn address(message: &[u8]) -> Option<(IfIndex, IpNet)> {
    let rest = message.get(8..)?;
    // On a point-to-point address, `IFA_ADDRESS` is the peer's.
    let bytes = attribute(rest, libc::IFA_LOCAL).or(attribute(rest, libc::IFA_ADDRESS))?;
    let ip: IpAddr = netlink_packet_core::parse_ip(bytes).ok()?;
    Some((IfIndex::from_ne_bytes(field(message, 4)?), IpNet::new(ip, *message.get(1)?).ok()?))
}

fn linux_bridges(
    netlink: &mut Netlink,
    entries: &BTreeMap<IfIndex, KernelDevice>,
) -> io::Result<Vec<Switch>> {
    let mut vlans = HashMap::new();
    if entries.values().any(|entry| matches!(entry.role, DeviceRole::Bridge([_, ..]))) {
        dump_links(netlink, AF_BRIDGE, RTEXT_FILTER_BRVLAN_COMPRESSED, |message| {
            let list = message.get(16..).and_then(|rest| attribute(rest, libc::IFLA_AF_SPEC));
            // A NIC with a switch of its own answers a second time, without VLANs.
            if let Some((link, list)) = field(message, 4).map(IfIndex::from_ne_bytes).zip(list) {
                vlans.entry(link).or_insert_with(|| list.to_vec());
            }
        })?;
    }
    let mut switches = BTreeMap::new();
    for (link, entry) in entries {
        // A bridge's own device is a port of it.
        for bridge in [Some(*link), entry.master].into_iter().flatten() {
            let Some(KernelDevice { device, role: DeviceRole::Bridge(protocols), .. }) =
                entries.get(&bridge)
            else {
                continue;
            };
            let new = || Switch { name: device.name.clone(), ports: Vec::new() };
            let port = port_vlans(vlans.get(link).map_or(&[], Vec::as_slice), protocols);
            switches.entry(bridge).or_insert_with(new).ports.push((*link, port));
        }
    }
    Ok(switches.into_values().collect())
}

/// From a list of the kernel's `struct bridge_vlan_info`, as `bridge vlan show` prints it.
fn port_vlans(list: &[u8], protocols: &'static [u16]) -> PortVlans {
    const PVID_AND_UNTAGGED: u16 = 2 | 4;
    const RANGE_BEGIN: u16 = 8;
    let &[protocol] = protocols else { return PortVlans::PLAIN };
    let mut port = PortVlans { untagged: Untagged::Drop, protocols, tagged: Vec::new() };
    let mut first = None;
    for (_, info) in attributes(list).filter(|(kind, _)| *kind == IFLA_BRIDGE_VLAN_INFO) {
        let Some([a, b, c, d]) = field(info, 0) else { continue };
        let (flags, vlan) = (u16::from_ne_bytes([a, b]), u16::from_ne_bytes([c, d]));
        if flags & RANGE_BEGIN != 0 {
            first = Some(vlan);
            continue;
        }
        port.tagged.push(first.take().unwrap_or(vlan)..=vlan);
        if flags & PVID_AND_UNTAGGED == PVID_AND_UNTAGGED {
            port.untagged = Untagged::Native(Tag { protocol, vlan });
        }
    }
    port
}

/// The node's ARP cache. Its entries may be long out of date.
pub fn arp_cache() -> Vec<(Mac, IpAddr)> {
    let table = std::fs::read_to_string("/proc/net/arp").unwrap_or_default();
    let entry = |line: &str| {
        let mut columns = line.split_ascii_whitespace();
        let ip = columns.next()?.parse().ok()?;
        Some((columns.nth(2)?.parse().ok()?, ip))
    };
    table.lines().filter_map(entry).collect()
}
