//! A guest's configuration, as far as finding and reaching the guest needs it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::advice::Advice;
use crate::property::{Properties, is_on};
use crate::text::{excerpt, without_bom};
use crate::{GuestKind, Invalid, Mac, NicId, Segment};

/// What a guest is running with now: no snapshot, and nothing pending.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a setting of the guest")]
pub struct GuestConfig {
    pub name: Option<String>,
    pub tags: Vec<String>,
    pub template: bool,
    pub windows: bool,
    /// Whether Proxmox has been told that the guest runs an agent.
    pub agent: bool,
    /// Whether it has `lock: migrate`.
    pub is_migrating: bool,
    /// In order of number.
    pub nics: Vec<NicConfig>,
    pub details: GuestDetails,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NicConfig {
    pub id: NicId,
    pub mac: Mac,
    /// Absent for QEMU's user-mode NAT, which has no tap.
    pub segment: Option<Segment>,
    pub link_down: bool,
    /// Static addresses from `ipconfigN` or a container's `ip=`. The guest may not have applied
    /// them.
    pub configured: Vec<IpNet>,
}

/// What SSH and Ansible need to know of a guest, beside its address.
///
/// A restricted key may read these, so none may be a secret. The texts are as a user typed them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestDetails {
    /// `ciuser`.
    pub user: Option<String>,
    /// From `smbios1`. Proxmox gives each new VM and each clone its own.
    pub uuid: Option<String>,
    /// That of the lowest-numbered NIC.
    pub mac: Option<Mac>,
    pub description: Option<String>,
}

impl GuestDetails {
    fn from_keys(keys: &BTreeMap<String, String>, mac: Option<Mac>) -> Self {
        let get = |key: &str| keys.get(key).map_or("", String::as_str);
        let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Self {
            user: text(get("ciuser")),
            uuid: Properties::parse(get("smbios1")).get("uuid").and_then(text),
            mac,
            description: text(get("description").trim_end()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Advice)]
pub enum ConfigError {
    // Without the line's text, which may hold a password's hash.
    #[error("line {0} is not 'key: value'")]
    Line(usize),
    #[error("{0} has no valid MAC address")]
    NoMac(NicId),
    #[error("{0}: {1}")]
    Nic(NicId, Invalid),
    #[error("'{0}' is not a NIC's key")]
    Key(String),
}

impl GuestConfig {
    /// The largest file that Proxmox's cluster file system holds.
    pub const MAX_BYTES: u64 = 1 << 20;

    /// Reads a `.conf` file.
    ///
    /// Proxmox skips a line that it cannot read. Here it is an error: the line may be `net0`, and
    /// `net1`'s address would then pass for the guest's.
    pub fn parse(kind: GuestKind, text: &str) -> Result<Self, ConfigError> {
        if text.contains('\r') && !text.contains('\n') {
            return Self::parse(kind, &text.replace('\r', "\n"));
        }
        let (mut keys, mut description) = (BTreeMap::new(), String::new());
        for (index, line) in without_bom(text).lines().map(str::trim).enumerate() {
            // Snapshots and pending changes follow, with other MACs under the same keys.
            if line.starts_with('[') {
                break;
            }
            if let Some(comment) = line.strip_prefix('#') {
                description += &percent_decode_str(comment).decode_utf8_lossy();
                description.push('\n');
            }
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            // A container's raw `lxc.*` lines may use `=`.
            let (key, value) = line.split_once([':', '=']).ok_or(ConfigError::Line(index + 1))?;
            let key = key.trim_end();
            if key.is_empty()
                || !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            {
                return Err(ConfigError::Line(index + 1));
            }
            keys.insert(key.to_ascii_lowercase(), value.trim_start().to_owned());
        }
        keys.insert("description".to_owned(), description);
        Self::from_keys(kind, &keys)
    }

    /// The name, tags and template flag of a file that [`Self::parse`] refuses. A broken guest must
    /// still be found by its name, or another guest with that name would be mistaken for it.
    pub fn salvage(kind: GuestKind, text: &str) -> Self {
        let is_wanted = |line: &&str| {
            let line = line.trim_start().to_ascii_lowercase();
            ["[", "name:", "hostname:", "tags:", "template:"]
                .iter()
                .any(|start| line.starts_with(start))
        };
        let lines: Vec<&str> = without_bom(text).lines().filter(is_wanted).collect();
        Self::parse(kind, &lines.join("\n")).unwrap_or_default()
    }

    /// Reads the same keys as the API gives them.
    pub fn from_keys(
        kind: GuestKind,
        keys: &BTreeMap<String, String>,
    ) -> Result<Self, ConfigError> {
        let get = |key: &str| keys.get(key).map_or("", String::as_str);
        let mut nics = Vec::new();
        for (key, value) in keys {
            if key.strip_prefix("net").is_some_and(|n| n.starts_with(|c: char| c.is_ascii_digit()))
            {
                let id: NicId = key.parse().map_err(|_| ConfigError::Key(excerpt(key)))?;
                let ipconfig = match kind {
                    GuestKind::Qemu => get(&format!("ipconfig{}", id.0)),
                    GuestKind::Lxc => value,
                };
                nics.push(NicConfig::parse(id, value, ipconfig)?);
            }
        }
        nics.sort_by_key(|nic| nic.id);
        let name = get(match kind {
            GuestKind::Qemu => "name",
            GuestKind::Lxc => "hostname",
        });
        let agent = Properties::parse(get("agent"));
        Ok(Self {
            name: (!name.is_empty()).then(|| name.to_owned()),
            tags: Self::split_tags(get("tags")),
            template: is_on(get("template")),
            // wxp, w2k8, wvista, win11 and their kin; no other OS type starts with a w.
            windows: get("ostype").starts_with(['w', 'W']),
            agent: agent.get("enabled").or(agent.get("")).is_some_and(is_on),
            is_migrating: get("lock") == "migrate",
            details: GuestDetails::from_keys(keys, nics.first().map(|nic| nic.mac)),
            nics,
        })
    }

    /// Reads the value of `tags`.
    pub fn split_tags(tags: &str) -> Vec<String> {
        tags.split([';', ',', ' ']).filter(|tag| !tag.is_empty()).map(str::to_owned).collect()
    }
}

impl NicConfig {
    fn parse(id: NicId, text: &str, ipconfig: &str) -> Result<Self, ConfigError> {
        let properties = Properties::parse(text);
        // The MAC's key is `hwaddr`, `macaddr` or the model's name, and new models keep coming.
        let mac = properties.values().find_map(|value| value.parse().ok());
        let vlan = properties.get("tag").map(Segment::parse_vlan).transpose();
        let vlan = vlan.map_err(|invalid| ConfigError::Nic(id, invalid))?;
        let segment = match properties.get("bridge") {
            Some(bridge) if !Segment::is_bridge_name(bridge) => {
                return Err(ConfigError::Nic(id, Invalid::new(bridge, "a bridge's name")));
            }
            bridge => bridge.map(|bridge| Segment { bridge: bridge.to_owned(), vlan }),
        };
        let ipconfig = Properties::parse(ipconfig);
        Ok(Self {
            id,
            mac: mac.ok_or(ConfigError::NoMac(id))?,
            segment,
            link_down: properties.get("link_down").is_some_and(is_on),
            configured: ["ip", "ip6"]
                .iter()
                .filter_map(|key| ipconfig.get(key)?.parse().ok())
                .collect(),
        })
    }

    pub fn is_connected(&self) -> bool {
        self.segment.is_some() && !self.link_down
    }
}
