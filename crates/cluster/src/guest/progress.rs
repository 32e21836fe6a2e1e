//! What a create or an update shares with its caller while it runs.

use futures_util::future::BoxFuture;
use pvelink_api::GuestPath;

use super::notice::GuestNotice;
use super::state::GuestState;

/// The caller owns this, so it can read it even after the work has failed or been cancelled.
pub struct GuestProgress<I> {
    /// The guest, from the moment that it may exist.
    pub identity: Option<I>,
    /// Warnings that no preview could have given.
    pub notices: Vec<GuestNotice>,
    /// Called before each request to create the guest, so that a later run can resume it.
    pub on_attempt: Option<AttemptHook>,
    /// Called once before the guest is started. The start waits for it.
    pub before_start: Option<StartHook>,
}

/// Receives where the guest is about to be created, and its mark.
pub type AttemptHook = Box<dyn Fn(&GuestPath, &str) + Send + Sync>;
pub type StartHook = Box<dyn Fn(GuestState) -> BoxFuture<'static, ()> + Send + Sync>;

impl<I> Default for GuestProgress<I> {
    fn default() -> Self {
        Self { identity: None, notices: Vec::new(), on_attempt: None, before_start: None }
    }
}
