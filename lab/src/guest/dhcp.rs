//! Runs busybox's DHCP client in a guest.

use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Sender;

use anyhow::{Context, Result};

use super::LabNic;
use super::nic::DhcpOptions;
use crate::state::{self, LabSettings};
use crate::{lan, scenario};

/// What udhcpc runs at each event. The lowest-numbered NIC's default route wins.
const SCRIPT: &str = r#"#!/bin/sh
[ "$1" = bound ] || exit 0
ip addr replace "$ip/$mask" dev "$interface"
[ -z "$METRIC" ] || ip route replace default via "$router" dev "$interface" metric "$METRIC"
echo "$ip"
"#;

/// A channel that receives a NIC's number and its address once the guest has a lease.
pub type Leases = Sender<(u32, Ipv4Addr)>;

/// Makes the DHCP server answer this NIC from now on.
pub fn reserve(nic: &LabNic, dhcp: &DhcpOptions) -> Result<()> {
    let Some(network) = nic.network() else { return Ok(()) };
    let seed = nic.vmid.wrapping_add(nic.index << 16);
    lan::reserve(&LabSettings::load()?, &network, &nic.mac, dhcp.address, seed)
}

/// Runs the client for as long as the guest lives.
pub fn run(nic: &LabNic, dhcp: &DhcpOptions, leases: &Leases) -> Result<()> {
    if !dhcp.ignored_for.is_zero() {
        let mut ignored = spawn(nic, dhcp)?;
        scenario::await_release();
        std::thread::sleep(dhcp.ignored_for);
        // A new client asks at once, whereas the old one would wait up to a second for its next
        // retry.
        ignored.kill()?;
        ignored.wait()?;
        reserve(nic, dhcp)?;
    }
    let mut client = spawn(nic, dhcp)?;
    for line in BufReader::new(client.stdout.take().context("no pipe")?).lines() {
        if let Ok(address) = line?.parse() {
            leases.send((nic.index, address))?;
        }
    }
    client.wait()?;
    Ok(())
}

fn spawn(nic: &LabNic, dhcp: &DhcpOptions) -> Result<Child> {
    let script = format!("/run/udhcpc-{}", nic.index);
    state::write_with_mode(&script, SCRIPT, 0o755)?;
    Ok(Command::new("busybox")
        .args(["udhcpc", "-f", "-t", "1000", "-T", "1", "-A", "1", "-s", &script])
        .args(["-i", &nic.interface()])
        .envs((!dhcp.ignores_router).then(|| ("METRIC", (nic.index + 1).to_string())))
        .stdout(Stdio::piped())
        .spawn()?)
}
