//! Checks, without pvelink, that a case's network is wired as its expectations assume.
//!
//! Otherwise a case that expects no conflict would also pass with its cable pulled.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};

use crate::case::{CaseGuest, NetworkCase};
use crate::guest;
use crate::subnet::{self, ROUTER};

/// The first host number that a guest borrows to look for another holder of its own address.
const FIRST_SPARE: u8 = 240;

/// Checks the wiring with `ping`. This changes the guests' addresses and routes, so call it after
/// pvelink's last run.
pub fn check(case: &NetworkCase) -> Result<()> {
    for (spare, guest) in (FIRST_SPARE..).zip(&case.guests) {
        let Some(expect) = guest.expect.as_ref().filter(|_| !guest.skip_wiring_check) else {
            continue;
        };
        // The guest must then send an ARP request, which updates the router's entry if that pointed
        // to another holder of the address.
        guest::host(guest).ip("neighbour flush all")?;
        for &ip in expect.address.iter().chain(&expect.also) {
            let (router, device) = (subnet::host_in_subnet(ip, ROUTER), interface(guest, ip)?);
            ensure!(
                guest::host(guest).reaches(&format!("-I {device} {router}")),
                "guest {} does not reach {router} from {device}",
                guest.vmid
            );
        }
        if let Some(ip) = expect.conflict {
            ensure!(
                is_used_by_another_host(guest, ip, spare)?,
                "nothing else that guest {} can reach holds {ip}",
                guest.vmid
            );
        }
    }
    Ok(())
}

/// Whether another host answers for `ip`. The guest briefly moves to a spare address, and pings
/// `ip` from there.
fn is_used_by_another_host(guest: &CaseGuest, ip: IpAddr, spare: u8) -> Result<bool> {
    let (host, device) = (guest::host(guest), interface(guest, ip)?);
    let replace = |old, new| {
        let (old, add) = (subnet::with_prefix(old), subnet::add_address(new, device));
        host.ip(&format!("address del {old} dev {device}\n{add}"))
    };
    let spare = subnet::host_in_subnet(ip, spare);
    replace(ip, spare)?;
    let answered = host.reaches(&format!("-I {device} {ip}"));
    replace(spare, ip)?;
    Ok(answered)
}

fn interface(guest: &CaseGuest, ip: IpAddr) -> Result<&str> {
    let address = guest.addresses.iter().find(|address| address.ip == ip);
    Ok(&address.with_context(|| format!("guest {} does not have {ip}", guest.vmid))?.on)
}
