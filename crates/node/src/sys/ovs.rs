//! Reading Open vSwitch's bridges. The kernel knows only that a device belongs to Open vSwitch, not
//! to which bridge or VLAN. `man ovs-vswitchd.conf.db` explains the columns.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};

use pvelink_model::Mac;
use pvelink_model::advice::Message;
use pvelink_probe::{Device, DeviceKind, IfIndex, PortVlans, Switch, Tag, Untagged};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

/// Lists three tables, each as one line of JSON.
const QUERY: &str = "--format=json \
    -- --columns=name,ports list Bridge \
    -- --columns=_uuid,interfaces,vlan_mode,tag,trunks,other_config,bond_active_slave list Port \
    -- --columns=_uuid,name,type,options,ofport list Interface";

/// Where a device is in Open vSwitch.
pub struct OvsPort {
    pub bridge: String,
    /// Its `OpenFlow` port number, by which `ovs-appctl` names it.
    pub number: u32,
}

/// Rows, with the columns of [`QUERY`] in that order.
#[derive(Deserialize)]
struct OvsTable<Row> {
    data: Vec<Row>,
}

#[derive(Deserialize)]
struct BridgeRow(String, Set<Uuid>);

#[derive(Deserialize)]
struct PortRow(Uuid, Set<Uuid>, Set<String>, Set<u16>, Set<u16>, Map, Set<String>);

#[derive(Deserialize)]
struct OvsInterfaceRow(Uuid, String, String, Map, Set<i64>);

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
    let path = std::env::var("PATH").unwrap_or_default();
    let output = Command::new(tool)
        .arg("--timeout=5")
        .args(arguments)
        // A login that is not interactive may lack these.
        .env("PATH", format!("{path}:/usr/bin:/usr/local/bin"))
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
) -> Result<HashMap<IfIndex, OvsPort>, Message> {
    let arguments: Vec<&str> = QUERY.split(' ').collect();
    run("ovs-vsctl", &arguments).and_then(|json| parse(&json, devices, switches)).map_err(|error| {
        let text = format!("cannot read Open vSwitch's ports with ovs-vsctl: {error}");
        Message::new(text, "see `systemctl status openvswitch-switch` on the node")
    })
}

fn rows<Row: DeserializeOwned>(line: Option<&str>) -> io::Result<Vec<Row>> {
    Ok(serde_json::from_str::<OvsTable<Row>>(line.unwrap_or_default())?.data)
}

fn parse(
    json: &str,
    devices: &mut Vec<Device>,
    switches: &mut Vec<Switch>,
) -> io::Result<HashMap<IfIndex, OvsPort>> {
    let mut tables = json.lines().filter(|line| !line.is_empty());
    let bridges: Vec<BridgeRow> = rows(tables.next())?;
    let ports: Vec<PortRow> = rows(tables.next())?;
    let interfaces: Vec<OvsInterfaceRow> = rows(tables.next())?;
    let ports: HashMap<&Uuid, &PortRow> = ports.iter().map(|port| (&port.0, port)).collect();
    let mut links: HashMap<String, IfIndex> =
        devices.iter().map(|it| (it.name.clone(), it.link)).collect();
    // Patch and tunnel ports have no device. They get numbers that the kernel never gives out.
    let virtual_ports =
        interfaces.iter().filter(|it| !matches!(&*it.2, "" | "system" | "internal"));
    links.extend(virtual_ports.map(|it| it.1.clone()).zip(1 << 31..));
    let interfaces: HashMap<&Uuid, &OvsInterfaceRow> =
        interfaces.iter().map(|it| (&it.0, it)).collect();

    let mut found = HashMap::new();
    for BridgeRow(bridge, members) in &bridges {
        let mut switch = Switch { name: bridge.clone(), ports: Vec::new() };
        for port in members.members().iter().filter_map(|id| ports.get(id)) {
            let mut members = Vec::new();
            for interface in port.1.members().iter().filter_map(|id| interfaces.get(id)) {
                let OvsInterfaceRow(_, name, kind, options, number) = interface;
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

fn virtual_device(link: IfIndex, name: &str, kind: DeviceKind) -> Device {
    let (name, mac, addresses) = (name.to_owned(), Mac([0; 6]), Vec::new());
    Device { link, name, mac, kind, is_up: true, is_standby: false, addresses }
}

/// In a bond we send on the active link only, and listen on all.
fn mark_standby(devices: &mut [Device], members: &[IfIndex], port: &PortRow) {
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
    let default_mode = if tag.is_some() { "access" } else { "trunk" };
    let mode = mode.members().first().map_or(default_mode, String::as_str);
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

#[cfg(test)]
mod tests {
    use pvelink_probe::{Tags, Topology};

    use super::*;

    /// `vmbr0` has a bond, an access port on VLAN 20 and a patch port to `vmbr1`. That has a trunk
    /// with native VLAN 30, and the row of a tap that is gone.
    const JSON: &str = concat!(
        r#"{"data":[["vmbr0",["set",[["uuid","b"],["uuid","t"],["uuid","p"]]]],"#,
        r#"["vmbr1",["set",[["uuid","q"],["uuid","u"],["uuid","g"]]]]]}"#,
        "\n",
        r#"{"data":[[["uuid","b"],["set",[["uuid","1"],["uuid","2"]]],["set",[]],["set",[]],["set",[]],["map",[]],"00:00:00:00:00:02"],"#,
        r#"[["uuid","t"],["uuid","3"],["set",[]],20,["set",[]],["map",[]],["set",[]]],"#,
        r#"[["uuid","u"],["uuid","4"],"native-untagged",30,["set",[19,20]],["map",[]],["set",[]]],"#,
        r#"[["uuid","p"],["uuid","5"],["set",[]],["set",[]],20,["map",[]],["set",[]]],"#,
        r#"[["uuid","q"],["uuid","6"],["set",[]],["set",[]],["set",[]],["map",[]],["set",[]]],"#,
        r#"[["uuid","g"],["uuid","7"],["set",[]],20,["set",[]],["map",[]],["set",[]]]]}"#,
        "\n",
        r#"{"data":[[["uuid","1"],"eno1","",["map",[]],1],[["uuid","2"],"eno2","",["map",[]],2],"#,
        r#"[["uuid","3"],"tap200i0","",["map",[]],3],[["uuid","4"],"tap201i0","",["map",[]],1],"#,
        r#"[["uuid","5"],"to1","patch",["map",[["peer","to0"]]],4],"#,
        r#"[["uuid","6"],"to0","patch",["map",[["peer","to1"]]],2],"#,
        r#"[["uuid","7"],"tap202i0","",["map",[]],-1]]}"#,
    );

    /// Each port of the segment that the untagged frames of `link` are on.
    fn ports(link: IfIndex) -> Vec<String> {
        let names = ["eno1", "eno2", "tap200i0", "tap201i0", "tap202i0"];
        let device = |(number, name): (u8, &str)| {
            let kind = if name.starts_with("tap") { DeviceKind::Tap } else { DeviceKind::Uplink };
            Device {
                mac: Mac([0, 0, 0, 0, 0, number]),
                ..virtual_device(number.into(), name, kind)
            }
        };
        let (mut devices, mut switches) = ((1..).zip(names).map(device).collect(), Vec::new());
        parse(JSON, &mut devices, &mut switches).unwrap();
        let network = Topology::new(devices, switches).network(link, Tags::default());
        let describe = |port: &pvelink_probe::Port| {
            let tag = port.tags.outer().map(|tag| format!(".{}", tag.vlan)).unwrap_or_default();
            let standby = if port.is_standby { " standby" } else { "" };
            format!("{}{tag}{standby}", names[port.link as usize - 1])
        };
        network.ports.iter().map(describe).collect()
    }

    #[test]
    fn a_vlan_is_followed_through_a_bond_and_a_patch_port() {
        assert_eq!(ports(3), ["eno1.20 standby", "eno2.20", "tap200i0", "tap201i0.20"]);
    }

    #[test]
    fn a_vlan_that_the_patch_port_does_not_carry_stays_on_its_bridge() {
        assert_eq!(ports(4), ["tap201i0"]);
    }

    #[test]
    fn output_that_is_cut_short_is_an_error() {
        assert!(parse(&JSON[..200], &mut Vec::new(), &mut Vec::new()).is_err());
    }
}
