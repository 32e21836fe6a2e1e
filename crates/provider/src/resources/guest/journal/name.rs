//! A note's name: a hash of the resource's configuration.
//!
//! A later release must find the note under the same name, so the hash cannot change.

use pvelink_model::GuestKind;
use pvelink_tfplugin::Value;
use sha2::{Digest, Sha256};

use crate::schema::{AttributeFlag::Sensitive, Table};

/// The attributes of the first release, which hashed them even if they were unset. Each line is a
/// block, and names have no trailing digits. Never add to it.
const RELEASED_ATTRIBUTES: &str = include_str!("released_attributes.txt");

/// What is hashed of `config`. Secrets are left out, because the state may be kept in a safer place
/// than the notes. So are newer attributes while they are unset, so that adding one renames no note.
pub fn identifying_part(kind: GuestKind, table: Table, config: &Value) -> Value {
    let mut part = table.rewrite(config, |item| {
        let public = item.spec.attributes.iter().filter(|it| !it.has(Sensitive));
        Some(Value::object(public.map(|it| (it.name, item.get(it).clone()))))
    });
    let kind = if kind == GuestKind::Qemu { "qemu" } else { "lxc" };
    remove_unset_additions(kind, kind, &mut part);
    part
}

fn remove_unset_additions(kind: &str, block: &str, value: &mut Value) {
    match value {
        Value::List(items) => {
            for item in items {
                remove_unset_additions(kind, block, item);
            }
        }
        Value::Map(entries) => entries.retain(|name, value| {
            let name = name.trim_end_matches(char::is_numeric);
            remove_unset_additions(kind, &format!("{kind}.{name}"), value);
            let is_unset = value.is_null() || *value == Value::List(Vec::new());
            !is_unset || was_released(block, name)
        }),
        _ => {}
    }
}

fn was_released(block: &str, attribute: &str) -> bool {
    let mut blocks = RELEASED_ATTRIBUTES.lines().filter_map(|line| line.split_once(": "));
    blocks
        .any(|(name, attributes)| name == block && attributes.split(' ').any(|it| it == attribute))
}

pub fn hash(prefix: &str, config: &Value) -> String {
    let mut hash = Sha256::new_with_prefix(prefix);
    digest(config, &mut hash);
    format!("{:x}", hash.finalize())
}

fn digest(value: &Value, hash: &mut Sha256) {
    hash.update("(");
    match value {
        Value::List(items) => items.iter().for_each(|item| digest(item, hash)),
        Value::Map(entries) => {
            for (name, value) in entries {
                hash.update(name);
                digest(value, hash);
            }
        }
        scalar => hash.update(format!("{scalar:?}")),
    }
    hash.update(")");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema::{Codec::Text, attribute, block};

    fn part_of(config: serde_json::Value) -> Value {
        let text = |name| attribute(name, Text, "");
        let attributes = || [text("id"), text("added"), text("key").with(Sensitive)];
        let blocks = ["disk", "added_block"].map(|name| block(name, "").attributes(attributes()));
        let table = block("", "").attributes(attributes()).blocks(blocks);
        identifying_part(GuestKind::Qemu, Box::leak(Box::new(table)), &config.into())
    }

    #[test]
    fn a_sensitive_attribute_at_any_depth_is_left_out() {
        let part = part_of(json!({"id": "a", "key": "b", "disk": [{"id": "c", "key": "d"}]}));
        assert_eq!(part, json!({"id": "a", "disk": [{"id": "c"}]}).into());
    }

    #[test]
    fn an_attribute_that_is_newer_than_the_first_release_counts_only_if_it_is_set() {
        let released = json!({"id": null, "disk": [{"id": null}]});
        assert_eq!(part_of(json!({"disk": [{}]})), released.into());
        assert_eq!(
            part_of(json!({"added": "a"})),
            json!({"id": null, "added": "a", "disk": []}).into()
        );
    }
}
