//! Which devices share a broadcast domain, and with which tags.
//!
//! A guest's config does not settle that: `bridge=vmbr0,tag=20`, an SDN vnet on VLAN 20 and a trunk
//! guest's `eth0.20` are one segment. So we follow a broadcast from the tap through every bridge,
//! veth pair and VLAN device, and note where it comes out.

mod device;
mod tags;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use pvelink_model::{Mac, Segment, is_reportable};

pub use device::{Device, DeviceKind, IfIndex, PortVlans, Switch, Untagged};
pub use tags::{Tag, Tags};

/// How the node's devices are connected.
#[derive(Debug, Default)]
pub struct Topology {
    devices: BTreeMap<IfIndex, Device>,
    switches: Vec<Switch>,
    connections: BTreeMap<IfIndex, Vec<DeviceConnection>>,
}

#[derive(Clone, Copy, Debug)]
enum DeviceConnection {
    Unchanged(IfIndex),
    AddsTag(IfIndex, Tag),
    RemovesTag(IfIndex, Tag),
    /// Indexes into `switches`, and into that switch's `ports`.
    Port(usize, usize),
}

/// A segment, as the node sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// What `--subnet` may call it.
    pub names: BTreeSet<Segment>,
    pub node: Vec<NodeAddress>,
    /// Every uplink, and the tap of every running guest.
    pub ports: Vec<Port>,
    /// Whether it leaves the node.
    pub has_uplink: bool,
}

/// A device on which the other machines of a segment can be asked and heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub link: IfIndex,
    /// The MAC of the device. Probes are sent from it, because a bridge floods replies to a made-up
    /// MAC.
    pub mac: Mac,
    /// What the segment's frames carry on this device.
    pub tags: Tags,
    pub is_tap: bool,
    /// See [`Device::is_standby`].
    pub is_standby: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeAddress {
    pub net: IpNet,
    /// Of the device that has the address.
    pub mac: Mac,
}

impl Topology {
    pub fn new(devices: Vec<Device>, switches: Vec<Switch>) -> Self {
        let mut connections = BTreeMap::<IfIndex, Vec<DeviceConnection>>::new();
        let mut connect = |link, connection| connections.entry(link).or_default().push(connection);
        for &Device { link, kind, .. } in &devices {
            match kind {
                DeviceKind::Joined(other) => {
                    connect(link, DeviceConnection::Unchanged(other));
                    connect(other, DeviceConnection::Unchanged(link));
                }
                DeviceKind::Vlan { parent, tag } => {
                    connect(link, DeviceConnection::AddsTag(parent, tag));
                    connect(parent, DeviceConnection::RemovesTag(link, tag));
                }
                _ => {}
            }
        }
        for (index, switch) in switches.iter().enumerate() {
            for (port, (link, _)) in switch.ports.iter().enumerate() {
                connect(*link, DeviceConnection::Port(index, port));
            }
        }
        let devices = devices.into_iter().map(|device| (device.link, device)).collect();
        Self { devices, switches, connections }
    }

    pub fn device(&self, link: IfIndex) -> Option<&Device> {
        self.devices.get(&link)
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.devices.values()
    }

    /// The segment that a frame with `tags` on `link` belongs to.
    pub fn network(&self, link: IfIndex, tags: Tags) -> Network {
        let mut network = Network::default();
        let reached = self.flood(link, tags, &mut network.names);
        let devices = reached.iter().filter_map(|(link, tags)| Some((self.device(*link)?, *tags)));
        for (device, tags) in devices.filter(|(device, _)| device.is_up) {
            if tags.is_empty() {
                let own = device.addresses.iter().filter(|net| is_reportable(net.addr()));
                network.node.extend(own.map(|&net| NodeAddress { net, mac: device.mac }));
                if device.kind == DeviceKind::Internal {
                    network.names.insert(Segment { bridge: device.name.clone(), vlan: None });
                }
            }
            let port = |device: &Device, tags: Tags| Port {
                link: device.link,
                mac: device.mac,
                tags,
                is_tap: device.kind == DeviceKind::Tap,
                is_standby: device.is_standby,
            };
            match device.kind {
                DeviceKind::Tap | DeviceKind::Uplink => network.ports.push(port(device, tags)),
                DeviceKind::Tunnel { through } => {
                    let entrance = reached.iter().find(|(link, _)| *link == through);
                    let entrance = entrance.zip(self.device(through).filter(|own| own.is_up));
                    let entrance = entrance.map(|((_, tags), own)| port(own, *tags));
                    network.ports.extend(entrance.filter(|port| !network.ports.contains(port)));
                }
                _ => {}
            }
            network.has_uplink |=
                matches!(device.kind, DeviceKind::Uplink | DeviceKind::Tunnel { .. });
        }
        network
    }

    /// Every device that a broadcast reaches, and its tags there. Also names the VLANs it crosses.
    fn flood(
        &self,
        link: IfIndex,
        tags: Tags,
        names: &mut BTreeSet<Segment>,
    ) -> BTreeSet<(IfIndex, Tags)> {
        let (mut reached, mut crossed) = (BTreeSet::new(), BTreeSet::new());
        let mut todo = vec![(link, tags)];
        while let Some((link, tags)) = todo.pop() {
            if !reached.insert((link, tags)) {
                continue;
            }
            for &connection in self.connections.get(&link).into_iter().flatten() {
                match connection {
                    DeviceConnection::Unchanged(other) => todo.push((other, tags)),
                    DeviceConnection::AddsTag(parent, tag) => {
                        todo.extend(tags.with_outer(tag).map(|tags| (parent, tags)));
                    }
                    DeviceConnection::RemovesTag(child, tag) if tags.outer() == Some(tag) => {
                        todo.extend(tags.without_outer().map(|tags| (child, tags)));
                    }
                    DeviceConnection::RemovesTag(..) => {}
                    DeviceConnection::Port(index, port) => {
                        let Switch { name, ports } = &self.switches[index];
                        let inside = ports[port].1.ingress(tags);
                        let Some(inside) = inside.filter(|it| crossed.insert((index, *it))) else {
                            continue;
                        };
                        if let Ok(vlan) = inside.guest_vlan() {
                            names.insert(Segment { bridge: name.clone(), vlan });
                        }
                        let leave = |(link, vlans): &(IfIndex, PortVlans)| {
                            Some((*link, vlans.egress(inside)?))
                        };
                        todo.extend(ports.iter().filter_map(leave));
                    }
                }
            }
        }
        reached
    }

    /// Where a guest's frames enter the bridge that its config names: the device, the bridge, and
    /// the port's VLANs. The device is the tap itself, or the far end of the tap's firewall bridge.
    pub fn bridge_port(&self, tap: IfIndex) -> Option<(IfIndex, &Switch, &PortVlans)> {
        let (switch, vlans) = self.ports_of(tap).next()?;
        if !switch.name.starts_with("fwbr") {
            return Some((tap, switch, vlans));
        }
        switch.ports.iter().find_map(|&(link, _)| {
            let link = match self.device(link)?.kind {
                DeviceKind::Joined(peer) => peer,
                _ => link,
            };
            let (outer, vlans) = self.ports_of(link).find(|(it, _)| it.name != switch.name)?;
            Some((link, outer, vlans))
        })
    }

    /// The port that decides which VLANs a guest may tag. A plain bridge has none: it passes all.
    pub(crate) fn vlan_port(&self, tap: IfIndex) -> Option<&PortVlans> {
        Some(self.bridge_port(tap)?.2).filter(|vlans| vlans.is_vlan_aware())
    }

    /// The switches that `link` is a port of. An internal port of Open vSwitch can be in two.
    fn ports_of(&self, link: IfIndex) -> impl Iterator<Item = (&Switch, &PortVlans)> {
        self.connections.get(&link).into_iter().flatten().filter_map(|connection| {
            let DeviceConnection::Port(index, port) = *connection else { return None };
            let switch = &self.switches[index];
            Some((switch, &switch.ports[port].1))
        })
    }

    /// The VLANs that the node's devices and ports name, the likeliest to be in use first.
    pub(crate) fn named_vlans(&self) -> impl Iterator<Item = u16> {
        let devices = self.devices().filter_map(|device| match device.kind {
            DeviceKind::Vlan { tag, .. } => Some(tag.vlan),
            _ => None,
        });
        let ports = self.switches.iter().flat_map(|switch| &switch.ports).map(|(_, vlans)| vlans);
        devices
            .chain(ports.clone().filter_map(PortVlans::native))
            .chain(ports.flat_map(PortVlans::listed))
    }
}
