//! Sets up Open vSwitch on the node, with its kernel datapath and Debian's paths.

use std::path::Path;

use anyhow::Result;

use crate::case::{BondMode, CaseNode, SecondBridge};
use crate::host::{NODE, wait_for};

const SOCKET: &str = "/run/openvswitch/db.sock";

/// Starts the daemons and makes `vmbr0`. Returns the device for the node's address.
pub fn build(node: &CaseNode) -> Result<String> {
    start_daemons()?;
    let uplink = match node.bond {
        None => "add-port vmbr0 eno1",
        Some(BondMode::ActiveBackup) => "add-bond vmbr0 bond0 eno1 eno2 bond_mode=active-backup",
        Some(BondMode::Lacp) => "add-bond vmbr0 bond0 eno1 eno2 bond_mode=balance-tcp lacp=active",
    };
    NODE.ip(if node.bond.is_some() {
        "link set eno1 up\nlink set eno2 up"
    } else {
        "link set eno1 up"
    })?;
    vsctl(&format!("add-br vmbr0 -- {uplink}"))?;
    if !node.bridge_down {
        NODE.ip("link set vmbr0 up")?;
    }
    if node.second_bridge == Some(SecondBridge::Patch) {
        vsctl(
            "add-br vmbr1 \
             -- add-port vmbr0 patch0 -- set Interface patch0 type=patch options:peer=patch1 \
             -- add-port vmbr1 patch1 -- set Interface patch1 type=patch options:peer=patch0",
        )?;
        NODE.ip("link set vmbr1 up")?;
    }
    let Some(tag) = node.management_vlan else { return Ok("vmbr0".to_owned()) };
    let name = format!("vlan{tag}");
    add_internal_port("vmbr0", &name, &format!("tag={tag}"))?;
    Ok(name)
}

pub fn add_port(bridge: &str, port: &str, options: &str) -> Result<()> {
    vsctl(&format!("add-port {bridge} {port} {options}"))
}

/// Makes an `OVSIntPort`, which is also a device of the node.
pub fn add_internal_port(bridge: &str, port: &str, options: &str) -> Result<()> {
    add_port(bridge, port, &format!("{options} -- set Interface {port} type=internal"))?;
    NODE.ip(&format!("link set {port} up"))
}

fn vsctl(arguments: &str) -> Result<()> {
    NODE.run(&format!("ovs-vsctl --timeout=30 {arguments}")).map(drop)
}

fn start_daemons() -> Result<()> {
    std::fs::create_dir_all("/run/openvswitch")?;
    let database = "/var/lib/openvswitch/conf.db";
    NODE.run(&format!("ovsdb-tool create {database}"))?;
    NODE.start(&format!("ovsdb-server {database} --remote=punix:{SOCKET} --pidfile"))?;
    wait_for("ovsdb-server", || Path::new(SOCKET).exists())?;
    vsctl("--no-wait init")?;
    NODE.start("ovs-vswitchd --pidfile")
}
