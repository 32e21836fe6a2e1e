//! Configures a guest's NICs from the inside, as its operating system would.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::case::{AddressOrigin, CaseAddress, CaseGuest};
use crate::host::{NetNamespace, wait_for};
use crate::subnet::{self, ROUTER};

/// The path and the text of the script that the DHCP client runs at each event.
pub const DHCP_SCRIPT: (&str, &str) = (
    "/usr/bin/dhcp-event",
    "#!/bin/busybox sh\n[ \"$1\" != bound ] || ip address add \"$ip/$mask\" dev \"$interface\"\n",
);

/// DHCP option 60, as the ROM of a BIOS sends it.
const BOOT_ROM_CLASS: &str = "PXEClient:Arch:00000:UNDI:002001";

/// Sets up everything but the late leases.
pub fn boot(guest: &CaseGuest) -> Result<()> {
    let host = super::host(guest);
    host.sysctl("ipv4/ip_forward", guest.forwarding.into())?;
    host.sysctl("ipv4/conf/all/arp_ignore", guest.arp_ignore)?;
    host.sysctl("ipv4/conf/all/rp_filter", guest.rp_filter)?;
    let mut commands = "link set lo up\n".to_owned();
    for index in 0..guest.net.len() {
        writeln!(commands, "link set eth{index} up")?;
    }
    let tagged = guest.addresses.iter().filter_map(|address| address.on.split_once('.'));
    for (nic, tag) in tagged.collect::<BTreeSet<_>>() {
        writeln!(commands, "link add {nic}.{tag} link {nic} up type vlan id {tag}")?;
    }
    host.ip(&commands)?;

    if let Some(ip) = guest.boot_rom_lease {
        lease(&host, "eth0", &format!("-V {BOOT_ROM_CLASS}"))?;
        std::thread::sleep(Duration::from_secs(3));
        // This fails unless the DHCP server recognized the boot ROM and gave it this address.
        host.ip(&format!("address del {ip}/24 dev eth0"))?;
    }
    configure(guest, |origin| origin != AddressOrigin::LateDhcp)?;
    if guest.asks_for_lease_in_vain {
        host.start(&format!("udhcpc -f -t 0 -T 2 -i eth0 -s {}", DHCP_SCRIPT.0))?;
    }
    if let Some(port) = guest.listens {
        let listener = host.enter(|| Ok(TcpListener::bind(("::", port))?))?;
        std::thread::spawn(move || listener.incoming().for_each(drop));
    }
    Ok(())
}

pub fn get_late_leases(guest: &CaseGuest) -> Result<()> {
    configure(guest, |origin| origin == AddressOrigin::LateDhcp)
}

/// Configures the addresses whose origin `is_due` accepts. If the guest's first address is among
/// them, this also adds the default route.
fn configure(guest: &CaseGuest, is_due: impl Fn(AddressOrigin) -> bool) -> Result<()> {
    let host = super::host(guest);
    for CaseAddress { ip, on, from } in guest.addresses.iter().filter(|it| is_due(it.from)) {
        match from {
            AddressOrigin::Static => host.ip(&subnet::add_address(*ip, on))?,
            AddressOrigin::Dhcp | AddressOrigin::LateDhcp => lease(&host, on, "")?,
            AddressOrigin::Slaac => wait_for(&format!("SLAAC to give {ip}"), || {
                let show = format!("ip address show dev {on} to {ip} -tentative");
                host.run(&show).is_ok_and(|shown| !shown.is_empty())
            })?,
        }
    }
    let Some(first) = guest.addresses.first() else { return Ok(()) };
    if is_due(first.from) && first.from != AddressOrigin::Slaac && !guest.no_default_route {
        let gateway = guest.gateway.unwrap_or(subnet::host_in_subnet(first.ip, ROUTER));
        host.ip(&format!("route add default via {gateway}"))?;
    }
    Ok(())
}

fn lease(host: &NetNamespace, interface: &str, options: &str) -> Result<()> {
    let script = DHCP_SCRIPT.0;
    let client = format!("udhcpc -f -q -n -t 10 -T 1 -i {interface} -s {script} {options}");
    host.run(&client).map(drop).context("a guest got no lease")
}
