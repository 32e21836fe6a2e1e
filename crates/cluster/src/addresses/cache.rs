//! One search for all the guests of some nodes, so that a large refresh need not search for each.
//!
//! Each search runs a conflict check on every port of the bridge, and waits for IPv6. Filling the
//! cache does both once. Terraform does not say which guests it will refresh, so the cache is
//! filled in the background after enough lookups have missed, and no lookup waits for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use pvelink_connect::Nodes;
use pvelink_model::{Guest, GuestReport, NodeName, Question, Vmid};
use tokio::time::Instant;

use super::{FindRequest, Sources, find_among};

/// The cache is filled only after more misses than this. Terraform refreshes ten guests at once,
/// so the cache would come too late for a smaller refresh.
const MIN_MISSES: usize = 10;
/// It also takes a miss for one in this many of the cluster's guests.
const GUESTS_PER_MISS: usize = 10;
/// How long the reports are used.
const LIFETIME: Duration = Duration::from_secs(60);

/// Clones share the reports.
#[derive(Clone, Default)]
pub struct AddressCache(Arc<Mutex<CacheState>>);

#[derive(Default)]
struct CacheState {
    reports: BTreeMap<Vmid, GuestReport>,
    filled_at: Option<Instant>,
    /// The lookups that have missed since the cache was last filled.
    misses: usize,
    /// The nodes of all guests that have ever missed. Only these are searched.
    nodes: BTreeSet<NodeName>,
    /// How many guests the cluster has. 0 until they have been listed.
    cluster_size: usize,
    is_filling: bool,
}

impl AddressCache {
    /// A guest's recent report, with both address families. The search for it was not told the
    /// guest's known address.
    pub(super) fn report(
        &self,
        guest: &Guest,
        nodes: Nodes,
        question: Question,
    ) -> Option<GuestReport> {
        let mut state = self.state();
        let report = state.look_up(guest, Instant::now());
        if state.is_due() && !std::mem::replace(&mut state.is_filling, true) {
            let cache = self.clone();
            tokio::spawn(async move {
                cache.fill(&Sources::Probe(nodes, None), question).await;
                cache.state().is_filling = false;
            });
        }
        report
    }

    /// If this fails, each guest falls back to its own search, which reports the cause.
    async fn fill(&self, sources: &Sources, question: Question) {
        let (filled_at, mut guests) =
            (Instant::now(), sources.list(None).await.unwrap_or_default());
        {
            let mut state = self.state();
            state.cluster_size = guests.len();
            if !state.is_due() {
                return;
            }
            guests.retain(|(guest, _)| state.nodes.contains(&guest.node));
        }
        let question = Question { ipv6: true, primary_only: true, ..question };
        let request = FindRequest { question, ..FindRequest::default() };
        let reports = find_among(sources, &request, guests, |_| {}).await.unwrap_or_default();
        self.state().record(reports, filled_at);
    }

    fn state(&self) -> MutexGuard<'_, CacheState> {
        self.0.lock().expect("never poisoned")
    }
}

impl CacheState {
    fn look_up(&mut self, guest: &Guest, now: Instant) -> Option<GuestReport> {
        let is_fresh = self.filled_at.is_some_and(|filled_at| now < filled_at + LIFETIME);
        let report = self.reports.get(&guest.vmid);
        let report = report.filter(|report| is_fresh && report.guest.node == guest.node).cloned();
        if report.is_none() {
            self.misses += 1;
            self.nodes.insert(guest.node.clone());
        }
        report
    }

    fn is_due(&self) -> bool {
        self.misses > MIN_MISSES.max(self.cluster_size / GUESTS_PER_MISS)
    }

    fn record(&mut self, reports: Vec<GuestReport>, filled_at: Instant) {
        self.reports = reports.into_iter().map(|report| (report.guest.vmid, report)).collect();
        (self.filled_at, self.misses) = (Some(filled_at), 0);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn guest(node: &str) -> Guest {
        serde_json::from_value(json!({"vmid": 120, "type": "qemu", "node": node, "tags": []}))
            .unwrap()
    }

    #[test]
    fn the_cache_is_filled_after_ten_misses_and_a_tenth_of_the_cluster() {
        let due_after = |cluster_size| {
            let mut state = CacheState { cluster_size, ..CacheState::default() };
            (1..1000)
                .find(|_| state.look_up(&guest("pve"), Instant::now()).is_none() && state.is_due())
        };
        assert_eq!([0, 30, 1000].map(due_after), [Some(11), Some(11), Some(101)]);
    }

    #[test]
    fn a_report_is_used_for_a_minute_and_while_its_guest_stays_on_its_node() {
        let report = json!({"vmid": 120, "type": "qemu", "node": "pve", "tags": [], "status": "running", "nics": []});
        let (mut state, filled_at) = (CacheState::default(), Instant::now());
        state.record(vec![serde_json::from_value(report).unwrap()], filled_at);
        let is_found = |(node, seconds)| {
            state.look_up(&guest(node), filled_at + Duration::from_secs(seconds)).is_some()
        };
        assert_eq!([("pve", 59), ("pve", 60), ("pve2", 0)].map(is_found), [true, false, false]);
        assert_eq!(state.misses, 2);
    }
}
