//! What all resources share during one plan or apply.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use pvelink_api::Client;
use pvelink_cluster::addresses::{AddressCache, SearchContext, Sources};
use pvelink_cluster::guest::Guests;
use pvelink_connect::ssh::SshLogin;
use pvelink_connect::{NodeProgram, Nodes, Settings};
use pvelink_model::Question;
use pvelink_tfplugin::Diagnostic;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

/// Clones share the settings and the connections.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

type Login = OnceCell<Result<Nodes, pvelink_connect::ConnectError>>;

struct Shared {
    program: NodeProgram,
    configured: OnceLock<Configured>,
    vms: OnceLock<Guests>,
    /// A failure is kept too, so that a hundred VMs do not wait for a hundred timeouts.
    nodes: Login,
    /// The same for the logins that data sources bring, by their arguments.
    other_logins: Mutex<BTreeMap<[String; 3], Arc<Login>>>,
    address_cache: AddressCache,
    expected_snippets: Mutex<BTreeSet<String>>,
    expected_templates: Mutex<BTreeSet<String>>,
}

pub(crate) struct Configured {
    pub settings: Settings,
    /// Unlike that of `settings`, it uses the proxy and the extra headers.
    pub api: Option<Client>,
    pub skip_conflict_check: bool,
    pub timeout: Duration,
    pub slots: Option<Semaphore>,
}

impl Context {
    pub fn new(program: NodeProgram) -> Self {
        Self(Arc::new(Shared {
            program,
            configured: OnceLock::new(),
            vms: OnceLock::new(),
            nodes: OnceCell::new(),
            other_logins: Mutex::default(),
            address_cache: AddressCache::default(),
            expected_snippets: Mutex::default(),
            expected_templates: Mutex::default(),
        }))
    }

    pub(crate) fn configure(&self, configured: Configured) {
        // Terraform configures each process once.
        let _ = self.0.configured.set(configured);
    }

    /// False during a plan in which the provider block has unknown values. A resource then keeps
    /// its state and skips the checks that need the cluster. It is always true during an apply.
    pub fn is_known(&self) -> bool {
        self.0.configured.get().is_some()
    }

    fn configured(&self) -> Result<&Configured, Diagnostic> {
        self.0.configured.get().ok_or_else(|| {
            Diagnostic::error(
                "the provider block has values that are known only after apply\n\
                 fix: add `depends_on` here, naming the resource that they come from",
            )
        })
    }

    pub(crate) fn program(&self) -> NodeProgram {
        self.0.program
    }

    pub fn settings(&self) -> Result<&Settings, Diagnostic> {
        Ok(&self.configured()?.settings)
    }

    pub fn api(&self) -> Result<Client, Diagnostic> {
        self.configured()?.api.clone().ok_or_else(|| {
            Diagnostic::error(
                "there are no credentials for the Proxmox API\nfix: run `pvelink setup root@NODE`, \
                 or set pm_api_url, pm_api_token_id and pm_api_token_secret",
            )
        })
    }

    /// One for all kinds of guest, so that they do not race for vmids.
    pub fn vms(&self) -> Result<&Guests, Diagnostic> {
        let (api, patience) = (self.api()?, self.task_timeout()?);
        Ok(self.0.vms.get_or_init(|| Guests::new(api, patience)))
    }

    /// The nodes, logged in to at first use. `None` if there is no SSH login to use.
    pub async fn nodes(&self) -> Option<Result<Nodes, pvelink_connect::ConnectError>> {
        let settings = self.settings().ok().filter(|settings| settings.has_node())?;
        Some(self.0.nodes.get_or_init(|| settings.nodes(self.0.program)).await.clone())
    }

    /// The nodes behind another login than the provider's. All that give the same `arguments` share it.
    pub(crate) async fn nodes_behind(
        &self,
        ssh: SshLogin,
        arguments: [String; 3],
    ) -> Result<Nodes, pvelink_connect::ConnectError> {
        let login = Arc::clone(
            self.0.other_logins.lock().expect("never poisoned").entry(arguments).or_default(),
        );
        login.get_or_init(|| Nodes::open(Some(ssh), self.0.program, false)).await.clone()
    }

    /// Whom to ask for addresses.
    pub async fn sources(&self) -> Result<Sources, Diagnostic> {
        Ok(match self.nodes().await {
            Some(nodes) => Sources::Probe(nodes.map_err(crate::wording::error)?, self.api().ok()),
            None => Sources::Api(self.api()?),
        })
    }

    /// `question`, with what the provider block says about every search for addresses.
    pub(crate) fn question(&self, question: Question) -> Result<Question, Diagnostic> {
        let Configured { settings, skip_conflict_check, .. } = self.configured()?;
        let (subnets, skip_conflict_check) = (settings.subnets.clone(), *skip_conflict_check);
        Ok(Question { subnets, skip_conflict_check, ..question })
    }

    /// Notes that this plan writes a snippet, so that its VMs do not warn that it is missing.
    pub(crate) fn expect_snippet(&self, id: String) {
        self.0.expected_snippets.lock().expect("never poisoned").insert(id);
    }

    pub(crate) fn expects_snippet(&self, id: &str) -> bool {
        self.0.expected_snippets.lock().expect("never poisoned").contains(id)
    }

    /// The same for a template.
    pub(crate) fn expect_template(&self, name: &str) {
        self.0.expected_templates.lock().expect("never poisoned").insert(name.to_owned());
    }

    pub(crate) fn expects_template(&self, name: &str) -> bool {
        self.0.expected_templates.lock().expect("never poisoned").contains(name)
    }

    /// How long one Proxmox task may take: `pm_timeout`.
    pub fn task_timeout(&self) -> Result<Duration, Diagnostic> {
        Ok(self.configured()?.timeout)
    }

    /// Waits for one of `pm_parallel` turns. Hold it while changing a guest, not while waiting
    /// for its address.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.configured().ok()?.slots.as_ref()?.acquire().await.ok()
    }
}

impl SearchContext for Context {
    async fn nodes(&self) -> Option<Result<Nodes, pvelink_connect::ConnectError>> {
        self.nodes().await
    }

    fn api(&self) -> Option<Client> {
        self.api().ok()
    }

    fn with_settings(&self, question: Question) -> Question {
        self.question(question.clone()).unwrap_or(question)
    }

    fn cache(&self) -> &AddressCache {
        &self.0.address_cache
    }
}
