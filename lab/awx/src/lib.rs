//! A stand-in for the API of AWX 24.6.1, on loopback.
//!
//! It follows AWX's source and recordings of the real server. It uses no product crate and runs no
//! jobs. A test that passes against it may still fail on a real AWX.
//!
//! Start at [`AwxStandIn`].

mod http;
mod inject;
mod inventory;
mod routes;
mod store;
mod validation;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

pub use crate::inject::InjectedCredentials;
use crate::store::AwxDatabase;

/// The password of `admin`, a system administrator, and of `orgadmin`, who administers `Default`.
pub const PASSWORD: &str = "lab-awx-password";
/// A token for `admin`, with the scope Write.
pub const TOKEN: &str = "lab-awx-token";

/// What a test may change about the server.
#[derive(Clone, Debug)]
pub struct AwxSwitches {
    /// Serves the API at `/api/controller/v2/`, as the gateway of AAP 2.5 and later does.
    pub gateway: bool,
    /// The maximum number of hosts in a bulk create and in a bulk delete. `None` imitates an AWX
    /// without bulk calls.
    pub bulk_limits: Option<(usize, usize)>,
    pub max_page_size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AwxFault {
    /// Close the connection before the request runs.
    Drop,
    /// Run the request, then close the connection.
    LoseReply,
    /// Answer with this status and a page of HTML, and run nothing.
    Status(u16),
    /// Run the request, and answer 504 like a proxy that has timed out.
    Timeout,
    /// Run the request, and send no reply until the client disconnects.
    Hang,
}

/// A copy of the database, for [`AwxStandIn::restore`].
pub struct AwxSnapshot(AwxDatabase);

struct AwxFaultRule {
    fault: AwxFault,
    start: String,
    skip: usize,
}

struct AwxServer {
    store: AwxDatabase,
    switches: AwxSwitches,
    fault_rules: Vec<AwxFaultRule>,
    log: Vec<String>,
}

/// A running stand-in for AWX. It starts with the organization `Default`, the Machine credential
/// type and two instance groups.
pub struct AwxStandIn {
    pub url: String,
    server: Arc<Mutex<AwxServer>>,
}

impl AwxStandIn {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let url = format!("http://{}", listener.local_addr()?);
        let switches =
            AwxSwitches { gateway: false, bulk_limits: Some((100, 250)), max_page_size: 200 };
        let server = AwxServer {
            store: AwxDatabase::new(),
            switches,
            fault_rules: Vec::new(),
            log: Vec::new(),
        };
        let server = Arc::new(Mutex::new(server));
        http::serve(listener, server.clone());
        Ok(Self { url, server })
    }

    /// The environment variables that log in as `admin`, as AWX's own tools name them.
    pub fn variables(&self) -> [(&'static str, String); 2] {
        [("CONTROLLER_HOST", self.url.clone()), ("CONTROLLER_OAUTH_TOKEN", TOKEN.into())]
    }

    /// Makes a request as `admin` to a path below the API's root, and panics if it fails. The
    /// request is not logged.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let outcome = self.lock().endpoint(method, path, body, routes::ADMIN);
        outcome.unwrap_or_else(|refusal| panic!("{method} {path}: {refusal:?}")).1
    }

    /// Makes an object, and returns its id.
    #[track_caller]
    pub fn create(&self, path: &str, body: &Value) -> u64 {
        store::id(&self.call("POST", path, body))
    }

    /// Creates a job template, and returns its id. If `machine` is given, it holds the inputs of a
    /// Machine credential to attach.
    pub fn job_template(&self, name: &str, inventory: Option<u64>, machine: Option<&Value>) -> u64 {
        let template =
            self.create("job_templates/", &json!({"name": name, "inventory": inventory}));
        if let Some(inputs) = machine {
            let body =
                json!({"name": name, "organization": 1, "credential_type": 1, "inputs": inputs});
            let id = self.create("credentials/", &body);
            self.call(
                "POST",
                &format!("job_templates/{template}/credentials/"),
                &json!({"id": id}),
            );
        }
        template
    }

    pub fn switch(&self, change: impl FnOnce(&mut AwxSwitches)) {
        change(&mut self.lock().switches);
    }

    /// Injects `fault` into one request whose `METHOD /path?query` begins with `start`. The first
    /// `skip` matching requests run normally.
    pub fn fault(&self, fault: AwxFault, start: &str, skip: usize) {
        self.lock().fault_rules.push(AwxFaultRule { fault, start: start.into(), skip });
    }

    /// Removes the faults that have not been triggered yet.
    pub fn clear(&self) {
        self.lock().fault_rules.clear();
    }

    /// Whether any fault has not been triggered yet.
    pub fn has_faults(&self) -> bool {
        !self.lock().fault_rules.is_empty()
    }

    pub fn snapshot(&self) -> AwxSnapshot {
        AwxSnapshot(self.lock().store.clone())
    }

    pub fn restore(&self, AwxSnapshot(store): &AwxSnapshot) {
        self.lock().store = store.clone();
    }

    /// The requests since the last call, as `METHOD /path?query`.
    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.lock().log)
    }

    /// The files and variables that a job template's custom credentials inject into a job. The
    /// files' paths are in `folder`.
    pub fn inject(&self, template: u64, folder: &str) -> InjectedCredentials {
        inject::inject(&self.lock().store, template, folder)
    }

    fn lock(&self) -> MutexGuard<'_, AwxServer> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
