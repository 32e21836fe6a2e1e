//! Builds the parts of a scenario that are outside its guests. The rest is in `guest::behaviour`.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::{IpNet, Ipv6Net};
use pvelink_scenario::{GuestOs, LabNetwork, NETWORKS, PowerState, Scenario, ScenarioGuest};

use crate::frames::{self, ArpFrame};
use crate::host::{LabHost, run_with_stdin};
use crate::lan;
use crate::node::LabNode;
use crate::pve::{self, GuestConfigFile};
use crate::state::{self, LabSettings};

/// Every router's link-local address.
pub const ROUTER: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);

/// The lab's scenario, which is empty if it was given none.
pub fn load() -> Result<Scenario> {
    let file = state::path("scenario.toml");
    Ok(if file.exists() { Scenario::load(&file)? } else { Scenario::default() })
}

/// Copies the scenario file to where every host can read it, and returns the prefix length that it
/// asks for.
pub fn install(file: &std::path::Path) -> Result<Option<u8>> {
    state::write(state::path("scenario.toml"), state::read(file)?)?;
    let prefix = Scenario::load(file)?.prefix;
    ensure!(prefix.is_none_or(|it| (16..=24).contains(&it)), "`prefix` must be 16 to 24");
    Ok(prefix)
}

/// Writes the guests' configs on `node`, and builds the network around them. Returns the guests to
/// start.
pub fn build(settings: &LabSettings, node: &LabNode) -> Result<Vec<u32>> {
    let scenario = load()?;
    let lan = LabHost::find(lan::NAME)?;
    for guest in &scenario.guests {
        GuestConfigFile { vmid: guest.vmid, node: node.clone(), container: guest.container }
            .write(&config(guest)?)?;
        for nic in &guest.nics {
            let network = nic.network().with_context(|| {
                format!("guest {} has a NIC on a network that the lab lacks", guest.vmid)
            })?;
            for address in &nic.addresses {
                if let IpNet::V6(address) = address {
                    route_ipv6(&lan, &network, *address)?;
                }
            }
        }
    }
    pve::write_vmlist()?;
    for (index, address) in scenario.lan_hosts.iter().enumerate() {
        let (host, port) = (LabHost::create(&address.to_string())?, format!("host{index}"));
        let (prefix, switch) = (settings.prefix, lan.pid);
        host.ip(&format!("link add eth0 up type veth peer {port} netns {switch}"))?;
        lan.ip(&format!("link set {port} master vmbr0 up\n{}", lan::sync_link_state(&[&port])))?;
        host.ip(&format!(
            "addr add {address}/{prefix} dev eth0\n{}",
            lan::sync_link_state(&["eth0"])
        ))?;
    }
    for (address, mac) in &scenario.neighbours {
        node.host()?
            .ip(&format!("neigh replace {address} lladdr {mac} dev vmbr0 nud reachable"))?;
    }
    let started = scenario.guests.iter().filter(|guest| guest.state != PowerState::Stopped);
    Ok(started.map(|guest| guest.vmid).collect())
}

/// Makes the routers keep sending ARP requests for the addresses in the scenario's `chatter`. Call
/// this in the process of the `lan` host.
pub fn start_arp_chatter(settings: &LabSettings) -> Result<()> {
    for target in load()?.chatter {
        let (index, network) = network_of(settings, target)?;
        let (from, sender) = (lan::mac(index, 1), settings.address(&network, 1).addr());
        let request = ArpFrame { reply: false, from, sender, to: frames::BROADCAST.into(), target };
        let bridge = lan::bridge_name(network.bridge, network.tag);
        frames::keep_sending(bridge, request.frame()?, Duration::from_millis(100));
    }
    Ok(())
}

fn network_of(settings: &LabSettings, address: Ipv4Addr) -> Result<(usize, LabNetwork)> {
    let mut networks = NETWORKS.into_iter().enumerate();
    let found = networks.find(|(_, network)| settings.address(network, 0).contains(&address));
    found.with_context(|| format!("{address} is on none of the lab's networks"))
}

/// Starts the clock of each `lease_after_ms`.
pub fn release() -> Result<()> {
    state::write(state::path("released"), "")
}

pub fn await_release() {
    while !state::path("released").exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Gives the router of `network` the address `::1` in the /64 that contains `address`.
fn route_ipv6(lan: &LabHost, network: &LabNetwork, address: Ipv6Net) -> Result<()> {
    let bridge = lan::bridge_name(network.bridge, network.tag);
    let settings =
        [("all", "forwarding=1"), (&bridge, "accept_dad=0"), (&bridge, "disable_ipv6=0")];
    let settings = settings.map(|(link, setting)| format!("net.ipv6.conf.{link}.{setting}"));
    run_with_stdin(lan.command("busybox").args(["sysctl", "-w"]).args(settings), "")?;
    let own = Ipv6Addr::from_bits(address.addr().to_bits() >> 64 << 64 | 1);
    lan.ip(&[ROUTER, own].map(|it| format!("addr replace {it}/64 dev {bridge} nodad\n")).concat())
}

fn config(guest: &ScenarioGuest) -> Result<String> {
    let vmid = guest.vmid;
    let mut lines = vec![match (guest.container, guest.stack) {
        (true, _) => format!("hostname: ct-{vmid}\nostype: debian"),
        (_, GuestOs::Linux) => format!("name: vm-{vmid}\nostype: l26"),
        (_, GuestOs::Bsd) => format!("name: vm-{vmid}\nostype: other"),
        (_, GuestOs::Windows) => format!("name: vm-{vmid}\nostype: win11"),
    }];
    for (index, nic) in guest.nics.iter().enumerate() {
        let (mac, bridge) = (guest.mac(index), nic.bridge.as_deref().unwrap_or("vmbr0"));
        let mut net = if guest.container {
            format!("net{index}: name=eth{index},bridge={bridge},hwaddr={mac},type=veth")
        } else {
            format!("net{index}: virtio={mac},bridge={bridge}")
        };
        net.extend(nic.firewall.then_some(",firewall=1"));
        net.extend(nic.link_down.then_some(",link_down=1"));
        net.extend(nic.tag.map(|tag| format!(",tag={tag}")));
        let claim = nic.configured.map(|address| match address.addr() {
            IpAddr::V4(_) => format!("ip={address}"),
            IpAddr::V6(_) => format!("ip6={address}"),
        });
        match claim {
            Some(claim) if guest.container => write!(net, ",{claim}")?,
            Some(claim) => lines.push(format!("ipconfig{index}: {claim}")),
            None if guest.container && nic.lease.is_some() => net += ",ip=dhcp",
            None => {}
        }
        lines.push(net);
    }
    Ok(lines.join("\n") + "\n")
}
