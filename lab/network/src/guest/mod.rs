//! Creates the node's side of a guest: its config and its taps.

mod container;
pub mod system;

use std::fmt::Write;
use std::net::Ipv4Addr;

use anyhow::Result;

use crate::case::{CaseGuest, CaseGuestKind, CaseNode};
use crate::host::{NODE, NetNamespace, wait_for};
use crate::node::firewall;
use crate::node::plug::GuestNic;

/// The network namespace of a running guest.
pub fn host(guest: &CaseGuest) -> NetNamespace {
    NetNamespace::named(&namespace(guest))
}

fn namespace(guest: &CaseGuest) -> String {
    format!("guest{}", guest.vmid)
}

pub fn write_config(guest: &CaseGuest) -> Result<()> {
    let (vmid, is_container) = (guest.vmid, guest.kind == CaseGuestKind::Container);
    let (folder, mut config) = if is_container {
        ("lxc", format!("hostname: ct-{vmid}\nostype: debian\nunprivileged: 1\n"))
    } else {
        let uuid = format!("00000000-0000-4000-8000-{vmid:012}");
        ("qemu-server", format!("name: vm-{vmid}\nostype: l26\nsmbios1: uuid={uuid}\n"))
    };
    for (index, options) in guest.net.iter().enumerate() {
        let mac = guest.mac(index);
        if is_container {
            writeln!(
                config,
                "net{index}: name=eth{index},{options},hwaddr={mac},ip=dhcp,type=veth"
            )?;
        } else {
            writeln!(config, "net{index}: virtio={mac},{options}")?;
        }
    }
    for line in &guest.config {
        writeln!(config, "{line}")?;
    }
    Ok(std::fs::write(format!("/etc/pve/{folder}/{vmid}.conf"), config)?)
}

/// Makes the guest and its taps, plugs them in, and boots it.
pub fn start(guest: &CaseGuest, node: &CaseNode) -> Result<()> {
    let (namespace, nics) = (namespace(guest), GuestNic::all(guest)?);
    if guest.kind == CaseGuestKind::Container {
        container::start(&namespace, &nics)?;
    } else {
        // Without IPv6 a guest sends no unsolicited traffic, which could make a case pass by luck.
        NetNamespace::create(
            &namespace,
            guest.addresses.iter().any(|address| address.ip.is_ipv6()),
        )?;
    }
    for (index, nic) in nics.iter().enumerate() {
        let GuestNic { tap, mac, .. } = nic;
        match guest.kind {
            CaseGuestKind::Container => {}
            CaseGuestKind::Vm => NODE.ip(&format!(
                "link add {tap} type veth peer eth{index} address {mac} netns {namespace}"
            ))?,
            CaseGuestKind::VmOnRealTap => add_real_tap(nic, &namespace, index)?,
        }
        nic.plug(node)?;
        if let Some(kind) = node.firewall.filter(|_| nic.firewall) {
            let own = guest.addresses.iter().filter(|address| address.nic() == Some(index));
            firewall::protect(kind, nic, &own.map(|address| address.ip).collect::<Vec<_>>())?;
        }
    }
    system::boot(guest)?;
    guest.nested.map_or(Ok(()), |ip| start_nested(guest, ip))
}

fn start_nested(guest: &CaseGuest, ip: Ipv4Addr) -> Result<()> {
    let name = format!("nested{}", guest.vmid);
    let nested = NetNamespace::create(&name, false)?;
    host(guest)
        .ip(&format!("link add link eth0 name inner netns {name} type macvlan mode bridge"))?;
    nested.ip(&format!("link set inner up\naddress add {ip}/24 dev inner"))
}

/// Creates a real tap. socat takes QEMU's place, and copies frames between that tap and the guest's
/// NIC, which is also a tap.
fn add_real_tap(GuestNic { tap, mac, .. }: &GuestNic, namespace: &str, index: usize) -> Result<()> {
    let (inner, log) = (format!("in-{tap}"), format!("/run/{tap}.log"));
    let end = |name| format!("TUN,tun-type=tap,tun-name={name},iff-no-pi,iff-up");
    NODE.start(&format!("socat -s -d -d -lf {log} {} {}", end(tap), end(&inner)))?;
    // socat fails if the NIC moves away before it has been set up.
    let is_ready = || std::fs::read_to_string(&log).is_ok_and(|it| it.contains("transfer loop"));
    wait_for("socat's taps", is_ready)?;
    NODE.ip(&format!("link set {inner} netns {namespace} name eth{index} address {mac} up"))
}
