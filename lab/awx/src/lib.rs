//! A stand-in for the API of AWX 24.6.1, on loopback.
//!
//! It follows AWX's source and recordings of the real server. It uses no crate of pvelink's, runs no
//! job, and is no proof that anything works on AWX.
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
/// A token of `admin`'s, with the scope Write.
pub const TOKEN: &str = "lab-awx-token";

/// What a test may change about the server.
#[derive(Clone, Debug)]
pub struct AwxSwitches {
    /// The API is behind a gateway, at `/api/controller/v2/`, as since AAP 2.5.
    pub gateway: bool,
    /// The most hosts that a bulk call makes and removes. `None` for an AWX with no bulk calls.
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
    /// Run the request, and answer 504 as a proxy does that has given up on it.
    Timeout,
    /// Run the request, and say nothing until the client hangs up.
    Hang,
}

/// All that the database held at one time.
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

/// It starts with the organization `Default`, the Machine credential type and two instance groups.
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

    /// What AWX's own tools would need to log in as `admin`.
    pub fn variables(&self) -> [(&'static str, String); 2] {
        [("CONTROLLER_HOST", self.url.clone()), ("CONTROLLER_OAUTH_TOKEN", TOKEN.into())]
    }

    /// A request by `admin` to a path below the API's root, which must succeed. It is not logged.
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

    /// Makes a job template, with a Machine credential if there are inputs for one.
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

    /// Spares `skip` requests whose line in the log would have this `start`, and hits the next.
    pub fn fault(&self, fault: AwxFault, start: &str, skip: usize) {
        self.lock().fault_rules.push(AwxFaultRule { fault, start: start.into(), skip });
    }

    /// Forgets the faults that have not struck yet.
    pub fn clear(&self) {
        self.lock().fault_rules.clear();
    }

    /// Whether a fault has yet to strike.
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

    /// What a template's custom credentials give a job, whose files go into `folder`.
    pub fn inject(&self, template: u64, folder: &str) -> InjectedCredentials {
        inject::inject(&self.lock().store, template, folder)
    }

    fn lock(&self) -> MutexGuard<'_, AwxServer> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
