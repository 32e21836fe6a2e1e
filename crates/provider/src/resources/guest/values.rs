//! Helpers for the plans and refreshes of both kinds of guest.

use std::iter::zip;

use pvelink_cluster::guest::GuestState;

use crate::schema::prelude::*;

/// What `guest` has for a target that is not in its config. Empty if it has nothing.
pub fn outside_config(guest: &GuestState, target: &Target) -> String {
    let text = match target {
        Target::Pool => guest.pool.as_ref().map(pvelink_model::PoolName::as_str),
        Target::HaState => guest.ha.as_ref().map(|ha| &*ha.state),
        Target::HaGroup => guest.ha.as_ref().and_then(|ha| ha.group.as_deref()),
        Target::Power => Some(if guest.running { "running" } else { "stopped" }),
        Target::Config(..) => None,
    };
    text.unwrap_or_default().to_owned()
}

/// Proxmox takes `enabled` as another word for `started`.
pub fn canonical_ha_state(state: &str) -> &str {
    if state == "enabled" { "started" } else { state }
}

/// `one`, with every part unknown that `other` has differently.
pub fn unknown_where_different(one: Value, other: &Value) -> Value {
    match (one, other) {
        (Value::Map(entries), Value::Map(others)) => {
            Value::object(entries.into_iter().map(|(name, value)| {
                let other = others.get(&name).unwrap_or(&Value::Null);
                (name, unknown_where_different(value, other))
            }))
        }
        (Value::List(items), Value::List(others)) if items.len() == others.len() => {
            zip(items, others).map(|(one, other)| unknown_where_different(one, other)).collect()
        }
        (one, other) if one == *other => one,
        _ => Value::Unknown,
    }
}
