//! A wait that begins before its guest starts, because a DHCP lease can be seen only while it is
//! being granted.

use std::time::Duration;

use pvelink_model::{Guest, GuestReport, GuestStatus, Question};
use tokio::time::timeout;

use super::find::{GRACE, run_to_end};
use super::request::FindRequest;
use super::search::RunningSearch;
use super::sources::Sources;

/// A node that is listening for a guest. Dropping it ends that.
pub struct Watch {
    sources: Sources,
    request: FindRequest,
    search: RunningSearch,
}

impl Watch {
    /// Returns once the node is listening, or `None` if the node does not report the guest as
    /// stopped. `request.wait` must be set.
    pub(super) async fn begin(
        sources: Sources,
        request: FindRequest,
        guest: Guest,
    ) -> Option<Self> {
        let mut search =
            RunningSearch::start(&sources, &request, vec![(guest, GuestStatus::Unknown)]);
        timeout(GRACE, search.await_probe()).await.ok()?;
        let is_listening = search.reports().pop()?.status == GuestStatus::Stopped;
        is_listening.then_some(Self { sources, request, search })
    }

    pub(super) fn question(&self) -> &Question {
        &self.request.question
    }

    /// As [`super::find()`], with a `wait` that counts from now.
    pub(super) async fn finish(mut self, wait: Duration) -> Vec<GuestReport> {
        self.search.handle_ready_events();
        let request = FindRequest { wait: Some(wait), ..self.request };
        run_to_end(&self.sources, &request, self.search, |_| {}).await
    }
}
