//! Sends a snippet request to each node that has a copy of the storage.

use futures_util::future::{join_all, try_join_all};
use pvelink_connect::{FromReply, NodeClient, Nodes};
use pvelink_model::NodeName;
use pvelink_model::advice::{Advice, Message};
use pvelink_model::protocol::ClusterMember;
use pvelink_model::snippet::{SnippetRequest, SnippetStorage};

use super::SnippetError;

/// What writing or removing a snippet did, or in a dry run would do.
#[derive(Clone, Debug, Default)]
pub struct SnippetOutcome {
    /// For a shared storage, this and `changed` have at most one node.
    pub asked: Vec<NodeName>,
    pub changed: Vec<NodeName>,
    pub shared: bool,
    pub warnings: Vec<Message>,
}

#[derive(Default)]
pub(super) struct StorageNodes {
    /// One for each copy: for a shared storage, a single node.
    pub nodes: Vec<NodeClient>,
    /// Why other nodes were skipped.
    pub skipped: Vec<SnippetError>,
    shared: bool,
}

/// The node that was logged in to. Logs in again if the connection has been lost.
pub(super) async fn first(nodes: &Nodes) -> Result<NodeClient, SnippetError> {
    Ok(nodes.get(nodes.first().name()).await?)
}

impl StorageNodes {
    /// Connects to the nodes in `named`, or if that is empty to all that have `storage`. A node
    /// that the cluster lists as offline is skipped. Any other that does not answer is an error.
    pub async fn connect(
        nodes: &Nodes,
        storage: &SnippetStorage,
        named: &[NodeName],
    ) -> Result<Self, SnippetError> {
        let first = first(nodes).await?;
        let mut members = first.members().await?;
        members.retain(|it| storage.nodes.is_empty() || storage.nodes.contains(&it.name));
        let mut targets = Self { shared: storage.shared, ..Self::default() };
        for node in named.iter().filter(|name| !members.iter().any(|it| it.name == **name)) {
            let others = members.iter().map(|it| it.name.clone()).collect();
            let (storage, node) = (storage.id.clone(), node.clone());
            targets.skipped.push(SnippetError::NotOnNode { storage, node, others });
        }
        if storage.shared {
            members.sort_by_key(|it| (it.name != *first.name(), !it.online));
            members.truncate(1);
        } else {
            members.retain(|it| named.is_empty() || named.contains(&it.name));
        }
        let reached = join_all(members.iter().map(|it| nodes.get(&it.name))).await;
        for (ClusterMember { name, online, .. }, node) in members.into_iter().zip(reached) {
            match node {
                Ok(node) => targets.nodes.push(node),
                Err(_) if !online => targets.skipped.push(SnippetError::Offline(name)),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(targets)
    }

    /// Each node's reply.
    pub async fn ask<T: FromReply>(
        &self,
        request: SnippetRequest,
    ) -> Result<Vec<(NodeName, T)>, SnippetError> {
        let ask = async |node: &NodeClient| {
            Ok((node.name().clone(), node.snippet(request.clone()).await?))
        };
        try_join_all(self.nodes.iter().map(ask)).await
    }

    /// Sends `request` as a dry run first, so that one node's refusal does not leave the others
    /// changed.
    pub async fn change(
        &self,
        request: impl Fn(bool) -> SnippetRequest,
        dry_run: bool,
    ) -> Result<SnippetOutcome, SnippetError> {
        let mut replies = self.ask::<bool>(request(true)).await?;
        if !dry_run && replies.iter().any(|(_, changed)| *changed) {
            replies = self.ask(request(false)).await?;
        }
        let asked = self.nodes.iter().map(|node| node.name().clone()).collect();
        let changed =
            replies.into_iter().filter_map(|(node, changed)| changed.then_some(node)).collect();
        Ok(SnippetOutcome { asked, changed, shared: self.shared, warnings: self.warnings() })
    }

    pub fn warnings(&self) -> Vec<Message> {
        self.skipped.iter().map(SnippetError::message).collect()
    }
}
