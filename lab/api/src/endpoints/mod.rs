//! Collects the endpoints, with one file for each subject. To add one, write its handler and add a
//! line to that file's `endpoints`. `pvesh`, faults, the log and the replay tests then cover it
//! too.

mod acl;
pub mod guests;
mod interfaces;
mod login;
mod nodes;
mod pools;
pub mod power;
pub mod resources;
mod roles;
pub mod sdn;
pub mod shell;
mod storage;
mod tasks;
mod tokens;
mod users;

use serde_json::{Map, Value};

use crate::PveRelease;
use crate::endpoint::ApiEndpoint;

pub fn all(release: PveRelease) -> Vec<ApiEndpoint> {
    let groups = [
        acl::endpoints(),
        guests::endpoints(),
        interfaces::endpoints(release),
        login::endpoints(),
        nodes::endpoints(release),
        pools::endpoints(),
        power::endpoints(),
        resources::endpoints(),
        roles::endpoints(),
        sdn::endpoints(),
        shell::endpoints(),
        storage::endpoints(),
        tasks::endpoints(),
        tokens::endpoints(release),
        users::endpoints(),
        crate::vm::endpoints(release),
    ];
    groups.into_iter().flatten().collect()
}

/// Methods for building a reply. Like Proxmox, they omit keys that have no value.
trait JsonObject: Sized {
    fn with_all(self, more: Value) -> Value;

    fn with(self, key: &str, value: Option<impl Into<Value>>) -> Value {
        let entry = value.map(|value| (key.to_owned(), value.into()));
        self.with_all(entry.into_iter().collect::<Map<_, _>>().into())
    }

    fn with_comment(self, comment: &str) -> Value {
        self.with("comment", Some(comment).filter(|comment| !comment.is_empty()))
    }
}

impl JsonObject for Value {
    fn with_all(mut self, mut more: Value) -> Value {
        if let (Some(own), Some(more)) = (self.as_object_mut(), more.as_object_mut()) {
            own.append(more);
        }
        self
    }
}
