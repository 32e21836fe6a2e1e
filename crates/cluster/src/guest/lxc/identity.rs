//! Telling a container from a later one with the same vmid.

use std::collections::BTreeSet;

use pvelink_model::GuestKind;
use pvelink_model::property::Properties;

use super::ContainerSpec;
use crate::guest::{GuestIdentity, GuestPath, GuestState, is_mark, key_family};

/// A container has no UUID. It is recognized by its MAC addresses, or by its host name if it has
/// no NIC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerIdentity {
    /// Where the container was last seen.
    pub path: GuestPath,
    /// Each is a MAC in lower case, `hostname NAME`, or a mark. One match is enough. The empty set
    /// matches whichever container has the vmid.
    pub identifiers: BTreeSet<String>,
}

fn mac_of(nic: &str) -> Option<&str> {
    Properties::parse(nic).get("hwaddr")
}

fn macs(container: &GuestState) -> impl Iterator<Item = &str> {
    container.nics().filter_map(|(_, nic)| mac_of(nic))
}

fn declared_macs(wanted: &ContainerSpec) -> impl Iterator<Item = String> {
    let declared = wanted.settings.values().filter_map(|parts| parts.get("hwaddr"));
    declared.filter(|mac| !mac.is_empty()).map(|mac| mac.to_lowercase())
}

fn by_hostname(hostname: &str) -> String {
    format!("hostname {hostname}")
}

impl ContainerIdentity {
    pub fn new<'a>(
        path: GuestPath,
        macs: impl Iterator<Item = &'a str>,
        hostname: Option<&str>,
    ) -> Self {
        let mut identifiers: BTreeSet<_> = macs.map(str::to_lowercase).collect();
        if identifiers.is_empty() {
            identifiers.extend(hostname.map(by_hostname));
        }
        Self { path, identifiers }
    }

    pub fn of(container: &GuestState) -> Self {
        Self::new(container.path.clone(), macs(container), container.name())
    }

    /// Whether a second container that is created from `wanted` would have none of these identifiers.
    pub fn is_unique(&self, wanted: &ContainerSpec) -> bool {
        let has_hostname = self.identifiers.iter().any(|it| it.starts_with(&by_hostname("")));
        !has_hostname && declared_macs(wanted).next().is_none()
    }

    /// Adds the identifiers that `container` has, and those that it will have once it is as
    /// `wanted`, because a write may take effect although its reply is lost.
    pub(super) fn extend(&mut self, container: &GuestState, wanted: &ContainerSpec) {
        self.path.clone_from(&container.path);
        self.identifiers.extend(Self::of(container).identifiers);
        self.identifiers.extend(declared_macs(wanted));
        let keeps_a_nic = container.config.keys.iter().any(|(key, nic)| {
            key_family(key) == "net" && !wanted.removed.contains(key) && mac_of(nic).is_some()
        });
        if !keeps_a_nic {
            let names = wanted.value("hostname").into_iter().chain(container.name());
            self.identifiers.extend(names.map(by_hostname));
        }
    }
}

impl GuestIdentity for ContainerIdentity {
    const KIND: GuestKind = GuestKind::Lxc;

    fn from_mark(path: GuestPath, mark: &str) -> Self {
        Self { path, identifiers: [mark.to_owned()].into() }
    }

    fn path(&self) -> &GuestPath {
        &self.path
    }

    fn has_mark(&self) -> bool {
        self.identifiers.iter().any(|identifier| is_mark(identifier))
    }

    fn matches(&self, container: &GuestState) -> bool {
        let mark = container.get("description").map(str::trim).filter(|text| is_mark(text));
        let mut shown = macs(container)
            .map(str::to_lowercase)
            .chain(container.name().map(by_hostname))
            .chain(mark.map(str::to_owned));
        self.identifiers.is_empty() || shown.any(|it| self.identifiers.contains(&it))
    }
}
