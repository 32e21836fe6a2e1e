//! Reading Open vSwitch's bridges. The kernel knows only that a device belongs to Open vSwitch, not
//! to which bridge or VLAN. `man ovs-vswitchd.conf.db` explains the columns.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};

use pvelink_model::Mac;
use pvelink_probe::{Device, DeviceKind, Link, PortVlans, Switch, Tag, Untagged};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

const TABLES: [(&str, &str); 3] = [
    ("Bridge", "name,ports"),
    ("Port", "_uuid,interfaces,vlan_mode,tag,trunks,other_config,bond_active_slave"),
    ("Interface", "_uuid,name,type,options,ofport"),
];

/// Where a device is in Open vSwitch.
pub struct OvsPort {
    pub bridge: String,
    /// Its `OpenFlow` port number, by which `ovs-appctl` names it.
    pub number: u32,
}

/// Rows, with the columns of [`TABLES`] in that order.
#[derive(Deserialize)]
struct Table<Row> {
    data: Vec<Row>,
}

#[derive(Deserialize)]
struct BridgeRow(String, Set<Uuid>);

#[derive(Deserialize)]
struct PortRow(Uuid, Set<Uuid>, Set<String>, Set<u16>, Set<u16>, Map, Set<String>);

#[derive(Deserialize)]
struct InterfaceRow(Uuid, String, String, Map, Set<i64>);

/// `["uuid", ID]`
type Uuid = (String, String);
/// `["map", [[KEY, VALUE], ...]]`
type Map = (String, Vec<(String, String)>);

/// `["set", [...]]`, or the one member alone.
#[derive(Deserialize)]
#[serde(untagged)]
enum Set<T> {
    Many(IgnoredAny, Vec<T>),
    One(T),
}

impl<T> Set<T> {
    fn members(&self) -> &[T] {
        match self {
            Self::Many(_, members) => members,
            Self::One(member) => std::slice::from_ref(member),
        }
    }
}

fn lookup<'a>(map: &'a Map, key: &str) -> Option<&'a str> {
    map.1.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
}

/// Runs one of Open vSwitch's tools, and returns what it prints.
pub(super) fn run(tool: &str, arguments: &[&str]) -> io::Result<String> {
    let output = Command::new(tool)
        .arg("--timeout=5")
        .args(arguments)
        // A login that is not interactive may lack these.
        .env(
            "PATH",
            format!("{}:/usr/bin:/usr/local/bin", std::env::var("PATH").unwrap_or_default()),
        )
        .stdin(Stdio::null())
        .output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Adds Open vSwitch's bridges to `switches`, and its ports that the kernel lacks to `devices`.
pub fn add_switches(
    devices: &mut Vec<Device>,
    switches: &mut Vec<Switch>,
) -> io::Result<HashMap<Link, OvsPort>> {
    let lists =
        TABLES.iter().flat_map(|(table, columns)| ["--", "--columns", columns, "list", table]);
    let arguments: Vec<&str> = ["--format=json"].into_iter().chain(lists).collect();
    run("ovs-vsctl", &arguments).and_then(|json| parse(&json, devices, switches)).map_err(|error| {
        io::Error::other(format!(
            "cannot read Open vSwitch's ports with ovs-vsctl: {error}\nfix: see `systemctl status openvswitch-switch` on the node"
        ))
    })
}

fn rows<Row: DeserializeOwned>(line: Option<&str>) -> io::Result<Vec<Row>> {
    Ok(serde_json::from_str::<Table<Row>>(line.unwrap_or_default())?.data)
}

fn parse(
    json: &str,
    devices: &mut Vec<Device>,
    switches: &mut Vec<Switch>,
) -> io::Result<HashMap<Link, OvsPort>> {
    let mut tables = json.lines().filter(|line| !line.is_empty());
    let bridges: Vec<BridgeRow> = rows(tables.next())?;
    let ports: Vec<PortRow> = rows(tables.next())?;
    let interfaces: Vec<InterfaceRow> = rows(tables.next())?;
    let ports: HashMap<&Uuid, &PortRow> = ports.iter().map(|port| (&port.0, port)).collect();
    let mut links: HashMap<String, Link> =
        devices.iter().map(|it| (it.name.clone(), it.link)).collect();
    // Patch and tunnel ports have no device. They get numbers that the kernel never gives out.
    let virtual_ports =
        interfaces.iter().filter(|it| !matches!(&*it.2, "" | "system" | "internal"));
    links.extend(virtual_ports.map(|it| it.1.clone()).zip(1 << 31..));
    let interfaces: HashMap<&Uuid, &InterfaceRow> =
        interfaces.iter().map(|it| (&it.0, it)).collect();

    let mut found = HashMap::new();
    for BridgeRow(bridge, members) in &bridges {
        let mut switch = Switch { name: bridge.clone(), ports: Vec::new() };
        for port in members.members().iter().filter_map(|id| ports.get(id)) {
            let mut members = Vec::new();
            for interface in port.1.members().iter().filter_map(|id| interfaces.get(id)) {
                let InterfaceRow(_, name, kind, options, number) = interface;
                // Without a number, Open vSwitch has failed to open it. An old tap's row can be such.
                let number = number.members().first().and_then(|it| u32::try_from(*it).ok());
                let Some((&link, number)) = links.get(name).zip(number) else { continue };
                let kind = match &**kind {
                    "" | "system" | "internal" => None,
                    "patch" => lookup(options, "peer")
                        .and_then(|it| links.get(it))
                        .map(|peer| DeviceKind::Joined(*peer)),
                    _ => links.get(bridge).map(|own| DeviceKind::Tunnel { through: *own }),
                };
                devices.extend(kind.map(|kind| virtual_device(link, name, kind)));
                switch.ports.push((link, port_vlans(port)));
                found.insert(link, OvsPort { bridge: bridge.clone(), number });
                members.push(link);
            }
            mark_standby(devices, &members, port);
        }
        switches.push(switch);
    }
    Ok(found)
}

fn virtual_device(link: Link, name: &str, kind: DeviceKind) -> Device {
    let (name, mac, addresses) = (name.to_owned(), Mac([0; 6]), Vec::new());
    Device { link, name, mac, kind, is_up: true, is_standby: false, addresses }
}

/// In a bond we send on the active link only, and listen on all.
fn mark_standby(devices: &mut [Device], members: &[Link], port: &PortRow) {
    if members.len() < 2 {
        return;
    }
    let active: Option<Mac> = port.6.members().first().and_then(|mac| mac.parse().ok());
    let mut members: Vec<&mut Device> =
        devices.iter_mut().filter(|it| members.contains(&it.link)).collect();
    members.sort_by_key(|device| (Some(device.mac) != active, !device.is_up));
    members.into_iter().skip(1).for_each(|device| device.is_standby = true);
}

fn port_vlans(PortRow(_, _, mode, tag, trunks, other_config, _): &PortRow) -> PortVlans {
    const ANY: &[u16] = &[Tag::DOT1Q, Tag::DOT1AD];
    let tag = tag.members().first().copied();
    let mode = mode
        .members()
        .first()
        .map_or(if tag.is_some() { "access" } else { "trunk" }, String::as_str);
    let trunks: Vec<RangeInclusive<u16>> = match trunks.members() {
        [] => vec![0..=4094],
        listed => {
            listed.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..=run[run.len() - 1]).collect()
        }
    };
    // VLAN 0 stands for frames that have no tag.
    let native = |protocol: u16| match tag {
        None | Some(0) => Untagged::Pass,
        Some(vlan) => Untagged::Native(Tag { protocol, vlan }),
    };
    let with_tag = || trunks.iter().cloned().chain(tag.map(|tag| tag..=tag)).collect();
    let (untagged, protocols, tagged) = match mode {
        "access" => (native(Tag::DOT1Q), ANY, Vec::new()),
        "native-untagged" => (native(Tag::DOT1Q), ANY, with_tag()),
        "native-tagged" => (Untagged::Drop, ANY, with_tag()),
        "dot1q-tunnel" if lookup(other_config, "qinq-ethtype") == Some("802.1q") => {
            (native(Tag::DOT1Q), &[][..], Vec::new())
        }
        "dot1q-tunnel" => (native(Tag::DOT1AD), &[][..], Vec::new()),
        _ if trunks.iter().any(|range| range.contains(&0)) => (Untagged::Pass, ANY, trunks),
        _ => (Untagged::Drop, ANY, trunks),
    };
    PortVlans { untagged, protocols, tagged }
}
