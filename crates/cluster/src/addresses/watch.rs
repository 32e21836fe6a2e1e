//! A wait that begins before its guest starts, since the guest's lease is seen only as it is given.

use std::time::Duration;

use pvelink_model::{Guest, GuestReport, GuestStatus, Question};
use tokio::time::timeout;

use super::search::Search;
use super::{FindRequest, GRACE, Sources, conclude};

/// A node that is listening for a guest. Dropping it ends that.
pub struct Watch {
    sources: Sources,
    request: FindRequest,
    search: Search,
}

impl Watch {
    /// Returns once the node listens. `None` unless it has the guest, stopped. `request` must be
    /// one that waits.
    pub async fn begin(sources: Sources, request: FindRequest, guest: Guest) -> Option<Self> {
        let mut search = Search::start(&sources, &request, vec![(guest, GuestStatus::Unknown)]);
        timeout(GRACE, search.await_probe()).await.ok()?;
        let is_listening = search.reports().pop()?.status == GuestStatus::Stopped;
        is_listening.then_some(Self { sources, request, search })
    }

    pub fn question(&self) -> &Question {
        &self.request.question
    }

    /// As [`super::find`], with a `wait` that counts from now.
    pub async fn finish(mut self, wait: Duration) -> Vec<GuestReport> {
        self.search.catch_up();
        let request = FindRequest { wait: Some(wait), ..self.request };
        conclude(&self.sources, &request, self.search, |_| {}).await
    }
}
