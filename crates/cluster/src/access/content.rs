//! The content types that templates and snippets need, and that a new install's storage lacks.

use std::collections::BTreeMap;
use std::fmt;

use pvelink_api::Storage;
use pvelink_api::http::segment;
use pvelink_connect::quoted;
use pvelink_model::protocol::{Admin, Method};

use super::{Administrator, Error, state};

const NEEDED: [&str; 2] = ["import", "snippets"];

/// Content types to add to a storage. It prints as the command that does that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addition {
    pub storage: Storage,
    pub missing: Vec<&'static str>,
}

impl Addition {
    /// Nothing if each type has a storage, or if no storage holds files.
    fn among(storages: Vec<Storage>) -> Option<Self> {
        let lacks = |kind: &&str| storages.iter().all(|storage| !storage.content.contains(*kind));
        let missing: Vec<_> = NEEDED.into_iter().filter(lacks).collect();
        let folders = storages.into_iter().filter(Storage::holds_files);
        let storage = folders.min_by_key(|storage| (storage.id != "local", storage.id.clone()))?;
        (!missing.is_empty()).then_some(Self { storage, missing })
    }

    /// The option replaces the list.
    fn content(&self) -> String {
        let kept = self.storage.content.iter().map(String::as_str).filter(|kind| *kind != "none");
        kept.chain(self.missing.iter().copied()).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for Addition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pvesm set {} --content {}", quoted(&self.storage.id), quoted(&self.content()))
    }
}

impl Administrator<'_> {
    /// What the node that is logged in to lacks. Storages are defined for the whole cluster.
    pub async fn missing_content(&self) -> Result<Option<Addition>, Error> {
        let path = format!("/nodes/{}/storage", self.node.name());
        Ok(Addition::among(state::get(&self.node, &path, &[("enabled", "1")]).await?))
    }

    pub async fn add_content(&self, addition: &Addition) -> Result<(), Error> {
        let path = format!("/storage/{}", segment(&addition.storage.id));
        // Somebody may have added a type while the question was open.
        let storage = state::get(&self.node, &path, &[]).await?;
        let addition = Addition { storage, missing: addition.missing.clone() };
        self.show("", &addition.to_string())?;
        if !self.dry_run {
            let params = BTreeMap::from([("content".to_owned(), addition.content())]);
            state::text(&self.node, Admin::Pvesh { method: Method::Set, path, params }).await?;
        }
        Ok(())
    }
}
