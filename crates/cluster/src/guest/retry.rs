//! When to retry a request that lost its reply, or lost a race for a lock.

use std::time::Duration;

use pvelink_api::ApiError::OutcomeUnknown;
use pvelink_api::RefusalCause;
use tokio::time::sleep;

use super::error::GuestError;

/// Counts the failed attempts at one request.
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
    pub async fn back_off(&mut self, error: GuestError) -> Result<(), GuestError> {
        let is_lost_reply = matches!(error, GuestError::Api(OutcomeUnknown { .. }));
        let is_contention = matches!(&error, GuestError::Api(error)
            if matches!(error.cause(), Some(RefusalCause::LockTimeout | RefusalCause::Changed | RefusalCause::Locked)));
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
