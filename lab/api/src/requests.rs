//! The log of requests. It holds no secret.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;

use serde::Serialize;

use crate::params::Params;
use crate::slots::locked;

/// Names a folder. Each cluster appends its requests to a file there, for the schema check.
pub const REQUESTS_VARIABLE: &str = "LAB_REQUESTS";

/// The `via` of a step of an SSH session, which is no request to Proxmox.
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
pub struct Request {
    /// `api`, [`SSH`], or the name of a tool.
    pub via: &'static str,
    /// Where it arrived.
    pub node: String,
    pub user: Option<String>,
    pub method: String,
    pub path: String,
    pub params: Params,
    /// Absent until it is answered, and for good if it never is.
    pub status: Option<u16>,
    /// Whether a fault has hit it.
    pub fault: bool,
}

pub struct Requests {
    seen: Mutex<Vec<Request>>,
    file: Mutex<Option<PathBuf>>,
}

impl Requests {
    pub fn new() -> Self {
        let name = format!("{}.jsonl", crate::auth::uuid());
        let file =
            std::env::var_os(REQUESTS_VARIABLE).map(|folder| PathBuf::from(folder).join(name));
        Self { seen: Mutex::default(), file: Mutex::new(file) }
    }

    /// Returns the number by which to [`Requests::amend`] the entry.
    pub fn add(&self, request: &Request) -> usize {
        let mut request = request.clone();
        for (name, value) in &mut request.params {
            if SECRET_PARAMS.contains(&name.as_str()) {
                // Of a length and an alphabet that every one of them may have.
                *value = "REDACTED".into();
            }
        }
        if let Some(path) = locked(&self.file).as_ref().filter(|_| request.via != SSH) {
            let file = File::options().append(true).create(true).open(path);
            if let Err(error) = file.and_then(|mut file| file.write_all(line(&request).as_bytes()))
            {
                eprintln!("cannot log a request to {}: {error}", path.display());
            }
        }
        let mut seen = locked(&self.seen);
        seen.push(request);
        seen.len() - 1
    }

    pub fn amend(&self, number: usize, change: impl FnOnce(&mut Request)) {
        change(&mut locked(&self.seen)[number]);
    }

    pub fn keep_from_schema_check(&self) {
        locked(&self.file).take();
    }

    pub fn lines(&self, skip: usize) -> String {
        locked(&self.seen).iter().skip(skip).map(line).collect()
    }
}

fn line(request: &Request) -> String {
    format!("{}\n", serde_json::json!(request))
}
