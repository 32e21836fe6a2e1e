//! The handle on a cluster's guests: what concurrent operations share, and how they wait and retry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use pvelink_api::ApiError::OutcomeUnknown;
use pvelink_api::Client;
use pvelink_api::RefusalCause::{Changed, LockTimeout, Locked};
use pvelink_model::{NodeName, Vmid};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::{GuestError, ListCache, Result};

/// A cluster's VMs and containers. Concurrent operations must share one, or they race for vmids.
pub struct Guests {
    pub(super) api: Client,
    /// How long one task, or one wait, may take.
    pub(super) task_timeout: Duration,
    pub(super) cache: ListCache,
    claims: Mutex<CreationClaims>,
    /// One permit for each guest that may be down for a reboot.
    pub(super) reboots: Semaphore,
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
        let (cache, reboots) = (ListCache::new(api.clone()), Semaphore::new(1));
        Self { api, task_timeout, cache, claims: Mutex::default(), reboots }
    }

    /// Lets updates reboot `count` guests at once, and not only one.
    #[must_use]
    pub fn with_parallel_reboots(self, count: usize) -> Self {
        Self { reboots: Semaphore::new(count), ..self }
    }

    /// Makes every update that has yet to begin its reboot fail. Call it when a guest has not come back.
    pub fn halt_reboots(&self) {
        self.reboots.close();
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
        mut condition: impl AsyncFnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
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

/// Counts the attempts at one request that lost its reply, or lost a race for a lock.
#[derive(Default)]
pub(super) struct Retries {
    failures: u32,
    /// Whether an attempt may have taken effect, or still may, although its reply was lost.
    has_lost_reply: bool,
}

impl Retries {
    const MAX_ATTEMPTS: u32 = 8;

    /// Returns `error` if it is final. Otherwise it pauses for a random time, so that competing
    /// runs do not collide again.
    pub async fn back_off(&mut self, error: GuestError) -> Result<()> {
        let is_lost_reply = matches!(error, GuestError::Api(OutcomeUnknown { .. }));
        let is_contention = matches!(&error, GuestError::Api(error)
            if matches!(error.cause(), Some(LockTimeout | Changed | Locked)));
        self.failures += 1;
        self.has_lost_reply |= is_lost_reply;
        // After a lost reply, one refusal may only mean that the earlier attempt succeeded.
        let is_transient =
            is_lost_reply || is_contention || std::mem::take(&mut self.has_lost_reply);
        if !is_transient || self.failures >= Self::MAX_ATTEMPTS {
            return Err(error);
        }
        sleep(Duration::from_millis(fastrand::u64(25 << self.failures..50 << self.failures))).await;
        Ok(())
    }
}
