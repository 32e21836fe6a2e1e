//! Builds SDN vnets, as the zone plugins of pve-network configure them.

use anyhow::Result;

use super::{
    ALL_VLANS, add_bridge, add_bridge_for_tag, add_bridge_vlan, make_vlan_aware, ovs, uplink,
};
use crate::case::{BridgeKind, CaseNode, NetworkCase, Vnet};
use crate::host::NODE;
use crate::lan;
use crate::subnet::{self, QINQ, ROUTER, SERVICE_TAG, SIMPLE, UNTAGGED, VXLAN};

pub fn build(case: &NetworkCase, vnet: Vnet) -> Result<()> {
    let name = format!("vnet{}", vnet.network);
    let port = match vnet.network {
        SIMPLE => return simple_zone(&name),
        QINQ => qinq_zone(case)?,
        VXLAN => vxlan_zone(case, &name)?,
        tag => vlan_zone(&case.node, &name, tag)?,
    };
    add_bridge(&name, &[&port])
}

/// Builds a VLAN zone, and returns the port to add to the vnet's bridge.
fn vlan_zone(node: &CaseNode, vnet: &str, tag: u16) -> Result<String> {
    let link = format!("ln_{vnet}");
    match node.bridge {
        BridgeKind::VlanAware => return add_bridge_vlan("vmbr0", tag, "802.1Q"),
        BridgeKind::Ovs => ovs::add_internal_port("vmbr0", &link, &format!("tag={tag}"))?,
        BridgeKind::Plain => {
            let bridge = add_bridge_for_tag(node, tag)?;
            NODE.ip(&format!("link add pr_{vnet} up master {bridge} type veth peer {link}"))?;
        }
    }
    Ok(link)
}

fn qinq_zone(case: &NetworkCase) -> Result<String> {
    let protocol = lan::service_protocol(case);
    let mut service_port = "sv_zone".to_owned();
    match case.node.bridge {
        BridgeKind::VlanAware => service_port = add_bridge_vlan("vmbr0", SERVICE_TAG, protocol)?,
        BridgeKind::Ovs => {
            let protocol = protocol.to_lowercase();
            let options = format!(
                "vlan_mode=dot1q-tunnel tag={SERVICE_TAG} other_config:qinq-ethtype={protocol}"
            );
            ovs::add_internal_port("vmbr0", &service_port, &options)?;
        }
        BridgeKind::Plain => NODE.ip(&format!(
            "link add {service_port} link {} type vlan protocol {protocol} id {SERVICE_TAG}",
            uplink(&case.node)
        ))?,
    }
    // Proxmox always creates this veth pair, although only a vnet without a tag uses it.
    NODE.ip("link add pr_zone up type veth peer ln_zone")?;
    let ports = [service_port.as_str(), "ln_zone"];
    add_bridge("z_zone", &ports)?;
    make_vlan_aware("z_zone", "802.1Q", &ports, ALL_VLANS)?;
    add_bridge_vlan("z_zone", QINQ, "802.1Q")
}

fn vxlan_zone(case: &NetworkCase, vnet: &str) -> Result<String> {
    let port = format!("vxlan_{vnet}");
    NODE.ip(&format!("link add {port} mtu 1450 type vxlan id {VXLAN} dstport 4789"))?;
    for peer in lan::vxlan_peers(case) {
        let peer = format!("198.18.{UNTAGGED}.{peer}");
        NODE.run(&format!("bridge fdb append 00:00:00:00:00:00 dev {port} dst {peer}"))?;
    }
    Ok(port)
}

/// A bridge with no uplink, whose subnet has a gateway and SNAT.
fn simple_zone(vnet: &str) -> Result<()> {
    add_bridge(vnet, &[])?;
    NODE.ip(&format!("address add 198.18.{SIMPLE}.{ROUTER}/24 dev {vnet}"))?;
    NODE.sysctl("ipv4/ip_forward", 1)?;
    NODE.run(&format!(
        "iptables-legacy -t nat -A POSTROUTING -s 198.18.{SIMPLE}.0/24 -o vmbr0 \
         -j SNAT --to-source 198.18.{UNTAGGED}.{}",
        subnet::NODE
    ))?;
    NODE.run("iptables-legacy -t raw -I PREROUTING -i fwbr+ -j CT --zone 1").map(drop)
}
