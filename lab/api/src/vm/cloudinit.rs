//! Generates the files of a `nocloud` cloud-init drive, as `PVE::QemuServer::Cloudinit` does.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::Ipv4Addr;

use percent_encoding::percent_decode_str;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::VmHandle;
use super::properties::parse;
use crate::error::PveResult;
use crate::files::guest::{ConfigFile, ConfigValues};

impl VmHandle<'_> {
    /// The drive's files, by name. A snippet in `cicustom` replaces the generated file.
    pub(super) fn cloudinit_files(
        self,
        config: &ConfigFile,
    ) -> PveResult<BTreeMap<&'static str, String>> {
        let snippets = parse(config.get("cicustom").unwrap_or_default(), "");
        let custom = |kind: &str| -> PveResult<Option<String>> {
            let Some(volid) = snippets.get(kind) else { return Ok(None) };
            Ok(self.file_of(volid)?.map(std::fs::read_to_string).transpose()?)
        };
        let user = custom("user")?.unwrap_or_else(|| user_data(config, self.vmid));
        // Proxmox falls back on the node's DNS server. The stand-in uses the node's gateway for
        // that.
        let interfaces = &self.cluster.node(self.node)?.interfaces;
        let dns = interfaces.iter().find_map(|it| it.gateway.as_deref());
        let network = custom("network")?.unwrap_or_else(|| network_data(config, dns));
        let meta = custom("meta")?.unwrap_or_else(|| {
            let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{user}{network}").as_bytes());
            let id = hash.as_ref().iter().fold("instance-id: ".to_owned(), |mut id, byte| {
                let _ = write!(id, "{byte:02x}");
                id
            });
            id + "\n"
        });
        Ok(BTreeMap::from([
            ("user-data", user),
            ("network-config", network),
            ("meta-data", meta),
            ("vendor-data", custom("vendor")?.unwrap_or_default()),
        ]))
    }
}

fn user_data(config: &ConfigFile, vmid: u32) -> String {
    let name = config.get("name").map_or(format!("VM{vmid}"), String::from);
    let (host, fqdn) = match (name.split_once('.'), config.get("searchdomain")) {
        (Some((host, _)), _) => (host, name.clone()),
        (None, Some(domain)) => (name.as_str(), format!("{name}.{domain}")),
        (None, None) => (name.as_str(), name.clone()),
    };
    let is_root = config.get("ciuser") == Some("root");
    let mut lines =
        vec![format!("#cloud-config\nhostname: {host}\nmanage_etc_hosts: true\nfqdn: {fqdn}")];
    lines.extend(config.get("ciuser").map(|user| format!("user: {user}")));
    lines.extend(is_root.then(|| "disable_root: False".into()));
    lines.extend(config.get("cipassword").map(|hash| format!("password: {hash}")));
    if let Some(keys) = config.get("sshkeys") {
        let keys = percent_decode_str(keys).decode_utf8_lossy();
        lines.push("ssh_authorized_keys:".into());
        lines.extend(keys.lines().filter(|it| !it.trim().is_empty()).map(|it| format!("  - {it}")));
    }
    lines.push("chpasswd:\n  expire: False".into());
    lines.extend((!is_root).then(|| "users:\n  - default".into()));
    lines.extend((config.get("ciupgrade") != Some("0")).then(|| "package_upgrade: true".into()));
    lines.join("\n") + "\n"
}

fn network_data(config: &ConfigFile, dns: Option<&str>) -> String {
    let mut lines = vec!["version: 1\nconfig:".to_owned()];
    for (index, nic) in config.numbered("net") {
        let Some(addresses) = config.get(&format!("ipconfig{index}")) else { continue };
        let nic = parse(nic, "model");
        let mac = nic.values().find(|it| it.split(':').count() == 6).cloned().unwrap_or_default();
        lines.push(format!(
            "    - type: physical\n      name: eth{index}\n      mac_address: '{}'\n      subnets:",
            mac.to_lowercase()
        ));
        lines.extend(subnets(&parse(addresses, "")).iter().map(|line| format!("      {line}")));
    }
    lines.push("    - type: nameserver".into());
    let (servers, domains) = (config.get("nameserver").or(dns), config.get("searchdomain"));
    for (heading, values) in [("address", servers), ("search", domains)] {
        lines.extend(values.map(|_| format!("      {heading}:")));
        let values = values.unwrap_or_default().split_whitespace();
        lines.extend(values.map(|value| format!("      - '{value}'")));
    }
    lines.join("\n") + "\n"
}

fn subnets(addresses: &ConfigValues) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, gateway, version) in [("ip", "gw", 4), ("ip6", "gw6", 6)] {
        let Some(address) = addresses.get(key) else { continue };
        let gateway = addresses.get(gateway).map(|it| format!("  gateway: '{it}'"));
        match (address.split_once('/'), version) {
            // Proxmox cannot parse a value with both `dhcp` and a gateway, and writes nothing.
            (None, _) if gateway.is_some() => return Vec::new(),
            (None, _) if address == "auto" => lines.push("- type: ipv6_slaac".into()),
            (None, _) => lines.push(format!("- type: dhcp{version}")),
            (Some((address, prefix)), 4) => {
                let host_bits = u32::MAX.checked_shr(prefix.parse().unwrap_or(32)).unwrap_or(0);
                lines.push("- type: static".into());
                lines.push(format!("  address: '{address}'"));
                lines.push(format!("  netmask: '{}'", Ipv4Addr::from_bits(!host_bits)));
            }
            _ => lines.extend(["- type: static6".into(), format!("  address: '{address}'")]),
        }
        lines.extend(gateway);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(lines: &str) -> ConfigFile {
        let pairs = lines.split('|').filter_map(|line| line.split_once(": "));
        pairs.map(|(key, value)| (key.into(), value.into())).collect::<ConfigValues>().into()
    }

    #[test]
    fn user_data_has_the_login_and_upgrades_packages_by_default() {
        assert_eq!(
            user_data(&config("name: web.example|ciuser: dev|sshkeys: key%201%0A%0Akey2%0A"), 100),
            "#cloud-config\nhostname: web\nmanage_etc_hosts: true\nfqdn: web.example\nuser: dev\n\
             ssh_authorized_keys:\n  - key 1\n  - key2\nchpasswd:\n  expire: False\n\
             users:\n  - default\npackage_upgrade: true\n"
        );
    }

    #[test]
    fn a_nic_gets_addresses_only_from_a_valid_ipconfig() {
        let nics = "net0: virtio=BC:24:11:00:00:0A|ipconfig0: ip=192.0.2.5/23,gw=192.0.2.1,ip6=dhcp|\
                    net1: virtio=BC:24:11:00:00:0B|ipconfig1: ip=dhcp,gw=192.0.2.1|\
                    net2: virtio=BC:24:11:00:00:0C";
        let lines: Vec<String> = network_data(&config(nics), Some("192.0.2.53"))
            .lines()
            .map(|it| it.trim().into())
            .collect();
        assert_eq!(
            lines.join("|"),
            "version: 1|config:|- type: physical|name: eth0|mac_address: 'bc:24:11:00:00:0a'|subnets:|\
             - type: static|address: '192.0.2.5'|netmask: '255.255.254.0'|gateway: '192.0.2.1'|- type: dhcp6|\
             - type: physical|name: eth1|mac_address: 'bc:24:11:00:00:0b'|subnets:|\
             - type: nameserver|address:|- '192.0.2.53'"
        );
    }
}
