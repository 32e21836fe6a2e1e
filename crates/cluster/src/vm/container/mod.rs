//! Making, changing and removing containers.
//!
//! A container is read into a [`super::Vm`], and shares the lists and the vmids of [`Vms`]. [`plan`]
//! decides from plain data, and is asked again after every step.

mod apply;
mod create;
mod error;
mod identity;
pub mod keys;
mod mounts;
mod plan;

use std::collections::{BTreeMap, BTreeSet};

use pvelink_api::Keys;
use pvelink_model::{DiskSize, NodeName, PoolName, StorageId, Vmid};

use super::setting::Parts;
use super::{Ha, Vms};

pub use error::{Notice, Obstacle};
pub use identity::Identity;
pub use plan::{Plan, Step, plan};

/// A cluster's containers.
#[derive(Clone, Copy)]
pub struct Containers<'a>(pub &'a Vms);

/// What is asked of a container. Whatever it leaves out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spec {
    /// By config key, mount points excepted. The part with no name is the whole value. An empty
    /// value asks for none.
    pub settings: BTreeMap<String, Parts>,
    /// By config key: `rootfs` or `mpN`. All that are declared, changed or not.
    pub mounts: BTreeMap<String, Mount>,
    /// Keys to delete.
    pub removed: BTreeSet<String>,
    pub node: Option<NodeName>,
    pub pool: Option<Membership<PoolName>>,
    pub ha: Option<Membership<Ha>>,
    pub running: Option<bool>,
    pub may_reboot: bool,
    /// KiB per second, for whatever is copied.
    pub bwlimit: Option<u32>,
}

/// `None` asks to leave.
pub type Membership<T> = Option<T>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub backing: Backing,
    pub size: Option<DiskSize>,
    /// Where it is mounted. The root has no path.
    pub path: Option<String>,
    /// The key under which it was declared before, if that is another.
    pub earlier_key: Option<String>,
    pub options: Parts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    /// A volume on this storage: the one that it has, or else a new one.
    Storage(StorageId),
    /// This volume, or this folder or device of the host.
    Named(String),
    /// Whatever its key holds.
    Unchanged,
}

/// Where a new container comes from.
#[derive(Clone, Default)]
pub struct Origin {
    /// If absent, the next that is free.
    pub vmid: Option<Vmid>,
    /// The vmid or the host name of the container to clone.
    pub source: Option<String>,
    /// The parameters that only the creating or cloning call takes. They may hold a password.
    pub options: Keys,
}

/// Its notices are only those that no preview could have given.
pub type Progress = super::Progress<Identity>;

impl Spec {
    fn whole(&self, key: &str) -> Option<&str> {
        self.settings.get(key)?.get("").map(String::as_str)
    }
}

#[cfg(test)]
mod tests;
