//! The process that is a guest: it holds the namespaces, and does what an init system would.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Nic, Start, running_nics};
use crate::host::{Holder, Host, sysctl};
use crate::lan;
use crate::pve::Place;
use crate::state::{self, Settings};

/// What udhcpc runs at each event. The lowest-numbered NIC's default route wins.
const DHCP_SCRIPT: &str = r#"#!/bin/sh
[ "$1" = bound ] || exit 0
ip addr replace "$ip/$mask" dev "$interface"
[ -z "$DEFAULT_ROUTE" ] || ip route replace default via "$router" dev "$interface" metric "$DEFAULT_ROUTE"
echo "$ip"
"#;

pub fn boot(start: &Start, settings: &Settings) -> Result<()> {
    let vmid = start.vmid;
    let nics = running_nics(vmid)?;
    let node = Place::find(vmid)?.node.host()?;
    let guest = Host::become_new(&vmid.to_string(), &format!("vm-{vmid}"))?;
    sysctl("ipv4/ip_forward", settings.forwarding.into())?;
    for nic in &nics {
        attach(nic, &guest, &node)?;
        if let Some(network) = nic.network().filter(|_| nic.dhcp) {
            lan::reserve(settings, &network, &nic.mac, None, vmid + (nic.index << 16))?;
        }
    }
    Holder::announce();
    std::thread::sleep(Duration::from_millis(start.boot_delay));

    configure(&nics, &guest)?;
    let (sender, events) = mpsc::channel();
    let mut awaited = Vec::new();
    for nic in nics.iter().filter(|nic| nic.dhcp && !nic.link_down && !start.no_dhcp) {
        run_dhcp_client(nic, true, sender.clone())?;
        awaited.extend(nic.network().map(|_| nic.index));
    }
    let mut leased = BTreeMap::new();
    state::set_truth(vmid, real_address(&nics, &leased))?;
    let deadline = Instant::now() + Duration::from_secs(60);
    let mut is_up = false;
    loop {
        if !is_up && awaited.iter().all(|index| leased.contains_key(index)) {
            is_up = true;
            Holder::announce();
        }
        let patience = if is_up { Duration::MAX } else { deadline - Instant::now() };
        let (index, address) = events.recv_timeout(patience).context("no lease came")?;
        leased.insert(index, address);
        state::set_truth(vmid, real_address(&nics, &leased))?;
    }
}

/// The lease, or else the first address, of the lowest-numbered connected NIC.
fn real_address(nics: &[Nic], leased: &BTreeMap<u32, Ipv4Addr>) -> Option<Ipv4Addr> {
    let nic = nics.iter().find(|nic| !nic.link_down)?;
    let own = nic.addresses.iter().find_map(|address| match address.addr() {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    });
    leased.get(&nic.index).copied().or(own)
}

/// Makes the NIC and its tap. A VM's tap has a carrier whatever the guest does.
fn attach(nic: &Nic, guest: &Host, node: &Host) -> Result<()> {
    let (interface, tap) = (nic.interface(), nic.tap());
    let add = format!("link add {interface} address {} up type veth peer", nic.mac);
    if nic.link_down && !nic.container {
        // The NIC and the tap each lead nowhere.
        guest.ip(&format!("{add} unplugged{}", nic.index))?;
        let end = nic.link("end");
        let commands = format!("link add {end} arp off up type veth peer {tap} netns {}", node.pid);
        Host::find(lan::NAME)?.ip(&commands)?;
    } else {
        guest.ip(&format!("{add} {tap} netns {}", node.pid))?;
    }
    nic.plug(node)
}

fn configure(nics: &[Nic], guest: &Host) -> Result<()> {
    let mut commands = String::new();
    for nic in nics {
        let interface = nic.interface();
        commands += &lan::settle(&[&interface]);
        for address in &nic.addresses {
            if address.addr().is_ipv6() {
                sysctl(&format!("ipv6/conf/{interface}/accept_dad"), 0)?;
                sysctl(&format!("ipv6/conf/{interface}/disable_ipv6"), 0)?;
            }
            writeln!(commands, "addr add {address} dev {interface}")?;
        }
        for gateway in &nic.gateways {
            let metric = nic.index + 1;
            writeln!(
                commands,
                "route add default via {gateway} dev {interface} onlink metric {metric}"
            )?;
        }
    }
    guest.ip(&commands)
}

fn run_dhcp_client(nic: &Nic, default_route: bool, leases: Sender<(u32, Ipv4Addr)>) -> Result<()> {
    let script = format!("/run/udhcpc-{}", nic.index);
    state::write_with_mode(&script, DHCP_SCRIPT, 0o755)?;
    let mut client = Command::new("busybox")
        .args(["udhcpc", "-f", "-t", "1000", "-T", "1", "-A", "1", "-s", &script])
        .args(["-i", &nic.interface()])
        .envs(default_route.then(|| ("DEFAULT_ROUTE", (nic.index + 1).to_string())))
        .stdout(Stdio::piped())
        .spawn()?;
    let lines = BufReader::new(client.stdout.take().context("no pipe")?).lines();
    let index = nic.index;
    std::thread::spawn(move || {
        for address in lines.map_while(Result::ok).flat_map(|line| line.parse()) {
            let _ = leases.send((index, address));
        }
        client.wait()
    });
    Ok(())
}
