//! Whether a node has quorum. One without it still answers, but from an old copy of `/etc/pve`.

use pvelink_model::NodeName;
use serde::Deserialize;

use crate::{ApiResult, Client, lenient};

/// The cluster as one node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterView {
    pub online: Vec<NodeName>,
    pub offline: Vec<NodeName>,
    /// Whether the node is known to have quorum.
    pub has_quorum: bool,
}

impl ClusterView {
    /// A node whose corosync has not started sees a cluster of one, and so seems to have quorum.
    fn with_member(self, member: &NodeName) -> Self {
        match (&self.online[..], &self.offline[..]) {
            ([only], []) if only != member => {
                Self { offline: vec![member.clone()], has_quorum: false, ..self }
            }
            _ => self,
        }
    }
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
        let (mut online, mut offline) = (Vec::new(), Vec::new());
        for node in self.nodes().await? {
            if node.offline { &mut offline } else { &mut online }.push(node.name);
        }
        let has_quorum = online.len() > offline.len() || {
            let status = self.get::<Vec<ClusterStatusRow>>("/cluster/status").await;
            status.is_ok_and(|rows| rows.iter().any(|row| row.quorate))
        };
        Ok(ClusterView { online, offline, has_quorum })
    }

    /// A client that asks only one node, which has quorum. This client then prefers that node too.
    /// If there is no such node, the result is the view of the first node that answered.
    /// `member` is a node that is known to have been in the cluster.
    pub async fn find_quorum(&self, member: &NodeName) -> ApiResult<Result<Self, ClusterView>> {
        let mut failures = Vec::new();
        for client in self.for_each_server() {
            match client.cluster_view().await.map(|view| view.with_member(member)) {
                Ok(view) if view.has_quorum => return Ok(Ok(client)),
                failure => failures.push(failure),
            }
        }
        let first_answer = failures.into_iter().reduce(Result::or);
        first_answer.expect("a client has a server").map(Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_sees_only_itself_cannot_speak_for_another() {
        let [own, other] = ["pve", "pve2"].map(|name| name.parse::<NodeName>().unwrap());
        let alone =
            ClusterView { online: vec![own.clone()], offline: Vec::new(), has_quorum: true };
        assert!(alone.clone().with_member(&own).has_quorum);
        let view = alone.with_member(&other);
        assert_eq!((view.has_quorum, view.offline), (false, vec![other]));
    }
}
