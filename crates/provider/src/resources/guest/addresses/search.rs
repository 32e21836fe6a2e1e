//! When to wait for a guest's addresses, and what a refresh keeps.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use pvelink_api::Client;
use pvelink_cluster::addresses::{
    FindError, FindRequest, Sources, Watch, ask_agent, find, find_among,
};
use pvelink_cluster::guest::qemu::setting::parts;
use pvelink_cluster::guest::{GuestPath, GuestState};
use pvelink_model::{
    GuestConfig, GuestDetails, GuestKind, GuestReport, GuestStatus, KnownAddress, Mac,
    PrimaryReason, ProblemCode, Question, Selector,
};
use pvelink_tfplugin::{Call, Diagnostic, Value};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::{ADDRESSES, Listener};
use crate::resources::guest::field::parsed;
use crate::resources::guest::group::Group;
use crate::resources::guest::{Guest, noun};
use crate::{Context, wording::reworded};

/// How long a guest that has moved to another network gets to give up its old address.
const RENEWAL: Duration = Duration::from_secs(10);

/// A search for the addresses of one VM or container.
pub struct Search<'a> {
    context: &'a Context,
    vm: &'a GuestState,
    kind: GuestKind,
    table: &'static Group,
    config: GuestConfig,
    arguments: &'a Value,
    /// One answer of the agent serves both families.
    told: OnceCell<GuestReport>,
    /// Its report in the census, looked up once for both families.
    counted: OnceCell<Option<GuestReport>>,
    /// The node's first answer, which may do for the other family too.
    probed: OnceCell<Answer>,
}

/// What a search said: a report, or why there is none.
type Answer = Result<GuestReport, String>;

impl<'a> Search<'a> {
    pub fn of<G: Guest>(guest: &'a G, vm: &'a GuestState, arguments: &'a Value) -> Self {
        Self::new(guest.context(), G::KIND, G::table(), vm, arguments)
    }

    pub(super) fn new(
        context: &'a Context,
        kind: GuestKind,
        table: &'static Group,
        vm: &'a GuestState,
        arguments: &'a Value,
    ) -> Self {
        let config = GuestConfig::from_keys(kind, &vm.config.keys).unwrap_or_default();
        let (told, counted, probed) = Default::default();
        Self { context, vm, kind, table, config, arguments, told, counted, probed }
    }

    fn guest(&self) -> String {
        format!("{} {}", noun(self.kind), self.vm.path.vmid)
    }

    fn is_on(&self, name: &str) -> bool {
        self.table.is_on(self.arguments, name)
    }

    fn is_skipped(&self, ipv6: bool) -> bool {
        !self.is_on("define_connection_info")
            || self.is_on(if ipv6 { "skip_ipv6" } else { "skip_ipv4" })
    }

    /// What cloud-init or a container is told for the first NIC, if Proxmox does the telling.
    fn ipconfig(&self, ipv6: bool) -> Option<String> {
        let vm = self.vm;
        let is_custom = parts("cicustom", vm.get("cicustom").unwrap_or("")).contains_key("network");
        let (nic, told) = (vm.get("net0")?, vm.get("ipconfig0"));
        let text = match self.kind {
            GuestKind::Qemu => told.filter(|_| vm.has_cloud_init() && !is_custom)?,
            GuestKind::Lxc => nic,
        };
        Some(parts("ipconfig0", text).remove(if ipv6 { "ip6" } else { "ip" }).unwrap_or_default())
    }

    fn configured(&self, ipv6: bool) -> Option<IpAddr> {
        self.ipconfig(ipv6)?.parse::<IpNet>().ok().map(|net| net.addr())
    }

    /// Whether an address of this family is asked for, or else only taken if it is there.
    fn is_wanted(&self, ipv6: bool) -> bool {
        let says = |ipv6| self.ipconfig(ipv6).is_some_and(|ip| !ip.is_empty());
        let is_ipv6_only =
            self.is_on("skip_ipv4") || says(true) && !says(false) && !self.is_on("skip_ipv6");
        if ipv6 { is_ipv6_only || self.is_on("wait_for_ipv6") } else { !is_ipv6_only }
    }

    /// Whether to look for an address that nobody waits for: not if `ipconfig0` leaves it out.
    fn is_likely(&self, ipv6: bool) -> bool {
        self.ipconfig(ipv6).is_none_or(|ip| !ip.is_empty())
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(
            parsed(self.table.argument(self.arguments, "agent_timeout")).unwrap_or(0),
        )
    }

    /// What is waited for, in order: one question for each family at most.
    fn awaited(&self) -> Vec<Question> {
        let mut port = parsed(&self.arguments["wait_for_port"]);
        let wanted =
            [false, true].into_iter().filter(|it| !self.is_skipped(*it) && self.is_wanted(*it));
        let questions =
            wanted.map(|ipv6| Question { ipv6, port: port.take(), ..Question::default() });
        questions.filter(|it| it.port.is_some() || self.configured(it.ipv6).is_none()).collect()
    }

    /// For a guest that is about to be started. A failure is left for [`Self::wait`] to name.
    pub(super) async fn listen(&self) -> Vec<Watch> {
        let mut watches = Vec::new();
        for question in self.awaited().into_iter().filter(|_| self.first_nic().is_some()) {
            let Some(Ok(nodes)) = self.context.nodes().await else { break };
            let Ok(request) = self.request(question, Some(self.timeout())) else { break };
            watches.extend(
                Watch::begin(Sources::Probe(nodes, self.agent()), request, self.listed()).await,
            );
        }
        watches
    }

    /// For a guest that has just been made or changed. It waits only for a source that can answer.
    /// `has_moved` says whether the NIC of that key was on another bridge or VLAN in `prior`.
    pub async fn wait(
        &self,
        prior: &Value,
        has_moved: impl Fn(&str) -> bool,
        listener: &Listener,
        call: &Call,
    ) -> [Option<IpAddr>; 2] {
        let has_moved = self.first_nic().is_some_and(|key| has_moved(&key));
        let end = Instant::now() + self.timeout();
        let mut found = [None, None];
        for ipv6 in
            [false, true].into_iter().filter(|ipv6| self.vm.running && !self.is_skipped(*ipv6))
        {
            let configured = self.configured(ipv6);
            let question = self.awaited().into_iter().find(|question| question.ipv6 == ipv6);
            found[usize::from(ipv6)] = if let Some(question) = question {
                let last = parsed(&prior[ADDRESSES[usize::from(ipv6)]]);
                let stale = last.filter(|_| has_moved && configured.is_none());
                let answer = self.wait_until(end, question, stale, listener, call).await;
                let address = address(&answer, ipv6);
                if address.is_none() {
                    self.complain(&answer, ipv6, call);
                }
                configured.or(address)
            } else if configured.is_none() && self.is_likely(ipv6) && found[0].is_some() {
                address(&self.ask_once(ipv6, false).await, ipv6)
            } else {
                configured
            };
        }
        found
    }

    /// A guest answers for its `stale` address until it notices that its network is another.
    async fn wait_until(
        &self,
        end: Instant,
        question: Question,
        stale: Option<IpAddr>,
        listener: &Listener,
        call: &Call,
    ) -> Answer {
        let believed = end.min(Instant::now() + RENEWAL);
        loop {
            let left = end.saturating_duration_since(Instant::now());
            let answer = if let Some(watch) = listener.take(&question) {
                self.own(Ok(watch.finish(left).await))
            } else {
                self.search(question.clone(), self.agent(), self.first_nic().map(|_| left)).await
            };
            let Some(ip) = address(&answer, question.ipv6).filter(|ip| Some(*ip) == stale) else {
                return answer;
            };
            if Instant::now() >= believed {
                call.report(Diagnostic::warning(format!(
                    "{} has kept the address {ip} on its new network\n\
                     fix: if it belongs to the old one, renew the guest's lease or reboot it",
                    self.guest()
                )));
                return answer;
            }
            sleep(RENEWAL / 40).await;
        }
    }

    fn complain(&self, answer: &Answer, ipv6: bool, call: &Call) {
        let is_closed = code(answer) == Some(ProblemCode::PortClosed);
        let what = match (is_closed || self.configured(ipv6).is_some(), ipv6) {
            (true, _) => "does not accept on its port",
            (false, true) => "has no IPv6 address",
            (false, false) => "has no address",
        };
        let message = format!("{} {what}\n{}", self.guest(), reason(answer));
        let is_required = self.is_on("require_address");
        call.report(if is_required {
            Diagnostic::error(message)
        } else {
            Diagnostic::warning(message)
        });
    }

    /// For a refresh, which asks once and does not wait.
    pub async fn check(&self, call: &Call) -> [Option<IpAddr>; 2] {
        // A search for IPv6 finds the IPv4 address on its way.
        let ipv6 = self.check_family(true, call).await;
        [self.check_family(false, call).await, ipv6]
    }

    async fn check_family(&self, ipv6: bool, call: &Call) -> Option<IpAddr> {
        if !self.vm.running || self.is_skipped(ipv6) {
            return None;
        }
        let guest = self.guest();
        let last: Option<IpAddr> = parsed(&self.arguments[ADDRESSES[usize::from(ipv6)]]);
        let configured = self.configured(ipv6);
        if configured.is_some() || last.is_none() && !self.is_wanted(ipv6) && !self.is_likely(ipv6)
        {
            return configured;
        }
        let matters = last.is_some() || self.is_wanted(ipv6);
        // It was taken without the last address in mind, so it may only confirm the state.
        let counted = self.counted.get_or_init(|| self.ask_census()).await;
        if counted.as_ref().is_some_and(|report| report.address(ipv6) == last)
            && (last.is_some() || !matters)
        {
            return last;
        }
        let answer = self.ask_once(ipv6, matters).await;
        let (None, Some(last)) = (address(&answer, ipv6), last) else {
            return address(&answer, ipv6);
        };
        let nic = answer.as_ref().ok().and_then(GuestReport::chosen_nic);
        let held = nic.iter().flat_map(|nic| &nic.addresses);
        let held: Vec<IpAddr> =
            held.filter(|a| a.verified && a.ip.is_ipv6() == ipv6).map(|a| a.ip).collect();
        let why_gone = match code(&answer) {
            Some(ProblemCode::Conflict | ProblemCode::Stopped | ProblemCode::NoNic) => {
                Some(reason(&answer))
            }
            _ if held.contains(&last) => return Some(last),
            _ if !held.is_empty() => Some(reason(&answer)),
            _ => None,
        };
        let message = match &why_gone {
            Some(why) => format!("{guest} no longer has the address {last}\n{why}"),
            None => {
                format!("{guest} keeps its last address, {last}, unchecked\n{}", reason(&answer))
            }
        };
        call.report(Diagnostic::warning(message));
        why_gone.is_none().then_some(last)
    }

    /// The key of the lowest that is connected.
    fn first_nic(&self) -> Option<String> {
        self.config.nics.iter().find(|nic| nic.is_connected()).map(|nic| nic.id.to_string())
    }

    fn listed(&self) -> pvelink_model::Guest {
        let (GuestPath { node, vmid }, kind, tags) = (self.vm.path.clone(), self.kind, Vec::new());
        pvelink_model::Guest { vmid, name: None, kind, node, tags, pool: None, template: false }
    }

    /// `None` unless the guest showed an address.
    async fn ask_census(&self) -> Option<GuestReport> {
        let nodes = self.context.nodes().await?.ok()?;
        let question = self.context.question(Question::default()).ok()?;
        let report = self.context.census().report(&self.vm.path, nodes, question)?;
        Some(report).filter(|it| is_of(self.vm, it) && (it.ipv4.is_some() || it.ipv6.is_some()))
    }

    /// Asks the node, and the agent only if that leaves a doubt: a dead one takes 3 s to find out.
    /// An address that does not `matter` is not worth that, unless there is no node to ask.
    async fn ask_once(&self, ipv6: bool, matters: bool) -> Answer {
        let vmid = self.vm.path.vmid;
        let last = ADDRESSES[..2].iter().filter_map(|name| parsed(&self.arguments[*name]));
        let known: Vec<KnownAddress> = last.map(|ip| KnownAddress { vmid, ip }).collect();
        let question = Question { ipv6, known, ..Question::default() };
        let probed = match self.probed.get() {
            Some(first) if address(first, ipv6).is_some() => return first.clone(),
            Some(first) if code(first) == Some(ProblemCode::NodeUnreachable) => first.clone(),
            _ => self.search(question.clone(), None, None).await,
        };
        let _ = self.probed.set(probed.clone());
        let is_open = matters
            && matches!(
                code(&probed),
                Some(
                    ProblemCode::Silent
                        | ProblemCode::Isolated
                        | ProblemCode::Ambiguous
                        | ProblemCode::NodeUnreachable
                )
            );
        let Some(api) = self.agent().filter(|_| is_open || probed.is_err()) else { return probed };
        let ask =
            || ask_agent(api, self.listed(), &self.config, Question { ipv6: false, ..question });
        let mut told = self.told.get_or_init(ask).await.clone();
        let is_enough = |why: PrimaryReason| why.is_strict() || !self.is_on("strict_address");
        let primary = told.chosen_nic().and_then(|nic| nic.primary(ipv6)).copied();
        match primary.filter(|address| address.primary.is_some_and(is_enough)) {
            Some(address) => told.set_address(address.ip),
            None if probed.is_ok() => return probed,
            None => told.clear_address(ipv6),
        }
        self.blame_login(Ok(told)).await
    }

    /// Proxmox can look into a container itself.
    fn agent(&self) -> Option<Client> {
        self.context.api().ok().filter(|_| self.kind == GuestKind::Lxc || self.config.agent)
    }

    /// What shows that a guest is this one, as its node has it: without changes that are pending.
    fn details(&self) -> Option<GuestDetails> {
        let mut keys = self.vm.config.keys.clone();
        for (key, current) in self.vm.config.pending.clone() {
            keys.remove(&key);
            keys.extend(current.map(|value| (key, value)));
        }
        Some(GuestConfig::from_keys(self.kind, &keys).ok()?.details)
    }

    fn request(&self, question: Question, wait: Option<Duration>) -> Result<FindRequest, String> {
        let vmid = self.vm.path.vmid;
        let question = self.context.question(question).map_err(|error| error.summary)?;
        let patterns = vmid.to_string().parse().into_iter().collect();
        Ok(FindRequest {
            selector: Selector { patterns, ..Selector::default() },
            question: Question { primary_only: true, ..question },
            wait,
            strict: self.is_on("strict_address"),
            unverified: false,
            expected: wait.and_then(|_| Some((vmid, self.details()?))).into_iter().collect(),
        })
    }

    async fn search(
        &self,
        question: Question,
        agent: Option<Client>,
        wait: Option<Duration>,
    ) -> Answer {
        let request = self.request(question, wait)?;
        let sources = match (self.context.nodes().await, agent) {
            (Some(Ok(nodes)), agent) => Sources::Probe(nodes, agent),
            (_, Some(api)) => Sources::Api(api),
            (Some(Err(error)), None) => return Err(error.to_string()),
            (None, None) => return Err(NO_SOURCE.to_owned()),
        };
        // The API has just said where it is. To list the guests for each of them would be quadratic.
        let mut found = None;
        if wait.is_none() && matches!(sources, Sources::Probe(..)) {
            let listed = vec![(self.listed(), GuestStatus::Unknown)];
            found = Some(self.own(find_among(&sources, &request, listed, |_| {}).await));
        }
        match found.filter(|answer| code(answer) != Some(ProblemCode::Moved)) {
            Some(answer) => answer,
            None => self.blame_login(self.own(find(&sources, &request, |_| {}).await)).await,
        }
    }

    /// The one report of a search, if it is about this guest.
    fn own(&self, reports: Result<Vec<GuestReport>, FindError>) -> Answer {
        let mut reports = reports.map_err(|error| error.to_string())?;
        let report = reports.pop().ok_or("It is not in the list of guests.")?;
        if is_of(self.vm, &report) { Ok(report) } else { Err(OTHER_GUEST.to_owned()) }
    }

    /// A guest that was not asked because the login failed needs that mended, not a login added.
    async fn blame_login(&self, answer: Answer) -> Answer {
        match self.context.nodes().await {
            Some(Err(error)) if code(&answer) == Some(ProblemCode::NotAsked) => {
                Err(error.to_string())
            }
            _ => answer,
        }
    }
}

/// Whether `report` can be about `vm`. A node is asked by vmid, and may be of another cluster.
fn is_of(vm: &GuestState, report: &GuestReport) -> bool {
    let mut macs =
        vm.nics().filter_map(|(key, nic)| parts(key, nic).get("macaddr")?.parse::<Mac>().ok());
    match report.chosen_nic() {
        Some(nic) => macs.any(|mac| mac == nic.mac),
        None => match report.problem.as_ref().map(|problem| problem.code) {
            Some(ProblemCode::NoNic) => macs.next().is_none(),
            code => code != Some(ProblemCode::Replaced),
        },
    }
}

const OTHER_GUEST: &str = "The node knows another guest by this vmid: its UUID or MAC address is not this one's.\n\
    fix: unless it has just been replaced, check that the SSH login and the API URL lead to the same cluster";

const NO_SOURCE: &str = "It has no guest agent, and the provider has no SSH login to its node.\n\
    fix: run `pvelink setup root@NODE`; or install the agent and set agent = 1; or set a static ipconfig0";

fn address(answer: &Answer, ipv6: bool) -> Option<IpAddr> {
    answer.as_ref().ok()?.address(ipv6)
}

fn code(answer: &Answer) -> Option<ProblemCode> {
    Some(answer.as_ref().ok()?.problem.as_ref()?.code)
}

fn reason(answer: &Answer) -> String {
    let reason = match answer.as_ref().map(|report| &report.problem) {
        Ok(Some(problem)) => format!("{}: {}", problem.code, problem.message),
        Ok(None) => String::new(),
        Err(why) => why.clone(),
    };
    reworded(reason.replace("--strict", "`strict_address`"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_report_on_another_clusters_guest_of_the_same_vmid_is_not_believed() {
        let vm =
            crate::resources::qemu::tests::vm("pve/qemu/120", "net0: virtio=BC:24:11:00:00:01");
        let is_believed = |mac| {
            let nic = json!({"id": "net0", "mac": mac, "addresses": []});
            let guest = json!({"vmid": 120, "type": "qemu", "node": "pve", "tags": [], "status": "running", "nic": "net0", "nics": [nic]});
            super::is_of(&vm, &serde_json::from_value(guest).unwrap())
        };
        assert_eq!(["bc:24:11:00:00:01", "BC:24:11:00:00:02"].map(is_believed), [true, false]);
    }
}
