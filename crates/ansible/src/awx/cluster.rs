//! Telling one cluster's hosts from another's. Vmids and names repeat, and a node that stands alone
//! has no name or id for its cluster.

use pvelink_api::Origin;
use pvelink_model::protocol::ClusterMember;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::contents::Contents;
use super::record::Record;

/// Short hashes, parted by blanks. Either kind may be unknown to a login.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cluster {
    /// Of its nodes' host keys.
    keys: String,
    /// Of its API's addresses.
    apis: String,
}

impl Cluster {
    pub fn new<'a>(members: &[ClusterMember], apis: impl Iterator<Item = &'a Origin>) -> Self {
        Self { keys: marks(members.iter().flat_map(|it| &it.host_keys)), apis: marks(apis) }
    }

    /// Whether they share a node, by the surest marks that both have.
    fn is(&self, other: &Self) -> Option<bool> {
        let kinds = [(&self.keys, &other.keys), (&self.apis, &other.apis)];
        let (own, other) = kinds.into_iter().find(|(a, b)| !a.is_empty() && !b.is_empty())?;
        Some(own.split(' ').any(|mark| other.contains(mark)))
    }

    /// Whether these marks say something, and nothing against `other`.
    pub(super) fn may_be(&self, other: &Self) -> bool {
        !(self.keys.is_empty() && self.apis.is_empty()) && self.is(other) != Some(false)
    }

    /// Whether the inventory has hosts of another cluster, and none of this one.
    pub(super) fn is_stranger_to(&self, inventory: &Contents) -> bool {
        let records = inventory.hosts.values().filter_map(Record::of);
        records.filter_map(|record| record.cluster.is(self)).max() == Some(false)
    }
}

fn marks(things: impl Iterator<Item = impl ToString>) -> String {
    let marks = things.map(|thing| format!("{:.8x}", Sha256::digest(thing.to_string())));
    marks.collect::<Vec<_>>().join(" ")
}
