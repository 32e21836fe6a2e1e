//! Segments, and the ranges that users set for them.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Invalid, serde_as_text};

/// One broadcast domain: a bridge or SDN vnet, and a VLAN on it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Segment {
    pub bridge: String,
    pub vlan: Option<u16>,
}

impl Segment {
    pub(crate) fn is_bridge_name(name: &str) -> bool {
        name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    }

    pub(crate) fn parse_vlan(tag: &str) -> Result<u16, Invalid> {
        let vlan = tag.parse().ok().filter(|vlan| (1..=4094).contains(vlan));
        vlan.ok_or_else(|| Invalid::new(tag, "a VLAN tag (1 to 4094)"))
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.bridge)?;
        self.vlan.map_or(Ok(()), |vlan| write!(f, ".{vlan}"))
    }
}

/// A subnet to search, written `[BRIDGE[.VLAN]=]CIDR`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnet {
    /// Every segment, if absent.
    segment: Option<Segment>,
    range: IpNet,
}

impl Subnet {
    /// The prefix of the largest IPv4 range that is ever swept.
    pub const WIDEST: u8 = 16;

    /// The segment that it is meant for, unless it is meant for all.
    pub fn segment(&self) -> Option<&Segment> {
        self.segment.as_ref()
    }

    /// The range, if it is meant for `segment`.
    pub fn range_on(&self, segment: &Segment) -> Option<IpNet> {
        // By name, since a bridge's own name may end in a dot and a number.
        let applies = |own: &Segment| own.to_string() == segment.to_string();
        self.segment.as_ref().is_none_or(applies).then_some(self.range)
    }
}

impl FromStr for Subnet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid =
            || Invalid::new(text, "a range such as 192.0.2.0/24 or vmbr0.20=192.0.2.0/24");
        let (place, range) = match text.split_once('=') {
            Some((place, range)) => (Some(place.trim()), range),
            None => (None, text),
        };
        let range = range.trim().parse::<IpNet>().map_err(|_| invalid())?.trunc();
        if matches!(range, IpNet::V4(range) if range.prefix_len() < Self::WIDEST) {
            return Err(Invalid::new(text, "small enough to sweep: give a /16 or a part of one"));
        }
        let segment = match place {
            None => None,
            Some(place) if !Segment::is_bridge_name(place) => return Err(invalid()),
            Some(place) => Some(match place.rsplit_once('.') {
                Some((bridge, tag)) if tag.bytes().all(|digit| digit.is_ascii_digit()) => {
                    Segment { bridge: bridge.to_owned(), vlan: Some(Segment::parse_vlan(tag)?) }
                }
                _ => Segment { bridge: place.to_owned(), vlan: None },
            }),
        };
        Ok(Self { segment, range })
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.segment.as_ref().map_or(Ok(()), |segment| write!(f, "{segment}="))?;
        self.range.fmt(f)
    }
}

serde_as_text!(Subnet);

#[cfg(test)]
mod tests {
    use super::*;

    fn applies(subnet: &str, bridge: &str, vlan: Option<u16>) -> bool {
        let segment = Segment { bridge: bridge.into(), vlan };
        subnet.parse::<Subnet>().unwrap().range_on(&segment).is_some()
    }

    #[test]
    fn a_range_applies_to_exactly_the_segment_named() {
        assert!(applies("192.0.2.0/24", "vmbr1", Some(5)));
        assert!(applies("vmbr0.20=192.0.2.0/24", "vmbr0", Some(20)));
        assert!(!applies("vmbr0.20=192.0.2.0/24", "vmbr0", None));
        assert!(!applies("vmbr0=192.0.2.0/24", "vmbr0", Some(20)));
    }

    #[test]
    fn host_bits_are_dropped() {
        assert_eq!(
            "vmbr0=192.0.2.7/24".parse::<Subnet>().unwrap().to_string(),
            "vmbr0=192.0.2.0/24"
        );
    }

    #[test]
    fn a_bad_range_is_named() {
        let error = |text: &str| text.parse::<Subnet>().unwrap_err().to_string();
        assert_eq!(
            error("192.0.2.0/33"),
            "'192.0.2.0/33' is not a range such as 192.0.2.0/24 or vmbr0.20=192.0.2.0/24"
        );
        assert_eq!(error("vmbr0.5000=192.0.2.0/24"), "'5000' is not a VLAN tag (1 to 4094)");
        assert_eq!(
            error("10.0.0.0/8"),
            "'10.0.0.0/8' is not small enough to sweep: give a /16 or a part of one"
        );
    }
}
