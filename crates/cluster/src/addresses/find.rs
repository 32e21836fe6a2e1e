//! Running a search until every guest has an answer or the time is up.

use std::time::Duration;

use pvelink_model::{AddressSource, Guest, GuestReport, GuestStatus, KnownAddress, Question};
use tokio::time::{Instant, sleep_until, timeout};

use super::search::RunningSearch;
use super::sources::GuestList;
use super::{FindError, FindRequest, Sources, answer};

/// How long after the end of a wait a source may still take to give its first answer.
const GRACE: Duration = Duration::from_secs(25);
/// How much longer the API may take once the probe has answered. A live agent needs far less.
const API_GRACE: Duration = Duration::from_secs(1);
/// A wait for several guests that has lasted longer than this probes them again before it ends.
const RECHECK_AFTER: Duration = Duration::from_millis(500);

/// A report for each guest selected, in order of vmid. A guest without an address is no error: its
/// report says why. `progress` sees the reports so far, whenever they change.
pub async fn find(
    sources: &Sources,
    request: &FindRequest,
    progress: impl FnMut(&[GuestReport]),
) -> Result<Vec<GuestReport>, FindError> {
    find_among(sources, request, sources.list(request.selector.vmids()).await?, progress).await
}

/// As [`find`], for a caller that has the list of guests already.
pub async fn find_among(
    sources: &Sources,
    request: &FindRequest,
    mut listed: GuestList,
    progress: impl FnMut(&[GuestReport]),
) -> Result<Vec<GuestReport>, FindError> {
    let guests: Vec<Guest> = listed.iter().map(|(guest, _)| guest.clone()).collect();
    let selected = request.selector.select(&guests)?;
    listed.retain(|(guest, _)| selected.binary_search_by_key(&guest.vmid, |it| it.vmid).is_ok());

    let mut request = request.clone();
    // Read the identities from the first node, because a guest's own node may be unreachable when
    // the wait begins. A search through the API gets them with its first reports.
    let is_probe = matches!(sources, Sources::Probe(..));
    if is_probe && request.wait.is_some() && request.expected.is_empty() {
        request.expected = sources.details(&Vec::from_iter(&selected)).await?;
    }
    let search = RunningSearch::start(sources, &request, listed);
    Ok(run_to_end(sources, &request, search, progress).await)
}

/// Collects reports until every guest has its answer, or the wait is over.
async fn run_to_end(
    sources: &Sources,
    request: &FindRequest,
    mut search: RunningSearch,
    mut progress: impl FnMut(&[GuestReport]),
) -> Vec<GuestReport> {
    let start = Instant::now();
    let end = start + request.wait.unwrap_or_default();
    let mut limit = end + GRACE;
    loop {
        let now = Instant::now();
        let mut reports = answer::apply_rules(search.reports(), request);
        let may_be_stale =
            reports.len() > 1 && request.wait.is_some() && now > start + RECHECK_AFTER;
        let is_settled =
            |it: &GuestReport| is_final(it) || search.cannot_get_address(it.guest.vmid);
        if may_be_stale && reports.iter().all(is_settled) {
            recheck_addresses(sources, request, &mut reports).await;
        }
        if !search.awaits_probe() && (request.wait.is_some() || search.has_probed_address()) {
            limit = limit.min(now.max(end) + API_GRACE);
        }
        let is_over = now >= end && !search.awaits_probe() && !search.awaits_api();
        if reports.iter().all(is_settled) || is_over || now >= limit {
            return answer::finish(reports, request);
        }
        let reported = reports.into_iter().filter(|report| search.has_report(report.guest.vmid));
        progress(&reported.collect::<Vec<_>>());
        tokio::select! {
            () = search.await_events() => {}
            () = sleep_until(if now < end { end.min(now + API_GRACE) } else { limit }) => {}
        }
    }
}

/// Whether a wait may end with this report before its time is up.
pub(super) fn is_final(report: &GuestReport) -> bool {
    report.problem.is_none() && !report.provisional
}

/// Replaces the report of each guest that has given up its address while others were waited for.
async fn recheck_addresses(sources: &Sources, request: &FindRequest, reports: &mut [GuestReport]) {
    let Sources::Probe(nodes, _) = sources else { return };
    let (sources, ipv6) = (Sources::Probe(nodes.clone(), None), request.question.ipv6);
    let mut request = FindRequest { wait: None, ..request.clone() };
    let mut guests = Vec::new();
    request.question.known.clear();
    for report in &*reports {
        let primary = report.chosen_nic().and_then(|nic| nic.primary(ipv6));
        if let Some(address) = primary.filter(|address| address.source == AddressSource::Probe) {
            request.question.known.push(KnownAddress { vmid: report.guest.vmid, ip: address.ip });
            request.expected.extend(report.details.clone().map(|it| (report.guest.vmid, *it)));
            guests.push((report.guest.clone(), report.status));
        }
    }
    let mut search = RunningSearch::start(&sources, &request, guests);
    let _ = timeout(GRACE, search.await_probe()).await;
    for fresh in answer::apply_rules(search.reports(), &request) {
        let is_outdated = |old: &&mut GuestReport| {
            old.guest.vmid == fresh.guest.vmid && old.address(ipv6) != fresh.address(ipv6)
        };
        if let Some(old) = reports.iter_mut().find(is_outdated) {
            // Mark a new address as provisional. Only the running watch can tell whether it is
            // final, and the watch will report it soon.
            let mut addresses = fresh.nics.iter().flat_map(|nic| &nic.addresses);
            let provisional = !addresses.any(|it| it.verified && Some(it.ip) == old.address(ipv6));
            *old = GuestReport { provisional, ..fresh };
        }
    }
}

/// A wait that begins before its guest starts, because a DHCP lease can be seen only while it is
/// being granted. Dropping it ends the wait.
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

    /// As [`find`], with a `wait` that counts from now.
    pub(super) async fn finish(mut self, wait: Duration) -> Vec<GuestReport> {
        self.search.handle_ready_events();
        let request = FindRequest { wait: Some(wait), ..self.request };
        run_to_end(&self.sources, &request, self.search, |_| {}).await
    }
}
