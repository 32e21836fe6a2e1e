//! The tasks of one search, and the latest word on each guest.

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

use super::hearsay::{self, Hearsay, Informant};
use super::identity::{Identity, identify};
use super::{FindRequest, Sources, answer};

/// While waiting: how often to look for guests that have moved, and to retry a node that failed.
const RELIST: Duration = Duration::from_millis(500);
/// While waiting with a probe: the rest before each question to the API. The guest is probably
/// booting, and each question to its agent then holds one of Proxmox's three workers for 3 s.
const API_REST: Duration = Duration::from_secs(3);
/// The most reports that are identified together.
const BATCH: usize = 256;

pub(super) struct Search {
    sources: Sources,
    informant: Option<Arc<Informant>>,
    question: Question,
    api_rest: Duration,
    entries: BTreeMap<Vmid, Entry>,
    identities: BTreeMap<Vmid, Identity>,
    /// Whether each report of a node is checked against the guest's config. That takes a round
    /// trip, which a single pass right after the listing can do without.
    identifies: bool,
    sender: UnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
    /// Dropping these ends every watch.
    tasks: JoinSet<()>,
}

struct Entry {
    guest: Guest,
    status: GuestStatus,
    /// From the node that the guest is on.
    probed: Option<GuestReport>,
    told: Option<Hearsay>,
    is_being_probed: bool,
    is_being_told: bool,
}

enum Event {
    Listed(Vec<(Guest, GuestStatus)>),
    Probed(GuestReport),
    /// The node has stopped speaking of these guests, and why if it failed.
    Ended(NodeName, Vec<Vmid>, Option<pvelink_connect::ConnectError>),
    Told(Hearsay),
}

impl Search {
    pub fn start(
        sources: &Sources,
        request: &FindRequest,
        guests: Vec<(Guest, GuestStatus)>,
    ) -> Self {
        let question = Question { watch: request.wait.is_some(), ..request.question.clone() };
        let (api, api_rest) = match sources {
            Sources::Probe(_, api) => {
                (api.as_ref(), API_REST.min(request.wait.unwrap_or_default() / 2))
            }
            Sources::Api(api) => (Some(api), Duration::ZERO),
        };
        let informant = api.map(|api| Arc::new(Informant::new(api.clone(), question.clone())));
        let (sender, events) = unbounded_channel();
        let (entries, tasks) = Default::default();
        let identity = |(guest, _): &(Guest, GuestStatus)| {
            (guest.vmid, Identity::new(guest.clone(), request.expected.get(&guest.vmid).cloned()))
        };
        let mut search = Self {
            sources: sources.clone(),
            identities: guests.iter().map(identity).collect(),
            identifies: question.watch || !request.expected.is_empty(),
            informant,
            question,
            api_rest,
            entries,
            sender,
            events,
            tasks,
        };
        if search.question.watch {
            search.keep_listing(guests.iter().map(|(guest, _)| guest.vmid).collect());
        }
        search.follow(guests);
        search
    }

    pub fn reports(&self) -> Vec<GuestReport> {
        let report = |entry: &Entry| match (&entry.probed, &entry.told) {
            (Some(probed), Some(told)) => hearsay::merge(probed, &told.report, self.question.ipv6),
            (Some(probed), None) => probed.clone(),
            (None, Some(told)) => told.report.clone(),
            (None, None) => {
                let message = format!("{} gave no answer", entry.guest.node);
                GuestReport::failed(
                    entry.guest.clone(),
                    Problem::new(ProblemCode::NodeUnreachable, message).fix("check its load"),
                )
            }
        };
        let own =
            |(vmid, entry)| self.identities[vmid].final_report().unwrap_or_else(|| report(entry));
        self.entries.iter().map(own).collect()
    }

    pub fn has_heard_of(&self, vmid: Vmid) -> bool {
        self.entries.get(&vmid).is_some_and(|entry| entry.probed.is_some() || entry.told.is_some())
    }

    pub fn awaits_probe(&self) -> bool {
        self.entries.values().any(|entry| entry.is_being_probed && entry.probed.is_none())
    }

    /// Waits until every guest's node has spoken of it, or has failed.
    pub async fn await_probe(&mut self) {
        while self.awaits_probe() {
            self.hear().await;
        }
    }

    /// Whether the API has yet to say its first whole word on a guest.
    pub fn awaits_api(&self) -> bool {
        let is_unheard = |entry: &&Entry| entry.told.as_ref().is_none_or(|told| !told.is_complete);
        self.entries
            .values()
            .filter(is_unheard)
            .any(|entry| entry.is_being_told && entry.needs_api())
    }

    pub fn has_probed_address(&self) -> bool {
        self.entries.values().flat_map(|entry| &entry.probed).any(|report| report.problem.is_none())
    }

    /// Whether no wait could bring this guest an address.
    pub fn is_hopeless(&self, vmid: Vmid) -> bool {
        let told = self.entries.get(&vmid).and_then(|entry| entry.told.as_ref());
        self.identities.get(&vmid).is_some_and(Identity::is_replaced)
            || matches!(self.sources, Sources::Api(_)) && told.is_some_and(|told| !told.has_source)
    }

    /// Waits for news, and takes in all that has come.
    pub async fn hear(&mut self) {
        if let Some(event) = self.events.recv().await {
            self.handle(event);
        }
        self.catch_up();
    }

    /// Takes in all the news that has come.
    pub fn catch_up(&mut self) {
        while let Ok(event) = self.events.try_recv() {
            self.handle(event);
        }
        while self.tasks.try_join_next().is_some() {}
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Listed(mut guests) => {
                guests.retain(|(guest, _)| self.entries.contains_key(&guest.vmid));
                self.follow(guests);
                // What the API last said of a guest that is no longer listed must not stand.
                for vmid in self.entries.keys().copied().collect::<Vec<_>>() {
                    self.consult(vmid);
                }
            }
            Event::Probed(report) => {
                self.check_identity(&report);
                let vmid = report.guest.vmid;
                if let Some(entry) = self.entry_on(&report.guest.node, vmid) {
                    entry.probed = Some(report);
                    self.consult(vmid);
                }
            }
            Event::Ended(node, vmids, error) => {
                let failure = error.map(|error| answer::unreachable(&error));
                for vmid in vmids {
                    let Some(entry) = self.entry_on(&node, vmid) else { continue };
                    entry.is_being_probed = false;
                    if failure.is_some() || entry.probed.is_none() {
                        let problem = failure.clone().unwrap_or_else(Problem::moved);
                        entry.probed = Some(GuestReport::failed(entry.guest.clone(), problem));
                        self.consult(vmid);
                    }
                }
            }
            Event::Told(told) => {
                self.check_identity(&told.report);
                if let Some(entry) = self.entry_on(&told.report.guest.node, told.report.guest.vmid)
                {
                    entry.is_being_told = !told.is_complete;
                    if told.is_complete || entry.told.is_none() {
                        entry.told = Some(told);
                    }
                }
            }
        }
    }

    fn check_identity(&mut self, report: &GuestReport) {
        if let Some(identity) = self.identities.get_mut(&report.guest.vmid) {
            identity.check(report);
        }
    }

    /// A guest's entry, unless the guest has left `node` since.
    fn entry_on(&mut self, node: &NodeName, vmid: Vmid) -> Option<&mut Entry> {
        self.entries.get_mut(&vmid).filter(|entry| &entry.guest.node == node)
    }

    /// Asks about each guest where it is now, unless that is under way.
    fn follow(&mut self, guests: Vec<(Guest, GuestStatus)>) {
        let mut unprobed = BTreeMap::<NodeName, Vec<Vmid>>::new();
        for (guest, status) in guests {
            let (vmid, node) = (guest.vmid, guest.node.clone());
            let mut entry =
                match self.entries.remove(&vmid).filter(|entry| entry.guest.node == node) {
                    Some(entry) => Entry { guest, status, ..entry },
                    None => Entry {
                        guest,
                        status,
                        probed: None,
                        told: None,
                        is_being_probed: false,
                        is_being_told: false,
                    },
                };
            if matches!(self.sources, Sources::Probe(..))
                && !std::mem::replace(&mut entry.is_being_probed, true)
            {
                unprobed.entry(node).or_default().push(vmid);
            }
            self.entries.insert(vmid, entry);
            self.consult(vmid);
        }
        let Sources::Probe(nodes, _) = &self.sources else { return };
        let identifies = self.identifies;
        for (name, vmids) in unprobed {
            let (nodes, question, events) =
                (nodes.clone(), self.question.clone(), self.sender.clone());
            self.tasks.spawn(async move {
                let asked = async {
                    probe(&nodes.get(&name).await?, vmids.clone(), question, identifies, &events)
                        .await
                };
                let error = asked.await.err();
                let _ = events.send(Event::Ended(name, vmids, error));
            });
        }
    }

    /// Asks the API about a guest, if that could help and is not under way.
    fn consult(&mut self, vmid: Vmid) {
        let (Some(informant), Some(entry)) = (self.informant.clone(), self.entries.get_mut(&vmid))
        else {
            return;
        };
        if !entry.needs_api() {
            // It would be out of date by the time that it was needed again.
            entry.told = None;
        } else if !std::mem::replace(&mut entry.is_being_told, true) {
            let (guest, status, rest, events) =
                (entry.guest.clone(), entry.status, self.api_rest, self.sender.clone());
            self.tasks.spawn(async move {
                sleep(rest).await;
                informant.ask(guest, status, |told| drop(events.send(Event::Told(told)))).await;
            });
        }
    }

    /// Follows guests as they start and migrate.
    fn keep_listing(&mut self, vmids: Vec<Vmid>) {
        let (sources, events) = (self.sources.clone(), self.sender.clone());
        self.tasks.spawn(async move {
            loop {
                sleep(RELIST).await;
                match sources.list(Some(vmids.clone())).await {
                    Ok(guests) => drop(events.send(Event::Listed(guests))),
                    Err(error) => tracing::info!("cannot list the guests: {error}"),
                }
            }
        });
    }
}

/// Passes on what `node` reports, until it has no more to say.
async fn probe(
    node: &NodeClient,
    vmids: Vec<Vmid>,
    question: Question,
    identifies: bool,
    events: &UnboundedSender<Event>,
) -> Result<(), pvelink_connect::ConnectError> {
    let reports = stream::try_unfold(node.find(vmids, question), |mut reports| async move {
        reports.next().await.map(|next| Some((next?, reports)))
    });
    // Reports that come together share one reading of the configs.
    let mut batches = pin!(reports.try_ready_chunks(BATCH));
    while let Some(batch) = batches.next().await {
        let mut batch = batch.map_err(|TryReadyChunksError(_, error)| error)?;
        if identifies {
            identify(node, &mut batch).await?;
        }
        for report in batch {
            let _ = events.send(Event::Probed(report));
        }
    }
    Ok(())
}

impl Entry {
    fn needs_api(&self) -> bool {
        self.probed.as_ref().map_or(!self.is_being_probed, hearsay::could_help)
    }
}
