//! Whether a node has quorum. One without it still answers, but from an old copy of `/etc/pve`.

use pvelink_model::NodeName;
use serde::Deserialize;

use crate::{ApiResult, Client, lenient};

/// The cluster as one node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterView {
    pub offline: Vec<NodeName>,
    pub node_count: usize,
    /// Whether the node is known to have quorum.
    pub has_quorum: bool,
}

impl Client {
    /// A node that sees more than half of the nodes counts as having quorum. With fewer, a quorum
    /// device or extra votes may give it quorum, but Proxmox tells only a login with Sys.Audit.
    pub async fn cluster_view(&self) -> ApiResult<ClusterView> {
        #[derive(Deserialize)]
        struct ClusterStatusRow {
            #[serde(default, deserialize_with = "lenient::flag")]
            quorate: bool,
        }
        let nodes = self.nodes().await?;
        let node_count = nodes.len();
        let offline: Vec<_> = nodes.into_iter().filter(|it| it.offline).map(|it| it.name).collect();
        let has_quorum = offline.len() * 2 < node_count || {
            let status = self.get::<Vec<ClusterStatusRow>>("/cluster/status").await;
            status.is_ok_and(|rows| rows.iter().any(|row| row.quorate))
        };
        Ok(ClusterView { offline, node_count, has_quorum })
    }

    /// A client that asks only one node, which has quorum. This client then prefers that node too.
    /// If there is no such node, the result is the view of the first node that answered.
    pub async fn find_quorum(&self) -> ApiResult<Result<Self, ClusterView>> {
        let mut failures = Vec::new();
        for client in self.for_each_server() {
            match client.cluster_view().await {
                Ok(view) if view.has_quorum => return Ok(Ok(client)),
                failure => failures.push(failure),
            }
        }
        let first_answer = failures.into_iter().reduce(Result::or);
        first_answer.expect("a client has a server").map(Err)
    }
}
