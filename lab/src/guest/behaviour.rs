//! Makes a guest's kernel behave as its scenario says.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;
use pvelink_scenario::{GuestOs, NETWORKS, PowerState, ScenarioGuest};

use super::LabNic;
use super::nic::DhcpOptions;
use crate::frames::{self, ArpFrame};
use crate::host::{LabHost, run_with_stdin, sysctl};
use crate::{lan, scenario};

/// The scenario's description of a guest. `None` if the scenario does not have that guest.
pub fn of(vmid: u32) -> Result<Option<ScenarioGuest>> {
    Ok(scenario::load()?.guests.into_iter().find(|guest| guest.vmid == vmid))
}

/// Replaces the NIC settings from the guest's config with the real ones from the scenario.
pub fn override_nics(nics: &mut [LabNic], guest: &ScenarioGuest) {
    let mut wants_gateway = !guest.no_default_route;
    let addresses = guest.nics.iter().flat_map(|nic| &nic.addresses);
    let routes_ipv6 = wants_gateway && addresses.into_iter().any(|it| it.addr().is_ipv6());
    for (nic, real) in nics.iter_mut().zip(&guest.nics) {
        if let Some(mac) = &real.actual_mac {
            nic.mac = mac.to_lowercase();
        }
        nic.disconnected |= guest.state == PowerState::Paused;
        nic.addresses.clone_from(&real.addresses);
        nic.dhcp = real.lease.map(|address| DhcpOptions {
            address: Some(address),
            ignored_for: Duration::from_millis(real.lease_after_ms),
            ignores_router: guest.no_default_route,
        });
        let subnet = real.addresses.iter().find_map(|address| match address {
            IpNet::V4(subnet) if subnet.prefix_len() < 32 && wants_gateway => Some(subnet),
            _ => None,
        });
        wants_gateway &= subnet.is_none();
        let router = subnet.and_then(|it| it.hosts().next().filter(|first| *first != it.addr()));
        let router6: Option<Ipv6Addr> = (routes_ipv6 && nic.index == 0).then_some(scenario::ROUTER);
        nic.gateways = router.map(Into::into).into_iter().chain(router6.map(Into::into)).collect();
    }
}

/// Applies everything in the scenario except the NICs' addresses: sysctls, inner interfaces, routes
/// and the firewall.
pub fn apply(guest: &ScenarioGuest, nics: &[LabNic], host: &LabHost) -> Result<()> {
    let proxies = !guest.proxy_arp.is_empty();
    sysctl("ipv4/ip_forward", (guest.forwarding || proxies).into())?;
    sysctl("ipv4/conf/all/proxy_arp", proxies.into())?;
    sysctl("ipv4/conf/all/rp_filter", guest.rp_filter)?;
    let answers_per_nic = u8::from(guest.stack != GuestOs::Linux);
    sysctl("ipv4/conf/all/arp_ignore", guest.arp_ignore.max(answers_per_nic))?;

    let mut commands = String::new();
    for (interface, addresses) in &guest.inner {
        commands.extend((interface != "lo").then(|| lan::add_bridge(interface, None)));
        for address in addresses {
            writeln!(commands, "addr add {address} dev {interface}")?;
        }
    }
    commands.extend(proxies.then(|| lan::add_bridge("behind", None)));
    for range in &guest.proxy_arp {
        writeln!(commands, "route add {} dev behind", range.trunc())?;
    }
    host.ip(&commands)?;
    run_with_stdin(Command::new("nft").args(["-f", "-"]), &firewall(guest, nics)?)
}

/// The guest's nftables rules. They count frames that would harm Windows, and tests read that
/// counter with `nft list counter netdev lab harm`.
fn firewall(guest: &ScenarioGuest, nics: &[LabNic]) -> Result<String> {
    let mut rules = String::from("table netdev lab {\ncounter harm {}\n");
    for nic in nics {
        let on_arrival = match guest.stack {
            GuestOs::Linux => continue,
            GuestOs::Bsd => format!("arp saddr ether {} drop\nip hdrlength > 5 drop", nic.mac),
            GuestOs::Windows => "arp saddr ip 0.0.0.0 counter name harm\n\
                ip hdrlength > 5 counter name harm"
                .into(),
        };
        let interface = nic.interface();
        let hook = format!("type filter hook ingress device {interface} priority 0");
        writeln!(rules, "chain {interface} {{\n{hook}\n{on_arrival}\n}}")?;
    }
    rules += "}\n";
    if guest.drop_input || guest.stack == GuestOs::Windows {
        rules += "table inet lab {\nchain input {\n\
            type filter hook input priority 0; policy drop\n\
            udp dport { 68, 546 } accept\n\
            icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-advert } accept\n\
            }\n}\n";
    }
    Ok(rules)
}

/// Starts the traffic that the guest keeps sending on its first NIC.
pub fn start_background_traffic(
    guest: &ScenarioGuest,
    nics: &[LabNic],
    own: Option<Ipv4Addr>,
) -> Result<()> {
    let Some(nic) = nics.first() else { return Ok(()) };
    let on_link = |it: &pvelink_scenario::LabNetwork| it.bridge == nic.bridge && it.tag == nic.tag;
    let network = NETWORKS.iter().position(on_link).context("the NIC is on no network")?;
    let host = |number| Ipv4Addr::from_bits(NETWORKS[network].base.to_bits() + number);
    if let Some(source) = guest.relays_for {
        let frame = frames::datagram(&nic.mac, source, &lan::mac(network, 1), host(1))?;
        frames::keep_sending(nic.interface(), frame, Duration::from_millis(10));
    }
    if guest.floods {
        let (from, to) = (nic.mac.clone(), lan::mac(network, 2));
        let sender = own.unwrap_or(Ipv4Addr::UNSPECIFIED);
        let reply = ArpFrame { reply: true, from, sender, to, target: host(2) };
        frames::keep_sending(nic.interface(), reply.frame()?, Duration::ZERO);
    }
    Ok(())
}
