//! One VM: reading it, the calls that change it, and what must exist before it can.

use std::collections::{BTreeMap, BTreeSet};

use pvelink_model::{DiskSize, NodeName, PoolName, Slot, Status, StorageId, Vmid};
use serde::{Deserialize, de::IgnoredAny};

use crate::{Call, Cause, Client, Error, loose};

pub type Keys = BTreeMap<String, String>;

/// Where a VM is. Its methods make calls for [`Client::run`], and send nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmPath {
    pub node: NodeName,
    pub vmid: Vmid,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VmConfig {
    /// As it will be after the next start.
    pub keys: Keys,
    /// The keys whose change waits for that start, with what the VM has until then.
    pub pending: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VmStatus {
    pub running: bool,
    pub under_ha: bool,
}

/// What the HA manager is asked to do with a VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ha {
    pub state: String,
    pub group: Option<String>,
}

pub(crate) fn with_some(call: Call, name: &str, value: Option<impl std::fmt::Display>) -> Call {
    value.into_iter().fold(call, |call, value| call.with(name, value))
}

pub(crate) fn with_keys(call: Call, keys: &Keys) -> Call {
    keys.iter().fold(call, |call, (key, value)| call.with(key, value))
}

impl VmPath {
    fn path(&self, rest: &str) -> String {
        format!("/nodes/{}/qemu/{}{rest}", self.node, self.vmid)
    }

    pub fn create(&self, keys: &Keys) -> Call {
        with_keys(Call::post(format!("/nodes/{}/qemu", self.node)).with("vmid", self.vmid), keys)
    }

    /// `options` are the clone call's own: `name`, `full`, `storage` and so on.
    pub fn clone_to(&self, vmid: Vmid, options: &Keys) -> Call {
        with_keys(Call::post(self.path("/clone")).with("newid", vmid), options)
    }

    /// An empty value deletes its key; a deleted disk is kept as `unusedN`. This is a task, because
    /// a direct write that takes over 30 s loses its reply.
    pub fn configure(&self, keys: &Keys, digest: Option<&str>) -> Call {
        Self::writing(with_some(Call::post(self.path("/config")), "digest", digest), keys)
    }

    pub fn describe(&self, description: &str) -> Call {
        let keys = Keys::from([("description".to_owned(), description.to_owned())]);
        Self::writing(Call::put(self.path("/config")), &keys).idempotent()
    }

    pub(crate) fn writing(call: Call, keys: &Keys) -> Call {
        let (deleted, set): (Keys, Keys) =
            keys.clone().into_iter().partition(|(_, value)| value.is_empty());
        let deleted = deleted.into_keys().reduce(|list, key| format!("{list},{key}"));
        with_some(with_keys(call, &set), "delete", deleted)
    }

    pub fn resize(&self, slot: Slot, size: DiskSize) -> Call {
        Call::put(self.path("/resize")).with("disk", slot).with("size", size)
    }

    /// The old volume is removed once the copy has taken its place.
    pub fn move_disk(&self, slot: Slot, storage: &StorageId, format: Option<&str>) -> Call {
        let call = Call::post(self.path("/move_disk")).with("disk", slot).with("storage", storage);
        with_some(call, "format", format).flag("delete", true)
    }

    /// `storages` says where each local storage's disks go, if not to its namesake.
    pub fn migrate(
        &self,
        target: &NodeName,
        online: bool,
        storages: &BTreeMap<StorageId, StorageId>,
    ) -> Call {
        let pairs = storages.iter().map(|(from, to)| format!("{from}:{to}"));
        let call = Call::post(self.path("/migrate")).with("target", target);
        let call = with_some(call, "targetstorage", pairs.reduce(|a, b| format!("{a},{b}")));
        if online { call.flag("online", true).flag("with-local-disks", true) } else { call }
    }

    /// Makes the disks bases for linked clones, which `template=1` in a config does not.
    pub fn make_template(&self) -> Call {
        Call::post(self.path("/template"))
    }

    pub fn start(&self) -> Call {
        Call::post(self.path("/status/start"))
    }

    /// Asks the guest, and pulls the plug if it has not obeyed within its shutdown timeout.
    pub fn shut_down(&self) -> Call {
        Call::post(self.path("/status/shutdown")).flag("forceStop", true)
    }

    pub fn stop(&self) -> Call {
        Call::post(self.path("/status/stop"))
    }

    /// `purge` also takes the vmid out of HA, replication and backup jobs.
    pub fn destroy(&self, purge: bool) -> Call {
        with_some(Call::delete(self.path("")), "purge", purge.then_some(1))
    }

    pub fn join_pool(&self, pool: &PoolName) -> Call {
        self.pool(pool).flag("allow-move", true)
    }

    pub fn leave_pool(&self, pool: &PoolName) -> Call {
        self.pool(pool).flag("delete", true)
    }

    fn pool(&self, pool: &PoolName) -> Call {
        Call::put("/pools").with("poolid", pool).with("vms", self.vmid)
    }

    pub fn set_ha(&self, from: Option<&Ha>, to: Option<&Ha>) -> Call {
        self.set_ha_as("vm", from, to)
    }

    /// `kind` is `vm` or `ct`.
    pub(crate) fn set_ha_as(&self, kind: &str, from: Option<&Ha>, to: Option<&Ha>) -> Call {
        let (all, sid) = ("/cluster/ha/resources", format!("{kind}:{}", self.vmid));
        let Some(to) = to else { return Call::delete(format!("{all}/{sid}")) };
        let call = match from {
            None => Call::post(all).with("sid", sid),
            Some(from) => {
                let leaves_group = from.group.is_some() && to.group.is_none();
                let call = Call::put(format!("{all}/{sid}"));
                with_some(call, "delete", leaves_group.then_some("group"))
            }
        };
        with_some(call.with("state", &to.state), "group", to.group.as_ref())
    }
}

impl Client {
    pub async fn vm_config(&self, vm: &VmPath) -> Result<VmConfig, Error> {
        self.config_below(&vm.path("")).await
    }

    pub(crate) async fn config_below(&self, guest: &str) -> Result<VmConfig, Error> {
        #[derive(Deserialize)]
        struct Row {
            key: String,
            #[serde(default, deserialize_with = "loose::optional")]
            value: Option<String>,
            #[serde(default, deserialize_with = "loose::optional")]
            pending: Option<String>,
            #[serde(default, deserialize_with = "loose::flag")]
            delete: bool,
        }
        let rows: Vec<Row> = self.call(Call::get(format!("{guest}/pending"))).await?;
        let mut config = VmConfig::default();
        for Row { key, value, pending, delete } in rows {
            if delete || pending.is_some() {
                config.pending.insert(key.clone(), value.clone());
            }
            config.keys.extend(pending.or(value).filter(|_| !delete).map(|value| (key, value)));
        }
        Ok(config)
    }

    pub async fn vm_status(&self, vm: &VmPath) -> Result<VmStatus, Error> {
        self.status_below(&vm.path("")).await
    }

    pub(crate) async fn status_below(&self, guest: &str) -> Result<VmStatus, Error> {
        #[derive(Default, Deserialize)]
        struct Service {
            #[serde(default, deserialize_with = "loose::flag")]
            managed: bool,
        }
        #[derive(Deserialize)]
        struct Reply {
            status: Status,
            #[serde(default)]
            ha: Service,
        }
        let Reply { status, ha } = self.call(Call::get(format!("{guest}/status/current"))).await?;
        Ok(VmStatus { running: status == Status::Running, under_ha: ha.managed })
    }

    /// Unlike a list, this also knows of guests that the login may not see.
    pub async fn is_vmid_free(&self, vmid: Vmid) -> Result<bool, Error> {
        match self.call::<IgnoredAny>(Call::get("/cluster/nextid").with("vmid", vmid)).await {
            Err(error) if error.cause() == Some(Cause::Exists) => Ok(false),
            other => other.map(|_| true),
        }
    }

    pub async fn ha_resources(&self) -> Result<BTreeMap<Vmid, Ha>, Error> {
        #[derive(Deserialize)]
        struct Row {
            sid: String,
            state: Option<String>,
            group: Option<String>,
        }
        let rows: Vec<Row> = self.call(Call::get("/cluster/ha/resources")).await?;
        let entry = |Row { sid, state, group }| {
            let state = state.unwrap_or_else(|| "started".to_owned());
            Some((sid.split_once(':')?.1.parse().ok()?, Ha { state, group }))
        };
        Ok(rows.into_iter().filter_map(entry).collect())
    }

    /// The unused bytes of each node that is not known to be down. 0 without Sys.Audit.
    pub async fn free_memory(&self) -> Result<BTreeMap<NodeName, u64>, Error> {
        #[derive(Deserialize)]
        struct Row {
            node: NodeName,
            #[serde(default, deserialize_with = "loose::text")]
            status: String,
            #[serde(default, deserialize_with = "loose::optional")]
            mem: Option<u64>,
            #[serde(default, deserialize_with = "loose::optional")]
            maxmem: Option<u64>,
        }
        let rows: Vec<Row> = self.call(Call::get("/nodes")).await?;
        let free = |row: &Row| row.maxmem.unwrap_or(0).saturating_sub(row.mem.unwrap_or(0));
        let up = rows.iter().filter(|row| row.status != "offline");
        Ok(up.map(|row| (row.node.clone(), free(row))).collect())
    }

    /// The bridges and vnets of a node that the login may see.
    pub async fn bridges(&self, node: &NodeName) -> Result<BTreeSet<String>, Error> {
        #[derive(Deserialize)]
        struct Row {
            iface: String,
        }
        let call = Call::get(format!("/nodes/{node}/network")).with("type", "any_bridge");
        Ok(self.call::<Vec<Row>>(call).await?.into_iter().map(|row| row.iface).collect())
    }

    /// The ids of a storage's volumes of one content type, less those that the login may not see.
    pub async fn volumes(
        &self,
        node: &NodeName,
        storage: &StorageId,
        content: &str,
    ) -> Result<BTreeSet<String>, Error> {
        #[derive(Deserialize)]
        struct Row {
            volid: String,
        }
        let call = Call::get(format!("/nodes/{node}/storage/{storage}/content"));
        let rows: Vec<Row> = self.call(call.with("content", content)).await?;
        Ok(rows.into_iter().map(|row| row.volid).collect())
    }

    /// Whether the login has `privilege` on the ACL path `path`.
    pub async fn may(&self, privilege: &str, path: &str) -> Result<bool, Error> {
        let granted: BTreeMap<String, BTreeMap<String, serde_json::Value>> =
            self.call(Call::get("/access/permissions").with("path", path)).await?;
        Ok(granted.get(path).is_some_and(|privileges| privileges.contains_key(privilege)))
    }
}
