//! What SSH and Ansible need to know of a guest, beside its address.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Mac;
use crate::property::Properties;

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
    pub(crate) fn from_keys(keys: &BTreeMap<String, String>, mac: Option<Mac>) -> Self {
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
