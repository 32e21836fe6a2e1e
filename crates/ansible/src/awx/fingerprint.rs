//! Telling one cluster's hosts from another's. Vmids and names repeat, and a node that stands alone
//! has no name or id for its cluster.

use pvelink_api::Origin;
use pvelink_model::protocol::ClusterMember;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Short hashes, parted by blanks. Either kind may be unknown to a login.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClusterFingerprint {
    /// Of its nodes' host keys.
    keys: String,
    /// Of its API's addresses.
    apis: String,
}

impl ClusterFingerprint {
    pub fn new<'a>(members: &[ClusterMember], apis: impl Iterator<Item = &'a Origin>) -> Self {
        Self {
            keys: short_hashes(members.iter().flat_map(|it| &it.host_keys)),
            apis: short_hashes(apis),
        }
    }

    /// Whether they share a node, by the surest marks that both have.
    pub(super) fn shares_a_node(&self, other: &Self) -> Option<bool> {
        let kinds = [(&self.keys, &other.keys), (&self.apis, &other.apis)];
        let (own, other) = kinds.into_iter().find(|(a, b)| !a.is_empty() && !b.is_empty())?;
        Some(own.split(' ').any(|hash| other.contains(hash)))
    }

    /// Whether these marks say something, and nothing against `other`.
    pub(super) fn is_compatible_with(&self, other: &Self) -> bool {
        !(self.keys.is_empty() && self.apis.is_empty()) && self.shares_a_node(other) != Some(false)
    }
}

fn short_hashes(values: impl Iterator<Item = impl ToString>) -> String {
    let hashes = values.map(|value| format!("{:.8x}", Sha256::digest(value.to_string())));
    hashes.collect::<Vec<_>>().join(" ")
}
