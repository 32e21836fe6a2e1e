//! Tells one cluster from another. Vmids and names repeat between clusters, and a standalone node
//! has no cluster name or id.

use pvelink_api::Origin;
use pvelink_model::protocol::ClusterMember;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Short hashes, separated by spaces. Either list is empty if the login cannot see those values.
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

    /// Compares host keys if both have them, and otherwise API addresses. `None` if neither works.
    pub(super) fn shares_a_node(&self, other: &Self) -> Option<bool> {
        let kinds = [(&self.keys, &other.keys), (&self.apis, &other.apis)];
        let (own, other) = kinds.into_iter().find(|(a, b)| !a.is_empty() && !b.is_empty())?;
        Some(own.split(' ').any(|hash| other.contains(hash)))
    }

    /// Whether this fingerprint is not empty, and does not contradict `other`.
    pub(super) fn is_compatible_with(&self, other: &Self) -> bool {
        !(self.keys.is_empty() && self.apis.is_empty()) && self.shares_a_node(other) != Some(false)
    }
}

fn short_hashes(values: impl Iterator<Item = impl ToString>) -> String {
    let hashes = values.map(|value| format!("{:.8x}", Sha256::digest(value.to_string())));
    hashes.collect::<Vec<_>>().join(" ")
}
