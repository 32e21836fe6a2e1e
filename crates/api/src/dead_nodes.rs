//! Remembering which nodes pveproxy recently failed to forward a call to.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::{ApiCall, ApiError, ApiResult, Refusal, RefusalCause};

/// A faster failure is not remembered: it is cheap to repeat, and may only be a daemon restarting.
const SLOW: Duration = Duration::from_secs(1);
/// How long a node counts as dead, unless it answers another call first.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct DeadNodes(Mutex<BTreeMap<String, (Instant, Refusal)>>);

impl DeadNodes {
    /// If `call` is for a dead node, returns the remembered refusal without waiting for it again.
    pub fn check(&self, call: &ApiCall) -> ApiResult<()> {
        let nodes = self.lock();
        let failure = call.node().and_then(|node| nodes.get(node));
        let Some((_, refusal)) = failure.filter(|(since, _)| since.elapsed() < LIFETIME) else {
            return Ok(());
        };
        Err(ApiError::Refused(Box::new(Refusal { request: call.to_string(), ..refusal.clone() })))
    }

    pub fn record(&self, call: &ApiCall, error: Option<&ApiError>, took: Duration) {
        let Some(node) = call.node() else { return };
        match error {
            None => drop(self.lock().remove(node)),
            Some(error @ ApiError::Refused(refusal))
                if error.cause() == Some(RefusalCause::NodeUnreachable) && took >= SLOW =>
            {
                self.lock().insert(node.to_owned(), (Instant::now(), (**refusal).clone()));
            }
            Some(_) => {}
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, (Instant, Refusal)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
