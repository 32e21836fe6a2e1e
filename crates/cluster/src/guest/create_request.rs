//! The first request for a new guest, as plain data.

use pvelink_api::{GuestPath, Keys};

use super::{GuestNotice, GuestStep};

pub struct CreateRequest {
    /// The name that the guest will have, if that is known.
    pub(super) name: Option<String>,
    /// Whether to warn if a finished guest has that name too.
    pub(super) warns_of_same_name: bool,
    /// The parameters of the create or clone call.
    pub(super) options: Keys,
    pub(super) clone: Option<CloneRequest>,
    /// What the plan for the new guest warns of.
    pub(super) notices: Vec<GuestNotice>,
}

pub(super) struct CloneRequest {
    pub source: GuestPath,
    /// The parameters that turn the request into one for a full clone.
    pub full_options: Keys,
    /// Clones with the same queue share its limit on how many run at once.
    pub queue: String,
    pub queue_limit: usize,
}

/// The config keys among `steps` that the create call of a guest with no source can take.
pub(super) fn initial_config(steps: Vec<GuestStep>) -> Keys {
    let mut config: Keys = steps.into_iter().filter_map(GuestStep::into_keys).flatten().collect();
    // A token that is limited to a pool may not set tags before the guest is in the pool, and
    // protection would keep a failed guest from being destroyed.
    config.retain(|key, value| !value.is_empty() && key != "tags" && key != "protection");
    config
}
