//! The cluster's lists, fetched once for all the VMs that need them at about the same time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pvelink_api::{ApiError, Client, ConfigWithPending, GuestPath, Ha, ListedGuest, StorageEntry};
use pvelink_model::{GuestKind, NodeName, StorageId, Vmid};
use tokio::time::Instant;

use super::Vms;

/// How old a list may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    /// Asked for no earlier than now.
    Fresh,
    /// Good enough to confirm what is expected. A surprise is checked against a fresh one.
    Recent,
}

const RECENT: Duration = Duration::from_secs(10);

type Entry<V> = Arc<tokio::sync::Mutex<Option<(Instant, Arc<V>)>>>;

struct Shared<K, V>(Mutex<BTreeMap<K, Entry<V>>>);

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V> Shared<K, V> {
    async fn get(
        &self,
        key: K,
        age: Age,
        fetch: impl Future<Output = Result<V, ApiError>>,
    ) -> Result<Arc<V>, ApiError> {
        let asked = Instant::now();
        let entry = Arc::clone(self.0.lock().expect("never poisoned").entry(key).or_default());
        let mut entry = entry.lock().await;
        let allowance = if age == Age::Recent { RECENT } else { Duration::ZERO };
        if let Some((_, list)) = entry.as_ref().filter(|(started, _)| *started + allowance > asked)
        {
            return Ok(Arc::clone(list));
        }
        let started = Instant::now();
        let list = Arc::new(fetch.await?);
        *entry = Some((started, Arc::clone(&list)));
        Ok(list)
    }
}

#[derive(Default)]
pub(super) struct Lists {
    resources: Shared<(), Vec<ListedGuest>>,
    on_node: Shared<NodeName, Vec<ListedGuest>>,
    nodes: Shared<(), BTreeMap<NodeName, u64>>,
    configs: Shared<(NodeName, Vmid), ConfigWithPending>,
    ha: Shared<(), BTreeMap<Vmid, Ha>>,
    bridges: Shared<NodeName, BTreeSet<String>>,
    storages: Shared<NodeName, Vec<StorageEntry>>,
    volumes: Shared<(NodeName, StorageId, &'static str), BTreeSet<String>>,
}

type List<T> = Result<Arc<T>, ApiError>;

impl Vms {
    /// Where a recent answer will do, so will a node's recent failure.
    pub(super) fn api_for(&self, age: Age) -> Client {
        if age == Age::Recent { self.api.skipping_dead_nodes() } else { self.api.clone() }
    }

    pub(super) async fn resources(&self, age: Age) -> List<Vec<ListedGuest>> {
        self.lists.resources.get((), age, self.api.resources()).await
    }

    pub(super) async fn on_node(&self, node: &NodeName, age: Age) -> List<Vec<ListedGuest>> {
        self.lists
            .on_node
            .get(node.clone(), age, self.api_for(age).guests_on(node, GuestKind::Qemu))
            .await
    }

    /// The nodes that are up, with their free memory.
    pub(super) async fn nodes(&self, age: Age) -> List<BTreeMap<NodeName, u64>> {
        let fetch = async {
            let up = self.api.nodes().await?.into_iter().filter(|node| !node.offline);
            Ok(up.map(|node| (node.name.clone(), node.free_memory())).collect())
        };
        self.lists.nodes.get((), age, fetch).await
    }

    pub(super) async fn config(&self, vm: &GuestPath, age: Age) -> List<ConfigWithPending> {
        self.lists
            .configs
            .get((vm.node.clone(), vm.vmid), age, self.api_for(age).vm_config(vm))
            .await
    }

    pub(super) async fn ha(&self, age: Age) -> List<BTreeMap<Vmid, Ha>> {
        self.lists.ha.get((), age, self.api.ha_resources()).await
    }

    pub(super) async fn bridges(&self, node: &NodeName, age: Age) -> List<BTreeSet<String>> {
        self.lists.bridges.get(node.clone(), age, self.api_for(age).bridges(node)).await
    }

    pub(super) async fn storages(&self, node: &NodeName, age: Age) -> List<Vec<StorageEntry>> {
        self.lists.storages.get(node.clone(), age, self.api_for(age).storages(node)).await
    }

    pub(super) async fn volumes(
        &self,
        node: &NodeName,
        storage: &StorageId,
        content: &'static str,
        age: Age,
    ) -> List<BTreeSet<String>> {
        let key = (node.clone(), storage.clone(), content);
        self.lists.volumes.get(key, age, self.api_for(age).volumes(node, storage, content)).await
    }

    /// Every VM, with its name as it is now: the cluster's own list lags by up to 10 s.
    pub(super) async fn all(&self, age: Age) -> Result<Vec<ListedGuest>, ApiError> {
        let (resources, nodes) = tokio::try_join!(self.resources(age), self.nodes(age))?;
        let vms = resources.iter().filter(|listed| listed.guest.kind == GuestKind::Qemu);
        let mut all: BTreeMap<_, _> = vms.map(|vm| (vm.guest.vmid, vm.clone())).collect();
        let lists = nodes.keys().map(|node| self.on_node(node, age));
        for list in futures_util::future::join_all(lists).await.into_iter().flatten() {
            all.extend(list.iter().map(|vm| (vm.guest.vmid, vm.clone())));
        }
        Ok(all.into_values().collect())
    }
}
