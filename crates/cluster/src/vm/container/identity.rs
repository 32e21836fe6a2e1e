//! How a container is told from a later one with the same vmid.

use std::collections::BTreeSet;

use pvelink_model::{GuestKind, Vmid};

use super::keys::parts;
use super::{Obstacle, Spec};
use crate::vm::setting::family;
use crate::vm::{Error, GuestPath, Proof, Sought, Vm};

/// A container, and what tells it from a later one with the same vmid. It has no UUID, so that is
/// its MAC addresses, or its host name if it has no NIC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Where it was last seen.
    pub path: GuestPath,
    /// Any one of them will do. With none, it is whichever container has the vmid.
    pub signs: BTreeSet<String>,
}

fn macs(container: &Vm) -> impl Iterator<Item = &str> {
    container
        .nics()
        .filter_map(|(_, nic)| nic.split(',').find_map(|part| part.strip_prefix("hwaddr=")))
}

fn declared_macs(wanted: &Spec) -> impl Iterator<Item = String> {
    let declared = wanted.settings.values().filter_map(|parts| parts.get("hwaddr"));
    declared.filter(|mac| !mac.is_empty()).map(|mac| mac.to_lowercase())
}

fn named(hostname: &str) -> String {
    format!("hostname {hostname}")
}

impl Identity {
    pub fn new<'a>(
        path: GuestPath,
        macs: impl Iterator<Item = &'a str>,
        hostname: Option<&str>,
    ) -> Self {
        let mut signs: BTreeSet<_> = macs.map(str::to_lowercase).collect();
        if signs.is_empty() {
            signs.extend(hostname.map(named));
        }
        Self { path, signs }
    }

    pub fn of(container: &Vm) -> Self {
        Self::new(container.path.clone(), macs(container), container.get("hostname"))
    }

    /// Whether another container that is made as `wanted` would have none of these signs.
    pub fn is_unique(&self, wanted: &Spec) -> bool {
        let is_named = self.signs.iter().any(|sign| sign.starts_with(&named("")));
        !is_named && declared_macs(wanted).next().is_none()
    }

    /// Adds what `container` is known by now, and once it is as `wanted`: a write of that may take
    /// effect unseen.
    pub(super) fn follow(&mut self, container: &Vm, wanted: &Spec) {
        self.path.clone_from(&container.path);
        self.signs.extend(Self::of(container).signs);
        self.signs.extend(declared_macs(wanted));
        let keeps_a_nic = container.config.keys.iter().any(|(key, nic)| {
            family(key) == "net"
                && !wanted.removed.contains(key)
                && parts(nic).contains_key("hwaddr")
        });
        if !keeps_a_nic {
            let names = wanted.whole("hostname").into_iter().chain(container.get("hostname"));
            self.signs.extend(names.map(named));
        }
    }
}

impl Sought for Identity {
    const KIND: GuestKind = GuestKind::Lxc;

    fn marked(path: GuestPath, mark: &str) -> Self {
        Self { path, signs: [mark.to_owned()].into() }
    }

    fn vmid(&self) -> Vmid {
        self.path.vmid
    }

    fn is_being_made(&self) -> bool {
        self.signs.iter().any(|sign| Proof::is_mark(sign))
    }

    fn fits(&self, container: &Vm) -> Option<bool> {
        let mut shown = (macs(container).map(str::to_lowercase))
            .chain(container.get("hostname").map(named))
            .chain(
                container
                    .get("description")
                    .map(str::trim)
                    .filter(|it| Proof::is_mark(it))
                    .map(str::to_owned),
            );
        let fits = self.signs.is_empty() || shown.any(|sign| self.signs.contains(&sign));
        let is_blank = Self::is_busy(container) && container.get("rootfs").is_none();
        (fits || !is_blank).then_some(fits)
    }

    fn is_busy(container: &Vm) -> bool {
        matches!(container.get("lock"), Some("create" | "destroyed" | "disk" | "migrate"))
    }

    fn check_removable(container: &Vm) -> Result<(), Error> {
        if container.is_protected() {
            return Err(Obstacle::Protected(container.path.vmid).into());
        }
        Ok(check_lock(container)?)
    }

    fn gone(vmid: Vmid) -> Error {
        Obstacle::Gone(vmid).into()
    }

    fn late(vmid: Vmid, what: &'static str) -> Error {
        Obstacle::Late(vmid, what).into()
    }
}

pub(super) fn check_lock(container: &Vm) -> Result<(), Obstacle> {
    let lock = container.get("lock");
    lock.map_or(Ok(()), |lock| Err(Obstacle::Locked(container.path.vmid, lock.to_owned())))
}
