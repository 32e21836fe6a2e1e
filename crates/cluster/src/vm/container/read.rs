//! Finding a container again, and making sure that it is the same one.

use std::collections::BTreeSet;

use pvelink_model::GuestKind;

use super::keys::parts;
use super::{Containers, Obstacle, Spec};
use crate::vm::lists::Age;
use crate::vm::read::has_left;
use crate::vm::setting::family;
use crate::vm::{Error, Found, Proof, Vm, VmPath};

/// A container, and what tells it from a later one with the same vmid. It has no UUID, so that is
/// its MAC addresses, or its host name if it has no NIC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Where it was last seen.
    pub path: VmPath,
    /// Any one of them will do. With none, it is whichever container has the vmid.
    pub signs: BTreeSet<String>,
}

fn macs(container: &Vm) -> impl Iterator<Item = &str> {
    let until_restart = container.config.pending.iter().filter_map(|(k, v)| Some((k, v.as_ref()?)));
    let nics = container.config.keys.iter().chain(until_restart);
    nics.filter(|(key, _)| family(key) == "net")
        .filter_map(|(_, nic)| nic.split(',').find_map(|part| part.strip_prefix("hwaddr=")))
}

fn named(hostname: &str) -> String {
    format!("hostname {hostname}")
}

impl Identity {
    pub fn new<'a>(
        path: VmPath,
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

    /// Adds what `container` is known by now, and once it is as `wanted`: a write of that may take
    /// effect unseen.
    pub(super) fn follow(&mut self, container: &Vm, wanted: &Spec) {
        self.path.clone_from(&container.path);
        self.signs.extend(Self::of(container).signs);
        let declared = wanted.settings.values().filter_map(|parts| parts.get("hwaddr"));
        self.signs.extend(declared.filter(|mac| !mac.is_empty()).map(|mac| mac.to_lowercase()));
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

    fn is_being_made(&self) -> bool {
        self.signs.iter().any(|sign| Proof::is_mark(sign))
    }

    /// `None` while the container is being made or removed, and does not show whose it is.
    pub(super) fn fits(&self, container: &Vm) -> Option<bool> {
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
        let is_blank = is_busy(container) && container.get("rootfs").is_none();
        (fits || !is_blank).then_some(fits)
    }
}

/// Whether a task that will end by itself holds it.
pub(super) fn is_busy(container: &Vm) -> bool {
    matches!(container.get("lock"), Some("create" | "destroyed" | "disk" | "migrate"))
}

impl Containers<'_> {
    /// For a refresh: with lists that are shared and may be seconds old.
    pub async fn glance(self, identity: &Identity, with_ha: bool) -> Result<Found, Error> {
        match self.find(identity, with_ha, Age::Recent).await {
            Ok(found @ Found::Vm(_)) => Ok(found),
            Err(error) if !has_left(&error) => Err(error),
            _ => self.look(identity, with_ha).await,
        }
    }

    /// As it is now.
    pub async fn look(self, identity: &Identity, with_ha: bool) -> Result<Found, Error> {
        match self.find(identity, with_ha, Age::Fresh).await {
            Err(error) if has_left(&error) => self.find(identity, with_ha, Age::Fresh).await,
            other => other,
        }
    }

    /// As it is once no task holds it. It is never [`Found::Unfinished`].
    pub(super) async fn settled(self, identity: &Identity, with_ha: bool) -> Result<Found, Error> {
        let is_settled = |found: &Found| match found {
            Found::Vm(container) => !is_busy(container),
            other => !matches!(other, Found::Unfinished),
        };
        let look = async || Ok(Some(self.look(identity, with_ha).await?).filter(is_settled));
        self.0.until(Obstacle::Late(identity.path.vmid, "been unlocked").into(), look).await
    }

    /// The container, whatever lock it has that no task will lift.
    pub(super) async fn own(self, identity: &Identity, with_ha: bool) -> Result<Vm, Error> {
        match self.settled(identity, with_ha).await? {
            Found::Vm(container) => Ok(*container),
            _ => Err(Obstacle::Gone(identity.path.vmid).into()),
        }
    }

    async fn find(self, identity: &Identity, with_ha: bool, age: Age) -> Result<Found, Error> {
        let (vms, vmid) = (self.0, identity.path.vmid);
        let resources = vms.resources(age).await?;
        let Some(listed) = resources.iter().find(|listed| listed.guest.vmid == vmid) else {
            return vms.unlisted(vmid, age, identity.is_being_made()).await;
        };
        if listed.guest.kind != GuestKind::Lxc {
            return Ok(Found::Stranger);
        }
        let path = VmPath { node: listed.guest.node.clone(), vmid };
        let (config, status) =
            tokio::try_join!(vms.api.container_config(&path), vms.api.container_status(&path))?;
        let ha = if with_ha { vms.ha(age).await?.get(&vmid).cloned() } else { None };
        let pool = listed.guest.pool.clone();
        let container = Vm { path, config, running: status.running, pool, ha };
        Ok(match identity.fits(&container) {
            Some(true) => Found::Vm(Box::new(container)),
            Some(false) => Found::Stranger,
            None => Found::Unfinished,
        })
    }
}
