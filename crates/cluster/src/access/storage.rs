//! Adds the content types that templates and snippets need, which a new install lacks.

use std::collections::BTreeMap;

use pvelink_api::StorageEntry;
use pvelink_api::http::segment;
use pvelink_model::protocol::{AdminRequest, PveshMethod};

use super::{AccessError, AdminSession, requests};
use crate::storage_content::{self, ContentAddition};

const NEEDED: [&str; 2] = ["import", "snippets"];

impl AdminSession<'_> {
    /// The content types that the first node lacks. Storages are defined for the whole cluster.
    pub async fn missing_content(&self) -> Result<Option<ContentAddition>, AccessError> {
        let path = format!("/nodes/{}/storage", self.node.name());
        let mut storages: Vec<StorageEntry> = requests::get(&self.node, &path, &[]).await?;
        storages.retain(|storage| !storage.is_elsewhere);
        Ok(ContentAddition::among(&storages, storage_content::missing(&storages, &NEEDED)))
    }

    pub async fn add_content(&self, addition: &ContentAddition) -> Result<(), AccessError> {
        let path = format!("/storage/{}", segment(&addition.storage.id));
        // Read it again: somebody may have added a type while the user was being asked.
        let storage = requests::get(&self.node, &path, &[]).await?;
        let addition = ContentAddition { storage, missing: addition.missing.clone() };
        self.report_line("", &addition.to_string())?;
        if !self.dry_run {
            let params = BTreeMap::from([("content".to_owned(), addition.content())]);
            requests::text(
                &self.node,
                AdminRequest::Pvesh { method: PveshMethod::Set, path, params },
            )
            .await?;
        }
        Ok(())
    }
}
