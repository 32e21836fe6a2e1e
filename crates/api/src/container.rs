//! One container: reading it, and the calls that change it.

use std::collections::BTreeMap;

use pvelink_model::{DiskSize, NodeName, StorageId, Vmid};

use crate::vm::{with_keys, with_some};
use crate::{Call, Client, Error, Ha, Keys, VmConfig, VmPath, VmStatus};

/// Where a container is. Its methods make calls for [`Client::run`], and send nothing.
#[derive(Clone, Copy)]
pub struct ContainerPath<'a>(pub &'a VmPath);

impl ContainerPath<'_> {
    fn path(self, rest: &str) -> String {
        format!("/nodes/{}/lxc/{}{rest}", self.0.node, self.0.vmid)
    }

    pub fn create(self, keys: &Keys) -> Call {
        with_keys(Call::post(format!("/nodes/{}/lxc", self.0.node)).with("vmid", self.0.vmid), keys)
    }

    pub fn clone_to(self, vmid: Vmid, options: &Keys) -> Call {
        with_keys(Call::post(self.path("/clone")).with("newid", vmid), options)
    }

    /// An empty value deletes its key; a deleted mount point's volume is kept as `unusedN`.
    pub fn configure(self, keys: &Keys, digest: Option<&str>) -> Call {
        VmPath::writing(with_some(Call::put(self.path("/config")), "digest", digest), keys)
    }

    pub fn resize(self, key: &str, size: DiskSize) -> Call {
        Call::put(self.path("/resize")).with("disk", key).with("size", size)
    }

    /// Only while it is stopped. The old volume is removed once the copy has taken its place.
    pub fn move_volume(self, key: &str, storage: &StorageId, bwlimit: Option<u32>) -> Call {
        let call = Call::post(self.path("/move_volume")).with("volume", key);
        with_some(call.with("storage", storage), "bwlimit", bwlimit).flag("delete", true)
    }

    /// Only while it is stopped. `storages` says where each local storage's volumes go, if not to
    /// its namesake.
    pub fn migrate(
        self,
        target: &NodeName,
        storages: &BTreeMap<StorageId, StorageId>,
        bwlimit: Option<u32>,
    ) -> Call {
        let pairs = storages.iter().map(|(from, to)| format!("{from}:{to}"));
        let call = Call::post(self.path("/migrate")).with("target", target);
        let call = with_some(call, "target-storage", pairs.reduce(|a, b| format!("{a},{b}")));
        with_some(call, "bwlimit", bwlimit)
    }

    /// Proxmox starts a task for this, and does not say which.
    pub fn make_template(self) -> Call {
        Call::post(self.path("/template"))
    }

    pub fn start(self) -> Call {
        Call::post(self.path("/status/start"))
    }

    /// Asks the container, and kills it if it has not obeyed within a minute.
    pub fn shut_down(self) -> Call {
        Call::post(self.path("/status/shutdown")).flag("forceStop", true)
    }

    pub fn stop(self) -> Call {
        Call::post(self.path("/status/stop"))
    }

    /// `purge` also takes the vmid out of HA, replication and backup jobs.
    pub fn destroy(self, purge: bool) -> Call {
        with_some(Call::delete(self.path("")), "purge", purge.then_some(1))
    }

    pub fn set_ha(self, from: Option<&Ha>, to: Option<&Ha>) -> Call {
        self.0.set_ha_as("ct", from, to)
    }
}

impl Client {
    pub async fn container_config(&self, path: &VmPath) -> Result<VmConfig, Error> {
        self.config_below(&ContainerPath(path).path("")).await
    }

    pub async fn container_status(&self, path: &VmPath) -> Result<VmStatus, Error> {
        self.status_below(&ContainerPath(path).path("")).await
    }
}
