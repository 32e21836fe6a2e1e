//! Plugs a guest's tap into its bridge, as `tap_plug` in pve-common's `Network.pm` does.

use anyhow::{Context, Result, bail, ensure};

use super::{ALL_VLANS, add_bridge, add_bridge_for_tag, disable_ipv6, ovs};
use crate::case::{CaseGuest, CaseGuestKind, CaseNode, Firewall};
use crate::host::{NODE, node_has_link};

/// One `netN` of a guest.
pub struct GuestNic {
    pub tap: String,
    pub mac: String,
    pub firewall: bool,
    vmid: u32,
    index: usize,
    bridge: String,
    tag: Option<u16>,
    /// Tags and ranges of tags.
    trunks: Vec<String>,
    /// The rate limit, in MiB per second.
    rate: Option<u64>,
}

impl GuestNic {
    pub fn all(guest: &CaseGuest) -> Result<Vec<Self>> {
        (0..guest.net.len()).map(|index| Self::parse(guest, index)).collect()
    }

    fn parse(guest: &CaseGuest, index: usize) -> Result<Self> {
        let kind = if guest.kind == CaseGuestKind::Container { "veth" } else { "tap" };
        let mut nic = Self {
            tap: format!("{kind}{}i{index}", guest.vmid),
            mac: guest.mac(index),
            firewall: false,
            vmid: guest.vmid,
            index,
            bridge: String::new(),
            tag: None,
            trunks: Vec::new(),
            rate: None,
        };
        for option in guest.net[index].split(',') {
            match option.split_once('=').context("a NIC's option is KEY=VALUE")? {
                ("bridge", name) => name.clone_into(&mut nic.bridge),
                ("tag", tag) => nic.tag = Some(tag.parse()?),
                ("trunks", list) => nic.trunks = list.split(';').map(str::to_owned).collect(),
                ("firewall", value) => nic.firewall = value == "1",
                ("rate", rate) => nic.rate = Some(rate.parse()?),
                _ => bail!("the lab does not know the NIC option {option}"),
            }
        }
        Ok(nic)
    }

    pub fn plug(&self, node: &CaseNode) -> Result<()> {
        ensure!(node_has_link(&self.bridge), "bridge '{}' does not exist", self.bridge);
        disable_ipv6(&self.tap)?;
        NODE.ip(&format!("link set {} up promisc on", self.tap))?;
        if node_has_link(&format!("{}/bridge", self.bridge)) {
            self.plug_into_linux_bridge(node)?;
        } else {
            self.plug_into_ovs()?;
        }
        self.rate.map_or(Ok(()), |rate| self.limit_rate(rate))
    }

    fn plug_into_linux_bridge(&self, node: &CaseNode) -> Result<()> {
        let Self { vmid, index, tap, mac, .. } = self;
        let mut port = tap.clone();
        if self.firewall && node.firewall != Some(Firewall::Nftables) {
            let link = format!("fwln{vmid}i{index}");
            port = format!("fwpr{vmid}p{index}");
            NODE.ip(&format!("link add {link} type veth peer {port}"))?;
            disable_ipv6(&port)?;
            self.add_firewall_bridge(&link)?;
        }

        let filtering = format!("/sys/class/net/{}/bridge/vlan_filtering", self.bridge);
        if std::fs::read_to_string(filtering)?.trim() == "1" {
            NODE.ip(&format!("link set {port} master {} up", self.bridge))?;
            self.set_vlans(&port)?;
        } else {
            ensure!(self.trunks.is_empty(), "Proxmox refuses trunks= on a plain bridge");
            let bridge = match self.tag {
                Some(tag) if self.bridge == "vmbr0" => add_bridge_for_tag(node, tag)?,
                Some(_) => bail!("the lab has no tags on {}", self.bridge),
                None => self.bridge.clone(),
            };
            NODE.ip(&format!("link set {port} master {bridge} up"))?;
        }

        let ports = if port == *tap { vec![tap] } else { vec![tap, &port] };
        for port in ports {
            if node.disable_mac_learning {
                NODE.run(&format!("bridge link set dev {port} flood off learning off"))?;
                NODE.run(&format!("bridge fdb append {mac} dev {port} master static"))?;
            }
            if node.vnet.is_some_and(|vnet| vnet.isolate_ports) {
                NODE.run(&format!("bridge link set dev {port} isolated on"))?;
            }
        }
        Ok(())
    }

    /// A NIC with neither `tag` nor `trunks` carries every VLAN.
    fn set_vlans(&self, port: &str) -> Result<()> {
        let mut tagged: Vec<&str> = self.trunks.iter().map(String::as_str).collect();
        if tagged.is_empty() && self.tag.is_none() {
            tagged.push(ALL_VLANS);
        }
        let mut commands = vec![format!("vlan del dev {port} vid 1")];
        commands.extend(tagged.iter().map(|range| format!("vlan add dev {port} vid {range}")));
        commands.push(format!("vlan add dev {port} vid {} pvid untagged", self.tag.unwrap_or(1)));
        NODE.run_with_stdin("bridge -batch -", &commands.join("\n")).map(drop)
    }

    fn plug_into_ovs(&self) -> Result<()> {
        let mut options = Vec::from_iter(self.tag.map(|tag| format!("tag={tag}")));
        if !self.trunks.is_empty() {
            options.push(format!("trunks={}", self.trunks.join(",")));
            options.extend(self.tag.map(|_| "vlan_mode=native-untagged".to_owned()));
        }
        let options = options.join(" ");
        if !self.firewall {
            return ovs::add_port(&self.bridge, &self.tap, &options);
        }
        let link = format!("fwln{}o{}", self.vmid, self.index);
        ovs::add_internal_port(&self.bridge, &link, &options)?;
        self.add_firewall_bridge(&link)
    }

    /// Makes the bridge between the tap and `link`, on which the firewall's rules act.
    fn add_firewall_bridge(&self, link: &str) -> Result<()> {
        let name = format!("fwbr{}i{}", self.vmid, self.index);
        disable_ipv6(link)?;
        add_bridge(&name, &[link, &self.tap])?;
        disable_ipv6(&name)
    }

    fn limit_rate(&self, rate: u64) -> Result<()> {
        let (tap, limit) = (&self.tap, format!("rate {}bps burst {}b", rate << 20, 1 << 20));
        let commands = format!(
            "qdisc add dev {tap} root handle 1: htb default 1\n\
             class add dev {tap} parent 1: classid 1:1 htb {limit}\n\
             qdisc add dev {tap} handle ffff: ingress\n\
             filter add dev {tap} parent ffff: prio 50 basic police {limit} mtu 64kb drop"
        );
        NODE.run_with_stdin("tc -batch -", &commands).map(drop)
    }
}
