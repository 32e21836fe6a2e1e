//! The process that runs a guest: it keeps the guest's namespaces open, and does what an init
//! system would.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{LabNic, NetworkSetup, StartOptions, behaviour, dhcp, running_nics};
use crate::host::{HostProcess, LabHost, sysctl};
use crate::lan;
use crate::pve::GuestConfigFile;
use crate::state::{self, LabSettings};

pub fn boot(start: &StartOptions, settings: &LabSettings) -> Result<()> {
    let vmid = start.vmid;
    let (nics, behaviour) = (running_nics(vmid)?, behaviour::of(vmid)?);
    let node = GuestConfigFile::find(vmid)?.node.host()?;
    let guest = LabHost::enter_new_namespaces(&vmid.to_string(), &format!("vm-{vmid}"))?;
    sysctl("ipv4/ip_forward", settings.forwarding.into())?;
    for nic in &nics {
        attach(nic, start.stack, &guest, &node)?;
        if let Some(dhcp) = nic.dhcp.as_ref().filter(|dhcp| dhcp.ignored_for.is_zero()) {
            dhcp::reserve(nic, dhcp)?;
        }
    }
    HostProcess::report_stage();
    std::thread::sleep(Duration::from_millis(start.boot_delay));

    let nics = if start.stack == NetworkSetup::Whole { nics } else { Vec::new() };
    if let Some(behaviour) = &behaviour {
        behaviour::apply(behaviour, &nics, &guest)?;
    }
    configure(&nics, &guest)?;
    let (sender, events) = mpsc::channel();
    let mut awaited = Vec::new();
    for nic in nics.iter().filter(|nic| !nic.disconnected).cloned() {
        let (Some(dhcp), sender) = (nic.dhcp.clone(), sender.clone()) else { continue };
        awaited.extend(nic.network().filter(|_| dhcp.ignored_for.is_zero()).map(|_| nic.index));
        std::thread::spawn(move || dhcp::run(&nic, &dhcp, &sender).expect("the DHCP client runs"));
    }
    let mut leased = BTreeMap::new();
    while !awaited.iter().all(|index| leased.contains_key(index)) {
        leased.extend([events.recv_timeout(Duration::from_secs(60)).context("no lease came")?]);
    }
    state::set_real_address(vmid, real_address(&nics, &leased))?;
    if let Some(behaviour) = &behaviour {
        behaviour::start_background_traffic(behaviour, &nics, real_address(&nics, &leased))?;
    }
    HostProcess::report_stage();
    loop {
        leased.extend([events.recv()?]);
        state::set_real_address(vmid, real_address(&nics, &leased))?;
    }
}

/// The lease, or else the first address, of the lowest-numbered connected NIC.
fn real_address(nics: &[LabNic], leased: &BTreeMap<u32, Ipv4Addr>) -> Option<Ipv4Addr> {
    let nic = nics.iter().find(|nic| !nic.disconnected)?;
    let own = nic.addresses.iter().find_map(|address| match address.addr() {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    });
    leased.get(&nic.index).copied().or(own)
}

/// Makes the NIC and its tap. A VM's tap has a carrier whatever the guest does.
fn attach(nic: &LabNic, stack: NetworkSetup, guest: &LabHost, node: &LabHost) -> Result<()> {
    let (interface, tap) = (nic.interface(), nic.tap());
    let add = format!("link add {interface} address {} up type veth peer", nic.mac);
    if stack == NetworkSetup::None {
        node.ip(&format!("tuntap add {tap} mode tap"))?;
    } else if nic.disconnected {
        // The NIC and the tap each get a separate veth peer, so nothing passes between them.
        guest.ip(&format!("{add} unplugged{}", nic.index))?;
        let end = nic.link("end");
        let commands = format!("link add {end} arp off up type veth peer {tap} netns {}", node.pid);
        LabHost::find(lan::NAME)?.ip(&commands)?;
    } else {
        guest.ip(&format!("{add} {tap} netns {}", node.pid))?;
    }
    nic.plug(node)?;
    if stack == NetworkSetup::None {
        Ok(())
    } else {
        guest.ip(&lan::sync_link_state(&[&interface]))
    }
}

fn configure(nics: &[LabNic], guest: &LabHost) -> Result<()> {
    let mut commands = String::new();
    for nic in nics {
        let interface = nic.interface();
        let addresses = nic.addresses.iter().map(ipnet::IpNet::addr);
        if addresses.chain(nic.gateways.iter().copied()).any(|address| address.is_ipv6()) {
            sysctl(&format!("ipv6/conf/{interface}/accept_dad"), 0)?;
            sysctl(&format!("ipv6/conf/{interface}/disable_ipv6"), 0)?;
        }
        for address in &nic.addresses {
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
    if commands.is_empty() { Ok(()) } else { guest.ip(&commands) }
}
