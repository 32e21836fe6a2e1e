//! From a configuration and a state to the planned state. It needs no cluster.

use std::collections::BTreeSet;

use pvelink_cluster::guest::lxc::setting::is_mount;
use pvelink_cluster::guest::{is_mark, key_family};
use pvelink_tfplugin::{Path, Value};
use serde_json::json;

use super::blocks::{Item, blocks, devices, encode, has_three_states, items, means, root};
use super::spec::{Asked, asked, identity};
use super::table::{CONTAINER, PASSIVE};
use crate::resources::guest::addresses::ADDRESSES;
use crate::resources::guest::blur;
use crate::resources::guest::field::{Field, Trait, Unset, is_zero, parsed};

/// What the configuration named at the last apply. The state shows all that the container has, so
/// only this tells an argument that was removed from one that was never there.
#[derive(Clone, Default)]
pub struct Declared {
    /// Defaults, too, then apply only to what was once named.
    pub is_imported: bool,
    names: BTreeSet<String>,
}

impl Declared {
    pub fn imported() -> Self {
        Self { is_imported: true, names: BTreeSet::new() }
    }

    /// From the private state, which is JSON, as Telmate's provider needs it to be.
    pub fn read(private: &[u8]) -> Self {
        let value: Value = serde_json::from_slice::<serde_json::Value>(private).ok().into();
        let names = value["declared"].items().iter().filter_map(parsed).collect();
        Self { is_imported: value["imported"] == true.into(), names }
    }

    pub fn write(&self) -> Vec<u8> {
        json!({"imported": self.is_imported, "declared": self.names}).to_string().into_bytes()
    }

    fn name(item: &Item, field: &Field) -> String {
        format!("{}.{}", item.key, field.name)
    }

    /// Once `config` has been applied, what it no longer names is gone.
    pub fn only(self, config: &Value) -> Self {
        Self { names: BTreeSet::new(), ..self }.with(config)
    }

    fn with(&self, config: &Value) -> Self {
        let mut names = self.names.clone();
        for item in items(config) {
            let given = item.group.fields.iter().filter(|field| !field.is_unset(item.get(field)));
            names.extend(given.map(|field| Self::name(&item, field)));
            names.insert(item.key);
        }
        Self { is_imported: self.is_imported, names }
    }

    /// Whether a stored block stays that `config` lacks.
    fn spares(&self, stored: &Item, config: &[Item]) -> bool {
        let is_taken = config.iter().any(|it| it.key == stored.key);
        !is_taken
            && match stored.group.name.as_str() {
                "rootfs" => true,
                "mountpoint" => {
                    is_zero(&stored.value["key"])
                        && config.iter().all(|it| it.value["mp"] != stored.value["mp"])
                }
                _ => self.is_imported && !self.names.contains(&stored.key),
            }
    }

    fn attribute(&self, item: &Item, field: &'static Field, stored: Option<&Value>) -> Value {
        let given = item.get(field);
        if !field.is_unset(given) {
            let is_same = |stored: &&Value| !given.is_unknown() && is_same(item, field, stored);
            return stored.filter(is_same).unwrap_or(given).clone();
        }
        let was_named = self.names.contains(&Self::name(item, field));
        // A creation whose last write failed has left its mark, which is nobody's description.
        let is_mark = stored.and_then(Value::as_str).is_some_and(is_mark);
        let is_found =
            !was_named && !is_mark && (self.is_imported || field.unset == Unset::Inherit);
        match (&field.unset, stored) {
            (Unset::Keep, None) if field.is_computed() => Value::Unknown,
            (Unset::Keep, Some(stored)) => stored.clone(),
            (_, Some(stored)) if is_found => stored.clone(),
            // Telmate's states lack our own arguments.
            (Unset::Default(_), Some(Value::Null)) if field.target.is_none() => Value::Null,
            (Unset::Default(default), Some(stored)) if is_zero(default) && is_zero(stored) => {
                stored.clone()
            }
            (Unset::Default(default), _) => default.clone(),
            (_, stored) => {
                stored.filter(|it| is_zero(it) && !has_three_states(field)).cloned().into()
            }
        }
    }

    fn block(&self, item: &Item, prior: &Value) -> Value {
        let stored = item.stored_in(prior);
        item.map(|field| self.attribute(item, field, stored.map(|it| &it[field.name.as_str()])))
    }
}

fn is_same(item: &Item, field: &'static Field, stored: &Value) -> bool {
    let given = item.get(field);
    let words =
        |value: &Value| encode(field, value).split_whitespace().collect::<Vec<_>>().join(" ");
    match item.target(field) {
        _ if stored.is_null() && (has_three_states(field) || field.target.is_none()) => false,
        _ if is_zero(given) && is_zero(stored) => true,
        Some(target) => means(target, &encode(field, given), &encode(field, stored)),
        None => field.name == "ssh_public_keys" && words(given) == words(stored),
    }
}

pub struct Planned {
    pub value: Value,
    pub replace: Vec<Path>,
    pub declared: Declared,
}

pub fn plan(config: &Value, prior: &Value, declared: &Declared) -> Planned {
    let fresh = Declared::default();
    let declared = if prior.is_null() { &fresh } else { declared };
    let mut value = draft(config, prior, declared);
    if prior.is_null() {
        // Proxmox 9 would make an unprivileged one, where Telmate's provider asks for the other.
        if config["unprivileged"].is_null() && is_zero(&config["clone"]) {
            value.set("unprivileged", false);
        }
        return Planned { value, replace: Vec::new(), declared: declared.with(config) };
    }

    // An import cannot know how the container was made. That is how one of Telmate's shows.
    let is_adopted =
        declared.is_imported || is_zero(&prior["ostemplate"]) && is_zero(&prior["clone"]);
    let differs = |field: &&Field| {
        let name = field.name.as_str();
        let is_spared = is_adopted && prior[name].is_null() && !field.has(Trait::GuidesRefresh);
        field.target.is_none()
            && value[name] != prior[name]
            && !PASSIVE.contains(&name)
            && !is_spared
    };
    let own: Vec<_> = CONTAINER.fields.iter().filter(differs).collect();
    let replacing = own.iter().filter(|field| field.has(Trait::Replaces));
    let replace: Vec<Path> = replacing.map(|field| field.name.as_str().into()).collect();
    let needs_storing =
        !own.is_empty() || !declared.is_imported && value["timeouts"] != prior["timeouts"];
    let (asked, is_known) = (asked(&value, prior), config.is_wholly_known());
    if is_known && asked.is_nothing() && !needs_storing {
        return Planned { value: prior.clone(), replace, declared: declared.clone() };
    }
    // Terraform plans again when it applies, and demands that what was known stays the same. That
    // plan may be the state as it stands, which can differ in what asks nothing.
    if !is_known
        && own.iter().all(|field| value[field.name.as_str()].is_unknown())
        && may_ask_nothing(&value, prior)
    {
        value = blur(value, prior);
    }
    for name in results_in_doubt(config, &asked) {
        value.set(name, Value::Unknown);
    }
    Planned { value, replace, declared: declared.with(config) }
}

/// Whether `planned` asks nothing if its unknown values turn out as they are stored.
fn may_ask_nothing(planned: &Value, prior: &Value) -> bool {
    let settled = planned
        .entries()
        .map(|(name, value)| (name, if value.is_unknown() { &prior[name] } else { value }.clone()));
    asked(&Value::object(settled), prior).is_nothing()
}

/// The configuration, with the stored value wherever that is the same or is to stay.
fn draft(config: &Value, prior: &Value, declared: &Declared) -> Value {
    let mut value = declared.block(&root(config), prior);
    value.set("timeouts", config["timeouts"].clone());
    let node = identity(prior).ok().map(|identity| Value::from(identity.path.node.as_str()));
    let renames_volumes = !is_zero(&config["target_node"])
        && Some(&config["target_node"]) != node.as_ref()
        || is_zero(&prior["template"]) && !is_zero(&config["template"]);
    for group in devices() {
        let given = blocks(config, group);
        let planned = given.iter().map(|item| {
            let mut block = declared.block(item, prior);
            let moves = item.stored_in(prior).is_some_and(|it| it["storage"] != block["storage"]);
            if is_mount(&item.key) && (moves || renames_volumes) && is_zero(&item.value["volume"]) {
                block.set("volume", Value::Unknown);
                block.set("file", Value::Unknown);
            }
            if let Some(id) = item.key.strip_prefix("net") {
                block.set("id", id.parse::<u32>().ok());
            }
            block
        });
        let spared = blocks(prior, group).into_iter().filter(|it| declared.spares(it, &given));
        let all = planned.chain(spared.map(|it| it.value.clone())).collect();
        value.set(
            &group.name,
            if config[group.name.as_str()].is_unknown() { Value::Unknown } else { all },
        );
    }
    value
}

fn results_in_doubt(config: &Value, Asked { spec, changes_mounts }: &Asked) -> Vec<&'static str> {
    let is_open = |names: &[&str]| names.iter().any(|name| !config[*name].is_wholly_known());
    let is_nic = |key: &String| key_family(key) == "net";
    let rewires = |parts: &[&str]| {
        let mut nics = spec.settings.iter().filter(|(key, _)| is_nic(key));
        nics.any(|(_, nic)| parts.iter().any(|part| nic.contains_key(*part)))
            || spec.removed.iter().any(is_nic)
            || is_open(&["network"])
    };
    let mut names = Vec::new();
    if spec.node.is_some() || is_open(&["target_node"]) {
        names.extend(["id", "current_node"]);
    }
    if *changes_mounts || is_open(&["mountpoint"]) {
        names.push("unused");
    }
    if rewires(&["name", "hwaddr"])
        || spec.settings.contains_key("hostname")
        || is_open(&["hostname"])
    {
        names.push("known_by");
    }
    if rewires(&["bridge", "hwaddr", "ip", "ip6", "tag"])
        || spec.running.is_some()
        || is_open(&["start", "hastate"])
    {
        names.extend(ADDRESSES);
    }
    names
}
