//! Installs the rules that Proxmox's two firewalls generate for a guest with the input policy DROP,
//! `macfilter` and an `ipfilter` set. Only the IPv4 and ARP rules are included.

use std::net::IpAddr;

use anyhow::Result;

use super::plug::GuestNic;
use crate::case::Firewall;
use crate::host::NODE;

/// The Ethernet type of ARP. ebtables reads such names from `/etc/ethertypes`, which the VM lacks.
const ARP: &str = "0x0806";

/// Installs the rules for one NIC, which may send only from `addresses`.
pub fn protect(firewall: Firewall, nic: &GuestNic, addresses: &[IpAddr]) -> Result<()> {
    let addresses: Vec<String> = addresses.iter().map(IpAddr::to_string).collect();
    match firewall {
        Firewall::Iptables => with_iptables(nic, &addresses),
        Firewall::Nftables => with_nftables(nic, &addresses.join(", ")),
    }
}

fn with_iptables(GuestNic { tap, mac, .. }: &GuestNic, addresses: &[String]) -> Result<()> {
    NODE.sysctl("bridge/bridge-nf-call-iptables", 1)?;
    NODE.run(&format!("ipset create {tap}-ipfilter hash:net"))?;
    NODE.run(&format!("ebtables-nft -N {tap}-ARP -P DROP"))?;
    for ip in addresses {
        NODE.run(&format!("ipset add {tap}-ipfilter {ip}"))?;
        NODE.run(&format!("ebtables-nft -A {tap}-ARP -p {ARP} --arp-ip-src {ip} -j RETURN"))?;
    }
    NODE.run(&format!("ebtables-nft -A FORWARD -i {tap} -o fwln+ -s ! {mac} -j DROP"))?;
    NODE.run(&format!("ebtables-nft -A FORWARD -i {tap} -o fwln+ -p {ARP} -j {tap}-ARP"))?;
    let rules = format!(
        "*filter\n\
         :{tap}-IN -\n\
         :{tap}-OUT -\n\
         -I FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT\n\
         -I FORWARD -m conntrack --ctstate INVALID -j DROP\n\
         -A FORWARD -m physdev --physdev-out {tap} --physdev-is-bridged -j {tap}-IN\n\
         -A FORWARD -m physdev --physdev-in {tap} --physdev-is-bridged -j {tap}-OUT\n\
         -A {tap}-IN -p udp --sport 67 --dport 68 -j ACCEPT\n\
         -A {tap}-IN -j DROP\n\
         -A {tap}-OUT -p udp --sport 68 --dport 67 -j RETURN\n\
         -A {tap}-OUT -m mac ! --mac-source {mac} -j DROP\n\
         -A {tap}-OUT -m set ! --match-set {tap}-ipfilter src -j DROP\n\
         COMMIT\n"
    );
    NODE.run_with_stdin("iptables-legacy-restore --noflush", &rules).map(drop)
}

fn with_nftables(GuestNic { tap, mac, .. }: &GuestNic, addresses: &str) -> Result<()> {
    let rules = format!(
        "table bridge {tap} {{
            chain replies {{
                icmp type {{ destination-unreachable, source-quench, time-exceeded }} accept
                ether type != arp ct state established,related accept
                ether type != arp ct state invalid drop
            }}
            chain guest-out {{
                jump replies
                ether saddr != {mac} drop
                arp saddr ether != {mac} drop
                udp sport 68 udp dport 67 accept
                arp saddr ip != {{ {addresses} }} drop
                ip saddr != {{ {addresses} }} drop
            }}
            chain guest-in {{
                jump replies
                ether type arp accept
                udp sport 67 udp dport 68 accept
                drop
            }}
            chain vm-out {{ type filter hook prerouting priority 0; iifname {tap} jump guest-out; }}
            chain vm-in {{ type filter hook postrouting priority 0; oifname {tap} jump guest-in; }}
        }}\n"
    );
    NODE.run_with_stdin("nft -f -", &rules).map(drop)
}
