//! The names by which Proxmox knows guests, NICs, nodes and pools, and the MAC of a NIC.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{Invalid, checked_name, serde_as_text};

/// A guest's number, unique in its cluster.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display,
)]
#[serde(try_from = "u32")]
pub struct Vmid(u32);

impl Vmid {
    const EXPECTED: &str = "a vmid (100 to 999999999)";

    pub fn get(self) -> u32 {
        self.0
    }
}

impl TryFrom<u32> for Vmid {
    type Error = Invalid;

    fn try_from(number: u32) -> Result<Self, Invalid> {
        match number {
            100..=999_999_999 => Ok(Self(number)),
            _ => Err(Invalid::new(&number.to_string(), Self::EXPECTED)),
        }
    }
}

impl FromStr for Vmid {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        plain_number(text).ok_or_else(|| Invalid::new(text, Self::EXPECTED))?.try_into()
    }
}

/// A number in its one spelling: no sign and no leading zero.
fn plain_number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|number: &u32| number.to_string() == text)
}

/// The config key of a NIC: `net0`, `net1` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("net{_0}")]
pub struct NicId(pub u32);

impl FromStr for NicId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = text.to_ascii_lowercase().strip_prefix("net").and_then(plain_number);
        number.map(Self).ok_or_else(|| Invalid::new(text, "a NIC (net0, net1, ...)"))
    }
}

/// An Ethernet address. It is read in either case, and shown in upper case as Proxmox
/// generates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    pub const BROADCAST: Self = Self([0xff; 6]);
}

impl FromStr for Mac {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let octet = |pair: &str| {
            let is_pair = pair.len() == 2 && pair.bytes().all(|digit| digit.is_ascii_hexdigit());
            u8::from_str_radix(pair, 16).ok().filter(|_| is_pair)
        };
        let octets: Option<Vec<u8>> = text.split([':', '-']).map(octet).collect();
        let octets = octets.and_then(|octets| octets.try_into().ok());
        octets.map(Self).ok_or_else(|| Invalid::new(text, "a MAC address"))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|octet| format!("{octet:02X}")).join(":"))
    }
}

serde_as_text!(NicId, Mac);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GuestKind {
    Qemu,
    Lxc,
}

checked_name!(
    /// A member of a cluster.
    NodeName,
    "-._",
    "a node's name (letters, digits and hyphens)"
);

checked_name!(
    /// A resource pool. Slashes separate the levels of a nested one.
    PoolName,
    "-._/",
    "a pool's name (a letter or digit, then those, '-', '.', '_' or '/')"
);

impl PoolName {
    /// Whether `other` is this pool or is nested in it, as an ACL on this pool would have it.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.strip_prefix(&self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vmid_has_one_spelling_and_proxmoxs_range() {
        assert_eq!("100".parse::<Vmid>().unwrap().get(), 100);
        for bad in ["99", "0100", "+100", "1000000000", "", "1e3"] {
            assert!(bad.parse::<Vmid>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_name_cannot_be_an_option_a_path_or_a_command() {
        for bad in ["-oProxyCommand", "../x", "a b", "a;b", "a'b", ""] {
            assert!(bad.parse::<NodeName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_pool_covers_its_children_and_not_pools_with_a_similar_name() {
        let covers = |other: &str| PoolName("lab".into()).covers(&other.parse().unwrap());
        assert_eq!(["lab", "lab/ci", "lab2", "la"].map(covers), [true, true, false, false]);
    }
}
