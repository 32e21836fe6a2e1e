//! What a node does once corosync has cut it off from the others: its `/etc/pve` is read-only and
//! keeps its old list of guests, and it sees every other node as offline.

use crate::call::HandlerCall;
use crate::error::PveResult;
use crate::files::guest::GuestLocation;
use crate::locks::lock_mutex;

impl HandlerCall {
    pub fn has_quorum(&self) -> bool {
        !lock_mutex(&self.cluster.runtime).without_quorum.contains_key(&self.node)
    }

    /// Whether the handler's node sees `node` as online.
    pub fn sees_online(&self, node: &str) -> bool {
        let is_cut_off = lock_mutex(&self.cluster.runtime).without_quorum.contains_key(node);
        let is_in_touch = node == self.node || self.has_quorum() && !is_cut_off;
        is_in_touch && self.cluster.backend.is_listed_online(node)
    }

    /// The guests that the handler's node knows of.
    pub fn known_guests(&self) -> PveResult<Vec<GuestLocation>> {
        let frozen = lock_mutex(&self.cluster.runtime).without_quorum.get(&self.node).cloned();
        Ok(frozen.map_or_else(|| GuestLocation::all(&self.cluster.folder), Ok)?)
    }
}
