//! Making, changing and removing VMs.
//!
//! [`plan`] decides, from plain data. [`Vms`] reads a cluster and carries plans out. Dropping one
//! of its futures cancels it, and leaves at most a task of Proxmox running.

mod apply;
mod clone;
pub mod container;
mod create;
mod destroy;
mod drive;
mod error;
mod hotplug;
mod lists;
mod make;
mod plan;
mod preflight;
mod read;
pub mod setting;
mod spec;
mod step;

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::BoxFuture;
use pvelink_api::Client;
use tokio::time::{Instant, sleep};

pub use destroy::Removal;
pub use drive::{Attached, Disk, Drive, Medium, is_rounded_up};
pub use error::{Error, Notice, Subject};
pub use plan::{Plan, plan};
pub use pvelink_api::{GuestPath, Ha};
pub use read::{Found, Sought};
pub use spec::{Identity, Origin, Power, Proof, Reboot, Source, Spec, Vm};
pub use step::Step;

/// A cluster's VMs. Work that runs at the same time must share one, so as not to race for vmids.
pub struct Vms {
    api: Client,
    /// How long one task may take.
    patience: Duration,
    lists: lists::Lists,
    claims: Mutex<make::Claims>,
}

/// What a piece of work has to report, whether it ends, fails or is dropped.
pub struct Progress<I = Identity> {
    /// The guest, from the moment that it may exist.
    pub identity: Option<I>,
    pub notices: Vec<Notice>,
    /// Is told of each attempt to make a guest before it is sent, for [`Vms::resume`].
    pub on_attempt: Option<Witness>,
    /// Is given the guest as it is about to be started. The start waits for it.
    pub before_start: Option<StartHook>,
}

impl<I> Default for Progress<I> {
    fn default() -> Self {
        Self { identity: None, notices: Vec::new(), on_attempt: None, before_start: None }
    }
}

pub type Witness = Box<dyn Fn(&Identity) + Send + Sync>;
pub type StartHook = Box<dyn Fn(Vm) -> BoxFuture<'static, ()> + Send + Sync>;

impl Vms {
    pub fn new(api: Client, patience: Duration) -> Self {
        Self { api, patience, lists: lists::Lists::default(), claims: Mutex::default() }
    }

    /// Asks until `condition` has an answer: at once, then less and less often.
    async fn until<T>(
        &self,
        late: Error,
        mut condition: impl AsyncFnMut() -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let started = Instant::now();
        loop {
            if let Some(answer) = condition().await? {
                return Ok(answer);
            }
            if started.elapsed() >= self.patience {
                return Err(late);
            }
            let pause = started.elapsed() / 5;
            sleep(pause.clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        }
    }
}

/// Counts the attempts at something that lost its reply or a race for a lock.
#[derive(Default)]
struct Attempts {
    failed: u32,
    /// Whether an attempt may have taken effect, or may yet, though nobody saw it end.
    is_in_doubt: bool,
}

impl Attempts {
    const MOST: u32 = 8;

    /// Passes `error` on if it is final. Else pauses, at random so that rivals do not meet again.
    async fn after(&mut self, error: Error) -> Result<(), Error> {
        use pvelink_api::{ApiError::OutcomeUnknown, RefusalCause};
        let is_passing = matches!(&error, Error::Api(error) if matches!(error, OutcomeUnknown { .. })
            || matches!(error.cause(), Some(RefusalCause::LockTimeout | RefusalCause::Changed | RefusalCause::Locked)));
        self.failed += 1;
        self.is_in_doubt |= matches!(error, Error::Api(OutcomeUnknown { .. }));
        // After a lost reply, a refusal may only mean that the first attempt has got there.
        let is_passing = is_passing || std::mem::take(&mut self.is_in_doubt);
        if !is_passing || self.failed >= Self::MOST {
            return Err(error);
        }
        sleep(Duration::from_millis(fastrand::u64(25 << self.failed..50 << self.failed))).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests;
