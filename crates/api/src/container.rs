//! The calls that change a container, where they are not those of a VM.

use std::collections::BTreeMap;

use pvelink_model::{DiskSize, GuestKind, NodeName, StorageId};

use crate::vm::{storage_pairs, with_some};
use crate::{ApiCall, GuestPath, Keys};

/// Where a container is. Its methods make calls for [`crate::Client::run`], and send nothing.
#[derive(Clone, Copy)]
pub struct ContainerPath<'a>(pub &'a GuestPath);

impl ContainerPath<'_> {
    fn path(self, rest: &str) -> String {
        self.0.path(GuestKind::Lxc, rest)
    }

    /// An empty value deletes its key; a deleted mount point's volume is kept as `unusedN`.
    pub fn configure(self, keys: &Keys, digest: Option<&str>) -> ApiCall {
        GuestPath::writing(with_some(ApiCall::put(self.path("/config")), "digest", digest), keys)
    }

    pub fn resize(self, key: &str, size: DiskSize) -> ApiCall {
        ApiCall::put(self.path("/resize")).with("disk", key).with("size", size)
    }

    /// Only while it is stopped. The old volume is removed once the copy has taken its place.
    pub fn move_volume(
        self,
        key: &str,
        storage: &StorageId,
        bwlimit: Option<u32>,
        digest: Option<&str>,
    ) -> ApiCall {
        let call =
            ApiCall::post(self.path("/move_volume")).with("volume", key).with("storage", storage);
        with_some(with_some(call, "bwlimit", bwlimit), "digest", digest).flag("delete", true)
    }

    /// Only while it is stopped. `storages` says where each local storage's volumes go, if not to
    /// its namesake.
    pub fn migrate(
        self,
        target: &NodeName,
        storages: &BTreeMap<StorageId, StorageId>,
        bwlimit: Option<u32>,
    ) -> ApiCall {
        let call = ApiCall::post(self.path("/migrate")).with("target", target);
        let call = with_some(call, "target-storage", storage_pairs(storages));
        with_some(call, "bwlimit", bwlimit)
    }
}
