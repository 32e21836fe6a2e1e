//! One search for all the guests of some nodes, which spares a large refresh a search for each.
//!
//! Each search asks every port of the bridge for a second holder, and waits for IPv6. A census
//! does both once. Terraform does not say which guests it will refresh, so a census starts when a
//! fair share have been, and nothing waits for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use pvelink_cluster::addresses::{FindRequest, Sources, find_among};
use pvelink_cluster::guest::GuestPath;
use pvelink_connect::Nodes;
use pvelink_model::{GuestReport, NodeName, Question, Vmid};
use tokio::time::Instant;

/// Terraform refreshes this many at once, so a census would come too late for them.
const FEW: usize = 10;
/// A census is due once one in this many of the cluster's guests has had to do without.
const SHARE: usize = 10;
/// How long its reports stand.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Census(Arc<Mutex<Tally>>);

#[derive(Default)]
struct Tally {
    reports: BTreeMap<Vmid, GuestReport>,
    began: Option<Instant>,
    /// How many guests have found no report since, and the nodes of all that ever did.
    misses: usize,
    nodes: BTreeSet<NodeName>,
    /// How many guests the cluster has. 0 until they have been listed.
    size: usize,
    is_under_way: bool,
}

impl Census {
    /// What the probe has lately said of a guest, in both families and without its known address.
    pub fn report(
        &self,
        guest: &GuestPath,
        nodes: Nodes,
        question: Question,
    ) -> Option<GuestReport> {
        let mut tally = self.tally();
        let report = tally.look_up(guest, Instant::now());
        if tally.is_due() && !std::mem::replace(&mut tally.is_under_way, true) {
            let census = self.clone();
            tokio::spawn(async move {
                census.take(&Sources::Probe(nodes, None), question).await;
                census.tally().is_under_way = false;
            });
        }
        report
    }

    /// A failure leaves each guest to its own search, which will name the cause.
    async fn take(&self, sources: &Sources, question: Question) {
        let (began, mut guests) = (Instant::now(), sources.list(None).await.unwrap_or_default());
        {
            let mut tally = self.tally();
            tally.size = guests.len();
            if !tally.is_due() {
                return;
            }
            guests.retain(|(guest, _)| tally.nodes.contains(&guest.node));
        }
        let question = Question { ipv6: true, primary_only: true, ..question };
        let request = FindRequest { question, ..FindRequest::default() };
        let reports = find_among(sources, &request, guests, |_| {}).await.unwrap_or_default();
        self.tally().record(reports, began);
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().expect("never poisoned")
    }
}

impl Tally {
    fn look_up(&mut self, guest: &GuestPath, now: Instant) -> Option<GuestReport> {
        let stands = self.began.is_some_and(|began| now < began + LIFETIME);
        let report = self.reports.get(&guest.vmid);
        let report = report.filter(|report| stands && report.guest.node == guest.node).cloned();
        if report.is_none() {
            self.misses += 1;
            self.nodes.insert(guest.node.clone());
        }
        report
    }

    fn is_due(&self) -> bool {
        self.misses > FEW.max(self.size / SHARE)
    }

    fn record(&mut self, reports: Vec<GuestReport>, began: Instant) {
        self.reports = reports.into_iter().map(|report| (report.guest.vmid, report)).collect();
        (self.began, self.misses) = (Some(began), 0);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn path(node: &str) -> GuestPath {
        GuestPath { node: node.parse().unwrap(), vmid: 120.try_into().unwrap() }
    }

    #[test]
    fn a_census_is_due_after_ten_guests_and_a_tenth_of_the_cluster() {
        let due_after = |size| {
            let mut tally = Tally { size, ..Tally::default() };
            (1..1000)
                .find(|_| tally.look_up(&path("pve"), Instant::now()).is_none() && tally.is_due())
        };
        assert_eq!([0, 30, 1000].map(due_after), [Some(11), Some(11), Some(101)]);
    }

    #[test]
    fn a_report_stands_for_a_minute_and_while_its_guest_stays_on_its_node() {
        let report = json!({"vmid": 120, "type": "qemu", "node": "pve", "tags": [], "status": "running", "nics": []});
        let (mut tally, began) = (Tally::default(), Instant::now());
        tally.record(vec![serde_json::from_value(report).unwrap()], began);
        let is_found = |(node, seconds)| {
            tally.look_up(&path(node), began + Duration::from_secs(seconds)).is_some()
        };
        assert_eq!([("pve", 59), ("pve", 60), ("pve2", 0)].map(is_found), [true, false, false]);
        assert_eq!(tally.misses, 2);
    }
}
