//! From the container as it is to Terraform's values, in the stored spelling where that is right.

use pvelink_cluster::guest::lxc::ContainerIdentity;
use pvelink_cluster::guest::lxc::setting::{is_host_path, parts};
use pvelink_cluster::guest::{GuestState, key_family};
use pvelink_tfplugin::Value;

use super::Lxc;
use super::blocks::{Item, Target, blocks, devices, encode, means, root};
use super::table::assumed;
use crate::resources::guest::Guest;
use crate::resources::guest::field::{Field, is_zero};

/// What the container has for a key's part. `None` where it has no say.
fn observed(container: &GuestState, (key, part): Target) -> Option<String> {
    let text = |value: Option<&str>| value.unwrap_or_default().to_owned();
    let ha = container.ha.as_ref();
    let mut parts = parts(container.get(key).unwrap_or_default());
    let volume = parts.remove("volume").unwrap_or_default();
    let stored_as = volume.split_once(':').filter(|_| !is_host_path(&volume));
    Some(match (key, part) {
        ("@start", _) => return None,
        ("@pool", _) => text(container.pool.as_ref().map(pvelink_model::PoolName::as_str)),
        ("@ha-state", _) => text(ha.map(|ha| &*ha.state)),
        ("@ha-group", _) => text(ha?.group.as_deref()),
        (_, "@storage") => stored_as?.0.to_owned(),
        (_, "@file") => text(stored_as.map(|(_, file)| file)),
        (_, "@volume") => volume,
        (_, "size") => parts.remove(part)?,
        (_, "") => container.get(key).unwrap_or(assumed(key)).trim().to_owned(),
        _ => parts.remove(part).unwrap_or_default(),
    })
}

/// `value`, with each block as `edit` gives it. `None` drops a block.
fn rewrite(value: &Value, edit: impl Fn(&Item) -> Option<Value>) -> Value {
    let mut result = edit(&root(value)).unwrap_or_default();
    result.set("timeouts", value["timeouts"].clone());
    for group in devices() {
        result.set(&group.name, blocks(value, group).iter().filter_map(&edit).collect::<Value>());
    }
    result
}

fn corrected(container: &GuestState, item: &Item, field: &'static Field) -> Value {
    let stored = item.get(field);
    let Some(target) = item.target(field) else {
        let id = item.key.strip_prefix("net").filter(|_| field.name == "id");
        return id.map_or(stored.clone(), |id| field.decode(id));
    };
    let Some(found) = observed(container, target) else { return stored.clone() };
    // Telmate's provider writes no flag that is false, and a volume is replicated by default.
    let is_left_out = found.is_empty() && (is_zero(stored) || field.name == "replicate");
    let is_right = is_left_out || means(target, &encode(field, stored), &found);
    if is_right && !stored.is_unknown() { stored.clone() } else { field.decode(&found) }
}

/// Adds a block for each key of the family `of` that `value` lacks, for a refresh to fill in.
fn add_blocks(value: &mut Value, container: &GuestState, name: &str, of: &str, number: &str) {
    let group = devices().find(|group| group.name == name).expect("it is in the table");
    let known: Vec<_> = blocks(value, group).into_iter().map(|item| item.key).collect();
    let keys =
        container.config.keys.keys().filter(|key| key_family(key) == of && !known.contains(key));
    let mut numbers: Vec<_> = keys.map(|key| key[of.len()..].parse::<u32>().ok()).collect();
    numbers.sort_unstable();
    let added = numbers.into_iter().map(|it| Value::object([(number, it.into())]));
    value.set(name, value[name].items().iter().cloned().chain(added).collect::<Value>());
}

/// `stored`, corrected wherever the container differs from it. Every volume is in it, so that none
/// is ever made a second time.
pub fn refresh(stored: &Value, container: &GuestState) -> Value {
    let mut shape = stored.clone();
    add_blocks(&mut shape, container, "rootfs", "rootfs", "");
    add_blocks(&mut shape, container, "mountpoint", "mp", "slot");
    let mut value = rewrite(&shape, |item| {
        // A block of features that are all off leaves no key.
        let exists =
            matches!(item.key.as_str(), "" | "features") || container.get(&item.key).is_some();
        exists.then(|| item.map(|field| corrected(container, item, field)))
    });
    if !is_zero(&value["target_node"]) {
        value.set("target_node", container.path.node.as_str());
    }
    store_results(&mut value, container);
    value
}

/// `planned`, with what was unknown in it.
pub fn complete(planned: &Value, container: &GuestState) -> Value {
    let mut value = rewrite(planned, |item| {
        Some(item.map(|field| match item.get(field) {
            Value::Unknown => corrected(container, item, field),
            known => known.clone(),
        }))
    });
    store_results(&mut value, container);
    value
}

/// All that the resource can say about a container.
pub fn import(container: &GuestState) -> Value {
    let node = container.path.node.as_str();
    let mut shape =
        Value::object([("target_node", node.into()), ("start", container.running.into())]);
    add_blocks(&mut shape, container, "features", "features", "");
    add_blocks(&mut shape, container, "network", "net", "id");
    refresh(&shape, container)
}

fn store_results(value: &mut Value, container: &GuestState) {
    let unused = container.config.keys.keys().filter(|key| key_family(key) == "unused");
    value.set("unused", unused.map(String::as_str).collect::<Value>());
    remember(value, &ContainerIdentity::of(container));
}

/// Puts into `state` what it takes to find the container again.
pub fn remember(
    state: &mut Value,
    ContainerIdentity { path, identifiers: signs }: &ContainerIdentity,
) {
    for (name, value) in Lxc::place(path) {
        state.set(name, value);
    }
    state.set("known_by", signs.iter().map(String::as_str).collect::<Value>());
}
