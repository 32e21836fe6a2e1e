//! The node's network devices.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::{
    self, AddressFamily, LinkAddr, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
    SockaddrStorage,
};
use pvelink_model::{Mac, Segment};
use pvelink_probe::{Link, NodeAddress, Port};

use crate::files;

/// An Ethernet device that is up.
pub struct Device {
    pub name: String,
    pub port: Port,
    networks: Vec<IpNet>,
}

/// The devices at one moment.
#[derive(Default)]
pub struct Links {
    by_name: HashMap<String, Device>,
    /// The name, and where to send to.
    by_link: HashMap<Link, (String, LinkAddr)>,
}

impl Links {
    pub fn read() -> io::Result<Self> {
        let ip = |address: Option<SockaddrStorage>| {
            let address = address?;
            address
                .as_sockaddr_in()
                .map(|v4| IpAddr::V4(v4.ip()))
                .or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
        };
        let Self { mut by_name, mut by_link } = Self::default();
        // Devices come first, then their addresses.
        for entry in
            nix::ifaddrs::getifaddrs()?.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP))
        {
            // An address may bear a label, such as vmbr0:1.
            let name = entry.interface_name.split(':').next().unwrap_or_default().to_owned();
            if let Some(&address) = entry.address.as_ref().and_then(SockaddrStorage::as_link_addr)
                && let (Ok(link), Some(mac)) = (Link::try_from(address.ifindex()), address.addr())
            {
                let port = Port { link, mac: Mac(mac), vlan: None };
                by_link.insert(link, (name.clone(), address));
                by_name.insert(name.clone(), Device { name, port, networks: Vec::new() });
            } else if let (Some(device), Some(ip), Some(mask)) =
                (by_name.get_mut(&name), ip(entry.address), ip(entry.netmask))
            {
                device.networks.extend(IpNet::with_netmask(ip, mask).ok());
            }
        }
        Ok(Self { by_name, by_link })
    }

    pub fn get(&self, name: &str) -> Option<&Device> {
        self.by_name.get(name)
    }

    pub fn name(&self, link: Link) -> Option<&str> {
        Some(&self.by_link.get(&link)?.0)
    }

    pub fn address(&self, link: Link) -> Option<LinkAddr> {
        Some(self.by_link.get(&link)?.1)
    }

    /// The node's own addresses on `segment`.
    pub fn addresses_on(&self, segment: &Segment) -> Vec<NodeAddress> {
        let mut names = vec![segment.to_string()];
        if let Some(vlan) = segment.vlan {
            names.push(format!("{}v{vlan}", segment.bridge));
            // A VLAN device may have any name. These lines read `NAME | TAG | PARENT`.
            let table = fs::read_to_string("/proc/net/vlan/config").unwrap_or_default();
            let wanted = [vlan.to_string(), segment.bridge.clone()];
            let rows = table
                .lines()
                .map(|line| line.split('|').map(|cell| cell.trim().to_owned()).collect::<Vec<_>>());
            names.extend(rows.filter(|row| row[1..] == wanted).map(|row| row[0].clone()));
        }
        let devices = self.by_name.values().filter(|device| names.contains(&device.name));
        devices
            .flat_map(|device| {
                device.networks.iter().map(|&net| NodeAddress { net, mac: device.port.mac })
            })
            .collect()
    }

    /// The ports of the bridge that carries `segment`.
    pub fn members(&self, segment: &Segment) -> Members {
        // On a bridge that is not VLAN aware, Proxmox makes another bridge for each tag.
        let own = segment
            .vlan
            .map(|vlan| format!("{}v{vlan}", segment.bridge))
            .filter(|name| self.get(name).is_some());
        let (bridge, vlan) = own.map_or((segment.bridge.clone(), segment.vlan), |own| (own, None));
        let folder = Path::new("/sys/class/net").join(&bridge);
        let is_vlan_aware =
            fs::read(folder.join("bridge/vlan_filtering")).is_ok_and(|on| on.starts_with(b"1"));
        let mut members = Members { is_vlan_aware, ..Members::default() };
        // Open vSwitch does not list its ports here, so its own device has to do.
        let names: Vec<String> = if folder.join("brif").exists() {
            files::names(folder.join("brif")).collect()
        } else {
            vec![bridge]
        };
        for name in names {
            let rest =
                ["tap", "veth", "fwpr"].into_iter().find_map(|prefix| name.strip_prefix(prefix));
            match rest.filter(|rest| {
                rest.starts_with(|c: char| c.is_ascii_digit()) && rest.contains(['i', 'p'])
            }) {
                // fwpr200p0 leads, through a firewall's bridge, to tap200i0.
                Some(rest) => {
                    let tap = ["tap", "veth"].iter().find_map(|prefix| {
                        self.get(&format!("{prefix}{}", rest.replace('p', "i")))
                    });
                    members.taps.extend(tap.map(|device| device.port));
                }
                None => members
                    .uplinks
                    .extend(self.get(&name).map(|device| Port { vlan, ..device.port })),
            }
        }
        members
    }
}

#[derive(Default)]
pub struct Members {
    /// By these the segment leaves the node.
    pub uplinks: Vec<Port>,
    pub taps: Vec<Port>,
    /// Whether the taps may be of other VLANs.
    pub is_vlan_aware: bool,
}

/// The bridges' forwarding tables, each read when first needed.
#[derive(Default)]
pub struct Learnt(HashMap<PathBuf, Vec<u8>>);

impl Learnt {
    /// The MACs that have lately come out of `tap`.
    pub fn on(&mut self, tap: &str) -> Option<Vec<Mac>> {
        let port = Path::new("/sys/class/net").join(tap).join("brport");
        let number = u16::from_str_radix(
            fs::read_to_string(port.join("port_no")).ok()?.trim().strip_prefix("0x")?,
            16,
        )
        .ok()?;
        let table = self
            .0
            .entry(fs::read_link(port.join("bridge")).ok()?)
            .or_insert_with(|| fs::read(port.join("bridge/brforward")).unwrap_or_default());
        // The kernel's `struct __fdb_entry`: the MAC, the port's low byte, whether the MAC is the
        // bridge's own, an age, and the port's high byte.
        let entries = table
            .chunks_exact(16)
            .filter(|entry| u16::from_le_bytes([entry[6], entry[12]]) == number && entry[7] == 0);
        Some(entries.filter_map(|entry| entry.first_chunk().copied().map(Mac)).collect())
    }
}

/// The node's ARP cache. Its entries may be long out of date.
pub fn neighbours() -> Vec<(Mac, IpAddr)> {
    let table = fs::read_to_string("/proc/net/arp").unwrap_or_default();
    let entry = |line: &str| {
        let mut columns = line.split_ascii_whitespace();
        let ip = columns.next()?.parse().ok()?;
        Some((columns.nth(2)?.parse().ok()?, ip))
    };
    table.lines().filter_map(entry).collect()
}

/// Readable whenever a device comes, goes or changes.
pub struct LinkEvents(OwnedFd);

impl LinkEvents {
    pub fn open() -> io::Result<Self> {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let events = socket::socket(
            AddressFamily::Netlink,
            SockType::Raw,
            flags,
            SockProtocol::NetlinkRoute,
        )?;
        socket::bind(
            events.as_raw_fd(),
            &NetlinkAddr::new(0, nix::libc::RTMGRP_LINK.cast_unsigned()),
        )?;
        Ok(Self(events))
    }

    /// Whether anything has happened since the last call.
    pub fn take(&self) -> bool {
        let next = || {
            matches!(
                socket::recv(self.0.as_raw_fd(), &mut [0], MsgFlags::empty()),
                Ok(_) | Err(nix::Error::ENOBUFS)
            )
        };
        std::iter::repeat_with(next).take_while(|happened| *happened).count() > 0
    }
}

impl AsFd for LinkEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
