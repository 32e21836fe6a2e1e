//! The tasks of one search, and the latest word on each guest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pvelink_model::{Code, Guest, GuestReport, NodeName, Problem, Question, Status, Vmid};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::hearsay::{self, Hearsay, Informant};
use super::{Request, Sources, answer};

/// While waiting: how often to look for guests that have moved, and to retry a node that failed.
const RELIST: Duration = Duration::from_millis(500);
/// While waiting with a probe: the rest before each question to the API. The guest is probably
/// booting, and each question to its agent then holds one of Proxmox's three workers for 3 s.
const API_REST: Duration = Duration::from_secs(3);

pub(super) struct Search<'a> {
    sources: &'a Sources,
    informant: Option<Arc<Informant>>,
    question: Question,
    api_rest: Duration,
    entries: BTreeMap<Vmid, Entry>,
    sender: UnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
    /// Dropping these ends every watch.
    tasks: JoinSet<()>,
}

struct Entry {
    guest: Guest,
    status: Status,
    /// From the node that the guest is on.
    probed: Option<GuestReport>,
    told: Option<Hearsay>,
    is_being_probed: bool,
    is_being_told: bool,
}

enum Event {
    Listed(Vec<(Guest, Status)>),
    Probed(GuestReport),
    /// The node has stopped speaking of these guests, and why if it failed.
    Ended(NodeName, Vec<Vmid>, Option<pvelink_connect::Error>),
    Told(Hearsay),
}

impl<'a> Search<'a> {
    pub fn start(sources: &'a Sources, request: &Request, guests: Vec<(Guest, Status)>) -> Self {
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
        let mut search =
            Self { sources, informant, question, api_rest, entries, sender, events, tasks };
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
                let message = format!("{} gave no answer; check its load", entry.guest.node);
                GuestReport::failed(
                    entry.guest.clone(),
                    Problem::new(Code::NodeUnreachable, message),
                )
            }
        };
        self.entries.values().map(report).collect()
    }

    pub fn has_heard_of(&self, vmid: Vmid) -> bool {
        self.entries.get(&vmid).is_some_and(|entry| entry.probed.is_some() || entry.told.is_some())
    }

    pub fn awaits_probe(&self) -> bool {
        self.entries.values().any(|entry| entry.is_being_probed && entry.probed.is_none())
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
        matches!(self.sources, Sources::Api(_)) && told.is_some_and(|told| !told.has_source)
    }

    /// Waits for news, and takes in all that has come.
    pub async fn hear(&mut self) {
        let mut event = self.events.recv().await;
        while let Some(next) = event {
            self.handle(next);
            event = self.events.try_recv().ok();
        }
        while self.tasks.try_join_next().is_some() {}
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Listed(mut guests) => {
                guests.retain(|(guest, _)| self.entries.contains_key(&guest.vmid));
                self.follow(guests);
            }
            Event::Probed(report) => {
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

    /// A guest's entry, unless the guest has left `node` since.
    fn entry_on(&mut self, node: &NodeName, vmid: Vmid) -> Option<&mut Entry> {
        self.entries.get_mut(&vmid).filter(|entry| &entry.guest.node == node)
    }

    /// Asks about each guest where it is now, unless that is under way.
    fn follow(&mut self, guests: Vec<(Guest, Status)>) {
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
        let Sources::Probe(nodes, _) = self.sources else { return };
        for (name, vmids) in unprobed {
            let (nodes, question, events) =
                (nodes.clone(), self.question.clone(), self.sender.clone());
            self.tasks.spawn(async move {
                let asked = async {
                    let mut reports = nodes.get(&name).await?.find(vmids.clone(), question);
                    while let Some(report) = reports.next().await? {
                        let _ = events.send(Event::Probed(report));
                    }
                    Ok(())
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

impl Entry {
    fn needs_api(&self) -> bool {
        self.probed.as_ref().map_or(!self.is_being_probed, hearsay::could_help)
    }
}
