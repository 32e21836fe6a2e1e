//! Finding a container's devices in a value, and spelling its attributes as Proxmox does.

use pvelink_cluster::guest::lxc::setting;

use super::{CONTAINER, attr};
use crate::resources::guest::canonical_ha_state;
use crate::schema::prelude::*;

/// The resource, and then each block that declares a config key.
pub fn items(value: &Value) -> Vec<BlockItem<'_>> {
    let mut items = CONTAINER.items(value);
    items.retain(|item| item.is_root() || item.device.is_some());
    items
}

/// The same device in `prior`. A mount point at another path may be about another volume.
pub fn stored_block<'a>(item: &BlockItem, prior: &'a Value) -> Option<&'a Value> {
    let is_same =
        |it: &BlockItem| it.key() == item.key() && it.value[attr::MP] == item.value[attr::MP];
    items(prior).into_iter().find(is_same).map(|it| it.value).filter(|it| !it.is_null())
}

/// Whether false differs from unset, which leaves the choice to Proxmox or the file system.
pub fn has_three_states(attribute: &AttributeSpec) -> bool {
    attribute.codec == Codec::Flag && attribute.unset == Unset::Inherit
}

/// A part that is off is left out: a token may write `nesting=1`, but not `fuse=0` beside it.
pub fn encode(attribute: &AttributeSpec, value: &Value) -> String {
    let is_part = matches!(attribute.target, Some(Target::Config(_, part)) if part != Part::Whole);
    if value.is_null() || is_part && is_zero(value) && !has_three_states(attribute) {
        return String::new();
    }
    attribute.encode(value)
}

/// Whether a container that has `found` for `target` has what `wanted` asks for.
pub fn satisfies(target: &Target, wanted: &str, found: &str) -> bool {
    match target {
        Target::Config(key, Part::Whole) => setting::satisfies(key, "", wanted, found),
        Target::Config(key, Part::Named(name)) => setting::satisfies(key, name, wanted, found),
        Target::HaState => canonical_ha_state(wanted) == canonical_ha_state(found),
        _ => wanted.trim() == found.trim(),
    }
}
