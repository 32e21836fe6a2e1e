//! Finding guests' addresses across a cluster.
//!
//! Each node is asked about its own guests. The API is asked only about those that this leaves
//! without an address, so a dead agent cannot hold up a guest that the probe has found.

mod answer;
mod causes;
mod details;
mod hearsay;
mod identity;
mod search;
mod watch;

use std::collections::BTreeMap;
use std::time::Duration;

use pvelink_api::Client;
use pvelink_connect::{NodeProgram, Nodes, Settings};
use pvelink_model::advice::{Advice, Hint};
use pvelink_model::{
    AddressSource, Guest, GuestDetails, GuestReport, GuestStatus, KnownAddress, Question,
    SelectError, Selector, Vmid,
};
use tokio::time::{Instant, sleep_until, timeout};

pub use answer::shared_macs;
pub use causes::{SharedProblem, group_problems};
pub use hearsay::agent::ask_agent;
use search::Search;
pub use watch::Watch;

/// How long past the end of a wait a source may take over its first answer.
const GRACE: Duration = Duration::from_secs(25);
/// How long the API gets once the probe has answers to give. A live agent takes a fraction of it.
const API_GRACE: Duration = Duration::from_secs(1);

pub const DEFAULT_WAIT: &str = "2m";
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// A time to wait, in seconds or with its unit.
pub fn parse_wait(text: &str) -> Result<Duration, String> {
    let time =
        text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)).ok();
    time.filter(|time| *time <= LONGEST_WAIT)
        .ok_or_else(|| "give a time such as 90s or 5m, up to 24h".to_owned())
}

/// A wait that has lasted longer asks once more before it ends.
const FRESH: Duration = Duration::from_millis(500);

/// Whom to ask.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a run has one")]
pub enum Sources {
    Probe(Nodes, Option<Client>),
    /// Only agents and containers can then verify an address.
    Api(Client),
}

#[derive(Clone, Debug, Default)]
pub struct FindRequest {
    pub selector: Selector,
    pub question: Question,
    /// Keep asking for this long, until every guest has a verified address or no source for one.
    pub wait: Option<Duration>,
    /// Accept only an address that a lease, the config or the caller names.
    pub strict: bool,
    /// Where there is no verified address, accept one that is only configured or allocated.
    pub unverified: bool,
    /// The guests that the caller has seen before. For any other vmid, the guest that has it when
    /// the search begins is meant. A guest that takes a vmid later is never reported.
    pub expected: BTreeMap<Vmid, GuestDetails>,
}

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error(transparent)]
    Node(#[from] pvelink_connect::ConnectError),
    #[error(transparent)]
    Api(#[from] pvelink_api::ApiError),
    #[error(transparent)]
    Select(#[from] SelectError),
}

impl Advice for FindError {
    fn hint(&self) -> Hint {
        match self {
            Self::Node(error) => error.hint(),
            Self::Api(error) => error.hint(),
            Self::Select(error) => error.hint(),
        }
    }
}

impl Sources {
    /// Logs in to the first node, if the settings have one.
    pub async fn open(settings: &Settings, program: NodeProgram) -> Result<Self, FindError> {
        Ok(match settings.api() {
            Some(api) if !settings.has_node() => Self::Api(api),
            api => Self::Probe(settings.nodes(program).await?, api),
        })
    }

    /// All guests, or at least those of `vmids`. Only the API gives a status here.
    pub async fn list(
        &self,
        vmids: Option<Vec<Vmid>>,
    ) -> Result<Vec<(Guest, GuestStatus)>, FindError> {
        Ok(match self {
            Self::Probe(nodes, _) => {
                let guests = nodes.get(nodes.first().name()).await?.guests(vmids).await?;
                guests.into_iter().map(|guest| (guest, GuestStatus::Unknown)).collect()
            }
            Self::Api(api) => api
                .skipping_dead_nodes()
                .guests()
                .await?
                .into_iter()
                .map(|it| (it.guest, it.status))
                .collect(),
        })
    }
}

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
    mut listed: Vec<(Guest, GuestStatus)>,
    progress: impl FnMut(&[GuestReport]),
) -> Result<Vec<GuestReport>, FindError> {
    let guests: Vec<Guest> = listed.iter().map(|(guest, _)| guest.clone()).collect();
    let selected = request.selector.select(&guests)?;
    listed.retain(|(guest, _)| selected.binary_search_by_key(&guest.vmid, |it| it.vmid).is_ok());

    let mut request = request.clone();
    // A guest's own node may be out of reach at first. The API's first report has the details.
    if request.wait.is_some()
        && request.expected.is_empty()
        && matches!(sources, Sources::Probe(..))
    {
        request.expected = sources.details(&Vec::from_iter(&selected)).await?;
    }
    Ok(conclude(sources, &request, Search::start(sources, &request, listed), progress).await)
}

/// Listens until every guest has its answer, or the wait is over.
async fn conclude(
    sources: &Sources,
    request: &FindRequest,
    mut search: Search,
    mut progress: impl FnMut(&[GuestReport]),
) -> Vec<GuestReport> {
    let start = Instant::now();
    let end = start + request.wait.unwrap_or_default();
    let mut limit = end + GRACE;
    loop {
        let now = Instant::now();
        let mut reports = answer::compose(search.reports(), request);
        let may_be_stale = reports.len() > 1 && request.wait.is_some() && now > start + FRESH;
        let is_settled = |reports: &[GuestReport]| {
            reports.iter().all(|report| is_final(report) || search.is_hopeless(report.guest.vmid))
        };
        if may_be_stale && is_settled(&reports) {
            confirm(sources, request, &mut reports).await;
        }
        if !search.awaits_probe() && (request.wait.is_some() || search.has_probed_address()) {
            limit = limit.min(now.max(end) + API_GRACE);
        }
        let is_over = now >= end && !search.awaits_probe() && !search.awaits_api();
        if is_settled(&reports) || is_over || now >= limit {
            return answer::finish(reports, request);
        }
        let heard = reports.into_iter().filter(|report| search.has_heard_of(report.guest.vmid));
        progress(&heard.collect::<Vec<_>>());
        tokio::select! {
            () = search.hear() => {}
            () = sleep_until(if now < end { end.min(now + API_GRACE) } else { limit }) => {}
        }
    }
}

/// Whether a wait may end with this report before its time is up.
fn is_final(report: &GuestReport) -> bool {
    report.problem.is_none() && !report.provisional
}

/// Replaces the report of each guest that has given up its address while others were waited for.
async fn confirm(sources: &Sources, request: &FindRequest, reports: &mut [GuestReport]) {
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
    let mut search = Search::start(&sources, &request, guests);
    let _ = timeout(GRACE, search.await_probe()).await;
    for fresh in answer::compose(search.reports(), &request) {
        let is_outdated = |old: &&mut GuestReport| {
            old.guest.vmid == fresh.guest.vmid && old.address(ipv6) != fresh.address(ipv6)
        };
        if let Some(old) = reports.iter_mut().find(is_outdated) {
            // Only the watch can tell whether a new address is final, and it will soon have seen it.
            let mut addresses = fresh.nics.iter().flat_map(|nic| &nic.addresses);
            let provisional = !addresses.any(|it| it.verified && Some(it.ip) == old.address(ipv6));
            *old = GuestReport { provisional, ..fresh };
        }
    }
}
