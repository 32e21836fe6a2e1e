//! The background tasks of one search, and the latest report on each guest.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryReadyChunksError, TryStreamExt};
use pvelink_connect::NodeClient;
use pvelink_model::{
    Guest, GuestReport, GuestStatus, NodeName, Problem, ProblemCode, Question, Vmid,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::api_source::{self, ApiReport, ApiSource};
use super::identity::{ExpectedGuest, attach_current_details};
use super::sources::GuestList;
use super::{FindRequest, Sources, answer};

/// While waiting: how often to look for guests that have moved, and to retry a node that failed.
const RELIST_INTERVAL: Duration = Duration::from_millis(500);
/// While waiting with a probe: the delay before each call to the API. The guest is probably
/// booting, and each call to its agent then blocks one of Proxmox's three workers for 3 s.
const API_DELAY: Duration = Duration::from_secs(3);
/// The most reports whose configs are read in one call.
const MAX_BATCH: usize = 256;

pub(super) struct RunningSearch {
    sources: Sources,
    api_source: Option<Arc<ApiSource>>,
    question: Question,
    api_delay: Duration,
    entries: BTreeMap<Vmid, GuestEntry>,
    expected: BTreeMap<Vmid, ExpectedGuest>,
    /// Whether each report of a node is checked against the guest's config. That takes a round
    /// trip, which a single pass right after the listing can do without.
    checks_identity: bool,
    sender: UnboundedSender<SearchEvent>,
    events: UnboundedReceiver<SearchEvent>,
    /// Dropping these ends every watch.
    tasks: JoinSet<()>,
}

struct GuestEntry {
    guest: Guest,
    status: GuestStatus,
    /// From the node that the guest is on.
    probed: Option<GuestReport>,
    from_api: Option<ApiReport>,
    is_being_probed: bool,
    is_asking_api: bool,
}

enum SearchEvent {
    Listed(GuestList),
    Probed(GuestReport),
    /// The node will send no more reports on these guests. The error is there if it failed.
    Ended(NodeName, Vec<Vmid>, Option<pvelink_connect::ConnectError>),
    FromApi(ApiReport),
}

impl RunningSearch {
    pub fn start(sources: &Sources, request: &FindRequest, guests: GuestList) -> Self {
        let question = Question { watch: request.wait.is_some(), ..request.question.clone() };
        let (api, api_delay) = match sources {
            Sources::Probe(_, api) => {
                (api.as_ref(), API_DELAY.min(request.wait.unwrap_or_default() / 2))
            }
            Sources::Api(api) => (Some(api), Duration::ZERO),
        };
        let api_source = api.map(|api| Arc::new(ApiSource::new(api.clone(), question.clone())));
        let (sender, events) = unbounded_channel();
        let (entries, tasks) = Default::default();
        let identity = |(guest, _): &(Guest, GuestStatus)| {
            let details = request.expected.get(&guest.vmid).cloned();
            (guest.vmid, ExpectedGuest::new(guest.clone(), details))
        };
        let mut search = Self {
            sources: sources.clone(),
            expected: guests.iter().map(identity).collect(),
            checks_identity: question.watch || !request.expected.is_empty(),
            api_source,
            question,
            api_delay,
            entries,
            sender,
            events,
            tasks,
        };
        if search.question.watch {
            search.keep_listing(guests.iter().map(|(guest, _)| guest.vmid).collect());
        }
        search.ask_about(guests);
        search
    }

    pub fn reports(&self) -> Vec<GuestReport> {
        let report = |entry: &GuestEntry| match (&entry.probed, &entry.from_api) {
            (Some(probed), Some(from_api)) => {
                api_source::merge(probed, &from_api.report, self.question.ipv6)
            }
            (Some(probed), None) => probed.clone(),
            (None, Some(from_api)) => from_api.report.clone(),
            (None, None) => {
                let message = format!("{} gave no answer", entry.guest.node);
                let problem = Problem::new(ProblemCode::NodeUnreachable, message);
                GuestReport::failed(entry.guest.clone(), problem.fix("check its load"))
            }
        };
        let checked =
            |(vmid, entry)| self.expected[vmid].replaced_report().unwrap_or_else(|| report(entry));
        self.entries.iter().map(checked).collect()
    }

    pub fn has_report(&self, vmid: Vmid) -> bool {
        self.entries.get(&vmid).is_some_and(|it| it.probed.is_some() || it.from_api.is_some())
    }

    pub fn awaits_probe(&self) -> bool {
        self.entries.values().any(|entry| entry.is_being_probed && entry.probed.is_none())
    }

    /// Waits until every guest's node has reported on it, or has failed.
    pub async fn await_probe(&mut self) {
        while self.awaits_probe() {
            self.await_events().await;
        }
    }

    /// Whether a guest that needs the API still lacks the API's first complete report.
    pub fn awaits_api(&self) -> bool {
        self.entries.values().any(|entry| {
            let is_incomplete = entry.from_api.as_ref().is_none_or(|it| !it.is_complete);
            is_incomplete && entry.is_asking_api && entry.needs_api()
        })
    }

    pub fn has_probed_address(&self) -> bool {
        self.entries.values().flat_map(|entry| &entry.probed).any(|report| report.problem.is_none())
    }

    /// Whether no wait could bring this guest an address.
    pub fn cannot_get_address(&self, vmid: Vmid) -> bool {
        let from_api = self.entries.get(&vmid).and_then(|entry| entry.from_api.as_ref());
        self.expected.get(&vmid).is_some_and(ExpectedGuest::is_replaced)
            || matches!(self.sources, Sources::Api(_))
                && from_api.is_some_and(|from_api| !from_api.has_source)
    }

    /// Waits for an event, and handles all that have arrived.
    pub async fn await_events(&mut self) {
        if let Some(event) = self.events.recv().await {
            self.handle(event);
        }
        self.handle_ready_events();
    }

    /// Handles the events that have arrived, without waiting.
    pub fn handle_ready_events(&mut self) {
        while let Ok(event) = self.events.try_recv() {
            self.handle(event);
        }
        while self.tasks.try_join_next().is_some() {}
    }

    fn handle(&mut self, event: SearchEvent) {
        match event {
            SearchEvent::Listed(mut guests) => {
                guests.retain(|(guest, _)| self.entries.contains_key(&guest.vmid));
                self.ask_about(guests);
                // Ask again, so that the API's last report on a guest that has left the list is
                // replaced.
                for vmid in self.entries.keys().copied().collect::<Vec<_>>() {
                    self.ask_api(vmid);
                }
            }
            SearchEvent::Probed(report) => {
                self.check_identity(&report);
                let vmid = report.guest.vmid;
                if let Some(entry) = self.entry_on(&report.guest.node, vmid) {
                    entry.probed = Some(report);
                    self.ask_api(vmid);
                }
            }
            SearchEvent::Ended(node, vmids, error) => {
                let failure = error.map(|error| answer::unreachable(&error));
                for vmid in vmids {
                    let Some(entry) = self.entry_on(&node, vmid) else { continue };
                    entry.is_being_probed = false;
                    if failure.is_some() || entry.probed.is_none() {
                        let problem = failure.clone().unwrap_or_else(Problem::moved);
                        entry.probed = Some(GuestReport::failed(entry.guest.clone(), problem));
                        self.ask_api(vmid);
                    }
                }
            }
            SearchEvent::FromApi(from_api) => {
                self.check_identity(&from_api.report);
                let guest = &from_api.report.guest;
                if let Some(entry) = self.entry_on(&guest.node, guest.vmid) {
                    entry.is_asking_api = !from_api.is_complete;
                    if from_api.is_complete || entry.from_api.is_none() {
                        entry.from_api = Some(from_api);
                    }
                }
            }
        }
    }

    fn check_identity(&mut self, report: &GuestReport) {
        if let Some(identity) = self.expected.get_mut(&report.guest.vmid) {
            identity.check(report);
        }
    }

    /// A guest's entry, unless the guest has left `node` since.
    fn entry_on(&mut self, node: &NodeName, vmid: Vmid) -> Option<&mut GuestEntry> {
        self.entries.get_mut(&vmid).filter(|entry| &entry.guest.node == node)
    }

    /// Starts asking about each guest on its current node, unless that is under way.
    fn ask_about(&mut self, guests: GuestList) {
        let mut unprobed = BTreeMap::<NodeName, Vec<Vmid>>::new();
        for (guest, status) in guests {
            let (vmid, node) = (guest.vmid, guest.node.clone());
            let earlier = self.entries.remove(&vmid).filter(|entry| entry.guest.node == node);
            let mut entry = if let Some(earlier) = earlier {
                GuestEntry { guest, status, ..earlier }
            } else {
                let (probed, from_api, is_being_probed, is_asking_api) = Default::default();
                GuestEntry { guest, status, probed, from_api, is_being_probed, is_asking_api }
            };
            if matches!(self.sources, Sources::Probe(..))
                && !std::mem::replace(&mut entry.is_being_probed, true)
            {
                unprobed.entry(node).or_default().push(vmid);
            }
            self.entries.insert(vmid, entry);
            self.ask_api(vmid);
        }
        let Sources::Probe(nodes, _) = &self.sources else { return };
        let checks_identity = self.checks_identity;
        for (name, vmids) in unprobed {
            let (nodes, question, events) =
                (nodes.clone(), self.question.clone(), self.sender.clone());
            self.tasks.spawn(async move {
                let asked = async {
                    let node = nodes.get(&name).await?;
                    probe(&node, vmids.clone(), question, checks_identity, &events).await
                };
                let error = asked.await.err();
                let _ = events.send(SearchEvent::Ended(name, vmids, error));
            });
        }
    }

    /// Asks the API about a guest, if that could help and is not under way.
    fn ask_api(&mut self, vmid: Vmid) {
        let Some(api_source) = self.api_source.clone() else { return };
        let Some(entry) = self.entries.get_mut(&vmid) else { return };
        if !entry.needs_api() {
            // Drop the API's report. It would be out of date by the time it was needed again.
            entry.from_api = None;
        } else if !std::mem::replace(&mut entry.is_asking_api, true) {
            let (guest, status, delay, events) =
                (entry.guest.clone(), entry.status, self.api_delay, self.sender.clone());
            self.tasks.spawn(async move {
                sleep(delay).await;
                let send = |from_api| drop(events.send(SearchEvent::FromApi(from_api)));
                api_source.ask(guest, status, send).await;
            });
        }
    }

    /// Follows guests as they start and migrate.
    fn keep_listing(&mut self, vmids: Vec<Vmid>) {
        let (sources, events) = (self.sources.clone(), self.sender.clone());
        self.tasks.spawn(async move {
            loop {
                sleep(RELIST_INTERVAL).await;
                match sources.list(Some(vmids.clone())).await {
                    Ok(guests) => drop(events.send(SearchEvent::Listed(guests))),
                    Err(error) => tracing::info!("cannot list the guests: {error}"),
                }
            }
        });
    }
}

/// Sends each report of `node` to `events`, until the node ends the search.
async fn probe(
    node: &NodeClient,
    vmids: Vec<Vmid>,
    question: Question,
    checks_identity: bool,
    events: &UnboundedSender<SearchEvent>,
) -> Result<(), pvelink_connect::ConnectError> {
    let reports = stream::try_unfold(node.find(vmids, question), |mut reports| async move {
        reports.next().await.map(|next| Some((next?, reports)))
    });
    // Reports that come together share one reading of the configs.
    let mut batches = pin!(reports.try_ready_chunks(MAX_BATCH));
    while let Some(batch) = batches.next().await {
        let mut batch = batch.map_err(|TryReadyChunksError(_, error)| error)?;
        if checks_identity {
            attach_current_details(node, &mut batch).await?;
        }
        for report in batch {
            let _ = events.send(SearchEvent::Probed(report));
        }
    }
    Ok(())
}

impl GuestEntry {
    fn needs_api(&self) -> bool {
        self.probed.as_ref().map_or(!self.is_being_probed, api_source::api_could_help)
    }
}
