//! Logs every request, with secrets redacted.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;

use serde::Serialize;

use crate::locks::lock_mutex;
use crate::params::Params;

/// This variable names a folder. Each cluster appends its requests to a file there, for the schema
/// check.
pub const REQUESTS_VARIABLE: &str = "LAB_REQUESTS";

/// The `via` of a step of an SSH session, which is not a request to Proxmox.
pub const SSH: &str = "ssh";

const SECRET_PARAMS: [&str; 7] = [
    "cipassword",
    "confirmation-password",
    "keys",
    "otp",
    "password",
    "tfa-challenge",
    "vncticket",
];

#[derive(Clone, Default, Serialize)]
pub struct LoggedRequest {
    /// `api`, [`SSH`], or the name of a tool.
    pub via: &'static str,
    /// The node that received the request.
    pub node: String,
    pub user: Option<String>,
    pub method: String,
    pub path: String,
    pub params: Params,
    /// The reply's status. `None` if no reply has been sent.
    pub status: Option<u16>,
    /// Whether a fault has hit it.
    pub fault: bool,
}

pub struct RequestLog {
    entries: Mutex<Vec<LoggedRequest>>,
    file: Mutex<Option<PathBuf>>,
}

impl RequestLog {
    pub fn new() -> Self {
        let name = format!("{}.jsonl", crate::auth::uuid());
        let file =
            std::env::var_os(REQUESTS_VARIABLE).map(|folder| PathBuf::from(folder).join(name));
        Self { entries: Mutex::default(), file: Mutex::new(file) }
    }

    /// Logs a request, and returns its index for [`RequestLog::update_entry`].
    pub fn add(&self, request: &LoggedRequest) -> usize {
        let mut request = request.clone();
        for (name, value) in &mut request.params {
            if SECRET_PARAMS.contains(&name.as_str()) {
                // This placeholder passes the schema check for every secret parameter.
                *value = "REDACTED".into();
            }
        }
        if let Some(path) = lock_mutex(&self.file).as_ref().filter(|_| request.via != SSH) {
            let file = File::options().append(true).create(true).open(path);
            if let Err(error) = file.and_then(|mut file| file.write_all(line(&request).as_bytes()))
            {
                eprintln!("cannot log a request to {}: {error}", path.display());
            }
        }
        let mut entries = lock_mutex(&self.entries);
        entries.push(request);
        entries.len() - 1
    }

    pub fn update_entry(&self, number: usize, change: impl FnOnce(&mut LoggedRequest)) {
        change(&mut lock_mutex(&self.entries)[number]);
    }

    pub fn exclude_from_schema_check(&self) {
        lock_mutex(&self.file).take();
    }

    pub fn lines(&self, skip: usize) -> String {
        lock_mutex(&self.entries).iter().skip(skip).map(line).collect()
    }
}

fn line(request: &LoggedRequest) -> String {
    format!("{}\n", serde_json::json!(request))
}
