//! The snippet that installs the guest agent. A holder's templates share it, and it outlives them:
//! their clones still name it.

use pvelink_model::NodeName;
use pvelink_model::StorageId;
use pvelink_model::snippet::SnippetId;

use super::Error;
use crate::files::Watcher;
use crate::snippet::{self, Put, Snippets};

pub struct Agent {
    pub snippets: Snippets,
    pub id: SnippetId,
}

impl Agent {
    /// With no `storage`, one that every node has, since clones migrate.
    pub async fn choose(snippets: Snippets, storage: Option<StorageId>) -> Result<Self, Error> {
        let storage = if let Some(storage) = storage {
            storage
        } else {
            let all = snippets.storages().await?.into_iter();
            let best = all.min_by_key(|it| (!it.nodes.is_empty(), !it.shared, it.id.clone()));
            best.ok_or(Error::NoSnippets)?.id
        };
        Ok(Self { id: SnippetId { storage, name: snippets.agent_name() }, snippets })
    }

    /// Gives the nodes on which that changes something.
    pub async fn put(&self, dry_run: bool, watcher: &dyn Watcher) -> Result<Vec<NodeName>, Error> {
        let content = snippet::AGENT.parse().map_err(snippet::Error::from)?;
        let done =
            self.snippets.put(&Put { dry_run, ..Put::new(self.id.clone(), content) }).await?;
        for warning in &done.warnings {
            watcher.warning(warning);
        }
        Ok(done.changed)
    }
}
