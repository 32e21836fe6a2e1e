//! Builds everything beyond the nodes' uplinks: a switch, a router and a DHCP server for each
//! network.

use std::fmt::Write;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pvelink_scenario::{LabNetwork, NETWORKS};

use crate::host::{LabHost, sysctl};
use crate::scenario;
use crate::state::{self, LabSettings};

pub const NAME: &str = "lan";

/// The first host number that DHCP hands out. Lower numbers belong to the router and the nodes.
const FIRST_LEASE: u32 = 10;

/// The bridge that carries a VLAN, as Proxmox names it beside a plain bridge.
pub fn bridge_name(bridge: &str, tag: Option<u16>) -> String {
    tag.map_or_else(|| bridge.into(), |tag| format!("{bridge}v{tag}"))
}

/// The MAC of host number `host`, a router or a node, on `NETWORKS[network]`.
pub fn mac(network: usize, host: u8) -> String {
    format!("02:00:00:00:{network:02x}:{host:02x}")
}

/// `ip` commands for a bridge that sends nothing by itself.
pub fn add_bridge(name: &str, mac: Option<&str>) -> String {
    let address = mac.map(|mac| format!("address {mac}")).unwrap_or_default();
    format!("link add {name} {address} up type bridge mcast_snooping 0\n")
}

/// `ip` commands that make links usable at once. The kernel notices a carrier up to a second late,
/// unless the link is queried.
pub fn sync_link_state(links: &[&str]) -> String {
    links.iter().flat_map(|link| ["link show dev ", link, "\n"]).collect()
}

/// Creates the `lan` host and starts its DHCP server. The workstation gets a subnet of its own, so
/// that it shares no segment with a guest.
pub fn build(settings: &LabSettings) -> Result<()> {
    let lan = LabHost::create(NAME)?;
    let mut dnsmasq = format!(
        "port=0\nno-ping\nleasefile-ro\ndhcp-authoritative\ndhcp-ignore-clid\ndhcp-hostsfile={}\n",
        state::path("leases").display()
    );
    for network in &NETWORKS {
        let mask = settings.address(network, 0).netmask();
        writeln!(dnsmasq, "dhcp-range={},static,{mask},12h", network.base)?;
    }
    lan.ip("link add office up type veth peer eth0 netns 1\naddr add 198.19.255.1/24 dev office")?;
    LabHost::workstation().ip(&format!(
        "addr add 198.19.255.2/24 dev eth0\nlink set eth0 up\nroute add default via 198.19.255.1\n{}",
        sync_link_state(&["eth0"])
    ))?;
    lan.ip(&sync_link_state(&["office"]))?;

    state::write(state::path("leases"), "")?;
    state::write(state::path("dnsmasq.conf"), dnsmasq)?;
    let conf = format!("--conf-file={}/dnsmasq.conf", state::DIR);
    let command = ["dnsmasq", "--no-daemon", "--log-facility=-", &conf];
    let pid = lan.serve("dnsmasq", &command, "/leases")?;
    state::write(state::path("dnsmasq.pid"), pid.to_string())
}

/// Makes the calling process, which holds `lan`, the switch and router of every network.
pub fn route(lan: &LabHost, settings: &LabSettings) -> Result<()> {
    // Each router answers only for itself.
    sysctl("ipv4/conf/all/arp_ignore", 1)?;
    sysctl("ipv4/ip_forward", 1)?;
    let mut commands = String::new();
    for (index, network) in NETWORKS.iter().enumerate() {
        let bridge = bridge_name(network.bridge, network.tag);
        commands += &add_bridge(&bridge, Some(&mac(index, 1)));
        writeln!(commands, "addr add {} dev {bridge}", settings.address(network, 1))?;
    }
    lan.ip(&commands)?;
    scenario::start_arp_chatter(settings)
}

/// Makes the DHCP server give `mac` an address. A MAC that already has one in this network keeps
/// it. Otherwise it gets `requested`, or else a free address that depends only on `seed`. The
/// server ignores clients that have no reservation.
pub fn reserve(
    settings: &LabSettings,
    network: &LabNetwork,
    mac: &str,
    requested: Option<Ipv4Addr>,
    seed: u32,
) -> Result<()> {
    let _lock = state::lock("leases")?;
    let text = state::read(state::path("leases"))?;
    let subnet = settings.address(network, 0);
    let leases: Vec<(&str, Ipv4Addr)> = (text.lines().filter_map(|line| line.split_once(',')))
        .filter_map(|(mac, address)| Some((mac, address.parse().ok()?)))
        .collect();
    if leases.iter().any(|(owner, address)| *owner == mac && subnet.contains(address)) {
        return Ok(());
    }
    let mut taken: Vec<_> = state::real_addresses()?.into_values().collect();
    taken.extend(leases.iter().map(|(_, address)| address));
    let size = (1 << (32 - subnet.prefix_len())) - 1 - FIRST_LEASE;
    let first = seed.wrapping_mul(0x9E37_79B9) >> 8;
    let mut free = (0..size)
        .map(|step| settings.address(network, FIRST_LEASE + (first + step) % size).addr())
        .filter(|address| !taken.contains(address));
    let address = requested.or_else(|| free.next()).with_context(|| {
        format!("no address is left in {subnet}\nfix: ask for fewer guests or a shorter --prefix")
    })?;
    state::write(state::path("leases"), format!("{text}{mac},{address}\n"))?;
    let dnsmasq = Pid::from_raw(state::read(state::path("dnsmasq.pid"))?.parse()?);
    Ok(kill(dnsmasq, Signal::SIGHUP)?)
}
