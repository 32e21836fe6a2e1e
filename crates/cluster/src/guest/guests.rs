//! The handle on a cluster's guests, and the state that concurrent operations share through it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use pvelink_api::Client;
use pvelink_model::{NodeName, Vmid};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::cache::ListCache;
use super::error::GuestError;

/// A cluster's VMs and containers. Concurrent operations must share one, or they race for vmids.
pub struct Guests {
    pub(super) api: Client,
    /// How long one task, or one wait, may take.
    pub(super) task_timeout: Duration,
    pub(super) cache: ListCache,
    claims: Mutex<CreationClaims>,
}

/// What the creations of this run have claimed.
#[derive(Default)]
pub(super) struct CreationClaims {
    /// Vmids that were asked for by number.
    pub reserved: BTreeSet<Vmid>,
    /// Vmids under which this run has tried to create or resume a guest.
    pub used: BTreeSet<Vmid>,
    /// The bytes of memory that new guests will take on each node.
    pub memory: BTreeMap<NodeName, u64>,
    pub clone_queues: BTreeMap<String, Arc<Semaphore>>,
}

impl Guests {
    pub fn new(api: Client, task_timeout: Duration) -> Self {
        Self { cache: ListCache::new(api.clone()), api, task_timeout, claims: Mutex::default() }
    }

    /// Keeps a vmid that was asked for by number from the guests that take the next free one.
    pub fn reserve_vmid(&self, vmid: Option<Vmid>) {
        self.claims().reserved.extend(vmid);
    }

    pub(super) fn claims(&self) -> MutexGuard<'_, CreationClaims> {
        self.claims.lock().expect("never poisoned")
    }

    /// Calls `condition` until it returns a value: at once, and then less and less often. `None`
    /// if the time is up.
    pub(super) async fn poll<T>(
        &self,
        mut condition: impl AsyncFnMut() -> Result<Option<T>, GuestError>,
    ) -> Result<Option<T>, GuestError> {
        let started = Instant::now();
        loop {
            let value = condition().await?;
            if value.is_some() || started.elapsed() >= self.task_timeout {
                return Ok(value);
            }
            let pause = started.elapsed() / 5;
            sleep(pause.clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        }
    }
}
