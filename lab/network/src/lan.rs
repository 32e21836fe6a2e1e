//! Builds everything beyond the node's uplinks: a switch, a router with DHCP, and other machines.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::Result;

use crate::case::{self, AddressOrigin, BondMode, LanMachine, NetworkCase, SecondBridge};
use crate::host::{NODE, NetNamespace, wait_for};
use crate::subnet::{self, QINQ, ROUTER, SERVICE_TAG, SIMPLE, UNTAGGED, VXLAN};

/// The networks that the router serves.
const ROUTED: [u16; 6] = [UNTAGGED, 10, 20, 30, QINQ, VXLAN];

/// The host number of the first machine on network 1. A machine uses it only as a VXLAN endpoint.
const FIRST_MACHINE: u8 = 10;

/// Builds the LAN, and the node's cables: `eno1`, `eno2` for a bond, and `eno3` for `vmbr1`.
pub fn build(case: &NetworkCase) -> Result<()> {
    // The switch passes every tag through unchanged.
    let switch = NetNamespace::create("switch", false)?;
    switch.ip("link add switch up type bridge mcast_snooping 0")?;
    let mut uplink_master = "switch";
    if case.node.bond == Some(BondMode::Lacp) {
        switch.ip("link add lag up master switch type bond mode 802.3ad miimon 100")?;
        uplink_master = "lag";
    }
    let cables = [
        ("eno1", uplink_master, true),
        ("eno2", uplink_master, case.node.bond.is_some()),
        ("eno3", "switch", case.node.second_bridge == Some(SecondBridge::OwnUplink)),
    ];
    for (name, master, _) in cables.into_iter().filter(|(.., is_wanted)| *is_wanted) {
        NODE.ip(&format!("link add {name} type veth peer to-{name} netns switch"))?;
        switch.ip(&format!("link set to-{name} master {master}\nlink set to-{name} up"))?;
    }
    build_router(case)?;
    (FIRST_MACHINE..).zip(&case.lan.machines).try_for_each(|(n, it)| build_machine(case, n, it))
}

/// Waits until both ends of both links of an LACP bond carry traffic. Until then, some frames are
/// lost.
pub fn wait_for_lacp() -> Result<()> {
    wait_for("LACP", || {
        let ports = NetNamespace::named("switch").run("ip -details link show master lag");
        ports.is_ok_and(|ports| ports.matches("distributing").count() == 4)
    })
}

/// The host numbers, on network 1, of the node's VXLAN peers.
pub fn vxlan_peers(case: &NetworkCase) -> impl Iterator<Item = u8> {
    std::iter::once(ROUTER).chain((FIRST_MACHINE..).take(case.lan.machines.len()))
}

pub fn service_protocol(case: &NetworkCase) -> &'static str {
    if case.lan.qinq_802_1ad { "802.1ad" } else { "802.1Q" }
}

fn build_router(case: &NetworkCase) -> Result<()> {
    let ipv6 = case.addresses().any(|address| address.ip.is_ipv6());
    let router = connect("router", ipv6)?;
    let mut commands = String::new();
    for network in ROUTED {
        let device = interface(network);
        commands += &join(case, network);
        writeln!(commands, "address add 198.18.{network}.{ROUTER}/24 dev {device}")?;
        if ipv6 {
            writeln!(commands, "address add 2001:db8:{network}::{ROUTER}/64 dev {device} nodad")?;
        }
    }
    for &ip in &case.lan.router_also_holds {
        writeln!(commands, "{}", subnet::add_address(ip, &interface(subnet::network_of(ip))))?;
    }
    router.ip(&commands)?;
    // Otherwise its neighbour advertisements deny that it is a router, and guests drop the route.
    router.sysctl("ipv6/conf/all/forwarding", 1)?;
    // Like a hardware router, it answers for an address only on that address's own VLAN.
    router.sysctl("ipv4/conf/all/arp_ignore", 1)?;
    if case.lan.proxy_arp {
        router.sysctl("ipv4/ip_forward", 1)?;
        for device in ROUTED.map(interface) {
            router.sysctl(&format!("ipv4/conf/{device}/proxy_arp_pvlan"), 1)?;
            router.sysctl(&format!("ipv4/neigh/{device}/proxy_delay"), 0)?;
        }
    }
    serve_addresses(case, &router)
}

/// Starts dnsmasq, if a guest needs a lease or a router advertisement.
fn serve_addresses(case: &NetworkCase, router: &NetNamespace) -> Result<()> {
    let mut options = BTreeSet::new();
    for guest in &case.guests {
        for address in &guest.addresses {
            let (ip, network) = (address.ip, subnet::network_of(address.ip));
            let mac = guest.mac(address.nic().unwrap_or_default());
            match address.from {
                AddressOrigin::Static => {}
                AddressOrigin::Slaac => {
                    options.insert(format!("--dhcp-range=2001:db8:{network}::,ra-only"));
                }
                AddressOrigin::Dhcp | AddressOrigin::LateDhcp => {
                    options.insert(format!("--dhcp-range=198.18.{network}.0,static"));
                    options.insert(format!("--dhcp-host={mac},tag:!rom,{ip}"));
                }
            }
        }
        let mac = guest.mac(0);
        options.extend(guest.boot_rom_lease.map(|ip| format!("--dhcp-host={mac},tag:rom,{ip}")));
    }
    if options.is_empty() {
        return Ok(());
    }
    router.start(&format!(
        "dnsmasq --no-daemon --user=root --port=0 --no-ping --leasefile-ro \
         --dhcp-vendorclass=set:rom,PXEClient {}",
        Vec::from_iter(options).join(" ")
    ))
}

fn build_machine(case: &NetworkCase, number: u8, machine: &LanMachine) -> Result<()> {
    let network = machine.network.unwrap_or(subnet::network_of(machine.ip));
    anyhow::ensure!(network != SIMPLE, "a simple zone does not reach the LAN");
    let host = connect(&format!("machine{number}"), machine.ip.is_ipv6())?;
    let mut commands = String::new();
    if let Some(vmid) = machine.mac_of {
        writeln!(commands, "link set eth0 address {}", case::mac(vmid, 0))?;
    }
    if network == VXLAN {
        writeln!(commands, "address add 198.18.{UNTAGGED}.{number}/24 dev eth0")?;
    }
    commands += &join(case, network);
    commands += &subnet::add_address(machine.ip, &interface(network));
    host.ip(&commands)?;
    host.sysctl("ipv4/conf/all/arp_ignore", 1)
}

/// Makes a host whose `eth0` is plugged into the switch.
fn connect(name: &str, ipv6: bool) -> Result<NetNamespace> {
    let host = NetNamespace::create(name, ipv6)?;
    NetNamespace::named("switch")
        .ip(&format!("link add {name} up master switch type veth peer eth0 netns {name}"))?;
    host.ip("link set lo up\nlink set eth0 up")?;
    Ok(host)
}

/// The name of the interface that connects a host on the switch to `network`.
fn interface(network: u16) -> String {
    if network == UNTAGGED { "eth0".to_owned() } else { format!("net{network}") }
}

/// The `ip` commands that create a host's interface on `network`.
fn join(case: &NetworkCase, network: u16) -> String {
    let (name, protocol) = (interface(network), service_protocol(case));
    match network {
        UNTAGGED => String::new(),
        QINQ => format!(
            "link add outer link eth0 up type vlan protocol {protocol} id {SERVICE_TAG}\n\
             link add {name} link outer up type vlan id {QINQ}\n"
        ),
        VXLAN => format!(
            "link add {name} up type vxlan id {VXLAN} dstport 4789 remote 198.18.{UNTAGGED}.{}\n",
            subnet::NODE
        ),
        tag => format!("link add {name} link eth0 up type vlan id {tag}\n"),
    }
}
