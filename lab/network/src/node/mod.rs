//! Builds the node: `/etc/pve`, and the bridges that ifupdown2 would create.

pub mod firewall;
mod ovs;
pub mod plug;
mod sdn;

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};

use crate::case::{BondMode, BridgeKind, CaseNode, NetworkCase, SecondBridge};
use crate::host::{NODE, node_has_link};
use crate::lan;
use crate::subnet::{self, ROUTER, UNTAGGED};

const ALL_VLANS: &str = "2-4094";

/// Builds the node. Call [`lan::build`] first, which creates the node's uplinks.
pub fn build(case: &NetworkCase) -> Result<()> {
    let node = &case.node;
    create_etc_pve()?;
    NODE.ip("link set lo up")?;
    // Bridged packets pass through iptables only while pve-firewall is on.
    NODE.sysctl("bridge/bridge-nf-call-iptables", 0)?;
    NODE.sysctl("bridge/bridge-nf-call-ip6tables", 0)?;
    let management = match node.bridge {
        BridgeKind::Ovs => ovs::build(node)?,
        BridgeKind::Plain | BridgeKind::VlanAware => build_linux_bridge(case)?,
    };
    if node.bond == Some(BondMode::Lacp) {
        lan::wait_for_lacp()?;
    }
    if node.second_bridge == Some(SecondBridge::OwnUplink) {
        add_bridge("vmbr1", &["eno3"])?;
    }
    let network = node.management_vlan.unwrap_or(UNTAGGED);
    let router = format!("198.18.{network}.{ROUTER}");
    NODE.ip(&format!(
        "address add 198.18.{network}.{}/24 dev {management}\nroute add default via {router}",
        subnet::NODE
    ))?;
    ensure!(NODE.reaches(&router), "the node does not reach its router");
    node.vnet.map_or(Ok(()), |vnet| sdn::build(case, vnet))
}

fn create_etc_pve() -> Result<()> {
    nix::unistd::sethostname("pve")?;
    for folder in ["qemu-server", "lxc"] {
        fs::create_dir_all(format!("/etc/pve/nodes/pve/{folder}"))?;
        symlink(format!("nodes/pve/{folder}"), format!("/etc/pve/{folder}"))?;
    }
    symlink("nodes/pve", "/etc/pve/local")?;
    Ok(fs::write("/etc/pve/.members", r#"{"nodename": "pve", "version": 0}"#)?)
}

/// Makes `vmbr0`, and returns the device for the node's address.
fn build_linux_bridge(case: &NetworkCase) -> Result<String> {
    let node = &case.node;
    if let Some(mode) = node.bond {
        let mode = if mode == BondMode::Lacp { "802.3ad" } else { "active-backup" };
        NODE.ip(&format!(
            "link add bond0 type bond mode {mode} miimon 100\n\
             link set eno1 master bond0\n\
             link set eno2 master bond0"
        ))?;
    }
    add_bridge("vmbr0", &[uplink(node)])?;
    if node.bridge == BridgeKind::VlanAware {
        let vids = node.bridge_vids.as_deref().unwrap_or(ALL_VLANS);
        // A QinQ zone with 802.1ad switches the whole bridge to that protocol.
        make_vlan_aware("vmbr0", lan::service_protocol(case), &[uplink(node)], vids)?;
    }
    match (node.management_vlan, node.bridge) {
        (None, _) => Ok("vmbr0".to_owned()),
        (Some(tag), BridgeKind::VlanAware) => add_bridge_vlan("vmbr0", tag, "802.1Q"),
        (Some(tag), _) => add_bridge_for_tag(node, tag),
    }
}

/// The port that leads from a Linux `vmbr0` to the switch.
fn uplink(node: &CaseNode) -> &'static str {
    if node.bond.is_some() { "bond0" } else { "eno1" }
}

fn add_bridge(name: &str, ports: &[&str]) -> Result<()> {
    let ports = ports.iter().map(|port| format!("link set {port} master {name} up\n"));
    NODE.ip(&(format!("link add {name} up type bridge\n") + &ports.collect::<String>()))
}

fn make_vlan_aware(bridge: &str, protocol: &str, ports: &[&str], vids: &str) -> Result<()> {
    NODE.ip(&format!("link set {bridge} type bridge vlan_filtering 1 vlan_protocol {protocol}"))?;
    for port in ports {
        for range in vids.split(' ') {
            NODE.run(&format!("bridge vlan add dev {port} vid {range}"))?;
        }
    }
    Ok(())
}

/// Makes the interface `BRIDGE.TAG` on a VLAN-aware bridge, and returns its name.
fn add_bridge_vlan(bridge: &str, tag: u16, protocol: &str) -> Result<String> {
    let name = format!("{bridge}.{tag}");
    if !node_has_link(&name) {
        NODE.ip(&format!(
            "link add {name} link {bridge} up type vlan protocol {protocol} id {tag}"
        ))?;
        NODE.run(&format!("bridge vlan add dev {bridge} vid {tag} self"))?;
    }
    Ok(name)
}

/// Makes the bridge `vmbr0vTAG`, which stands for a VLAN of a plain `vmbr0`, and returns its name.
fn add_bridge_for_tag(node: &CaseNode, tag: u16) -> Result<String> {
    let (name, uplink) = (format!("vmbr0v{tag}"), uplink(node));
    if !node_has_link(&name) {
        let port = format!("{uplink}.{tag}");
        NODE.ip(&format!("link add {port} link {uplink} type vlan id {tag}"))?;
        disable_ipv6(&port)?;
        add_bridge(&name, &[&port])?;
        disable_ipv6(&name)?;
    }
    Ok(name)
}

fn disable_ipv6(link: &str) -> Result<()> {
    NODE.sysctl(&format!("ipv6/conf/{link}/disable_ipv6"), 1)
}
