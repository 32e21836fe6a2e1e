//! From a configuration and a state to the planned state. It needs no cluster.

use std::collections::{BTreeMap, BTreeSet};

use pvelink_cluster::vm::setting::Wish;
use pvelink_cluster::vm::{Reboot, Spec};
use pvelink_tfplugin::{Path, Value};

use super::addresses::ADDRESSES;
use super::field::{Field, Kind, Trait, Unset, is_zero};
use super::refresh::{means, place};
use super::spec::{declares, identity, spec};
use super::table::VM;
use super::walk::{Item, Target, attributes, items, rewrite};

/// What the configuration of an imported VM has named so far. The rest of its state was found, not
/// declared, so leaving it out of the configuration changes nothing. It is the private state.
#[derive(Clone, Default)]
pub struct Imported(Option<BTreeSet<String>>);

impl Imported {
    const HEADING: &str = "imported";

    pub fn fresh() -> Self {
        Self(Some(BTreeSet::new()))
    }

    pub fn read(private: &[u8]) -> Self {
        let text = String::from_utf8_lossy(private);
        let mut words = text.split(' ');
        Self((words.next() == Some(Self::HEADING)).then(|| words.map(str::to_owned).collect()))
    }

    pub fn write(&self) -> Vec<u8> {
        let add = |text: String, word: &String| format!("{text} {word}");
        let text = self.0.as_ref().map(|named| named.iter().fold(Self::HEADING.to_owned(), add));
        text.unwrap_or_default().into_bytes()
    }

    fn is_found(&self, key: &str, part: Option<&str>) -> bool {
        let name = part.map_or_else(|| key.to_owned(), |part| format!("{key}.{part}"));
        self.0.as_ref().is_some_and(|named| !named.contains(&name))
    }

    fn with(mut self, config: &Value) -> Self {
        let Some(named) = &mut self.0 else { return self };
        for item in items(config) {
            named.extend(item.device.as_ref().map(|(key, _)| key.clone()));
            for (_, (key, part)) in item.mapped().filter(|(f, _)| !f.is_unset(item.get(f))) {
                let part = if key == "cpu" && part != "cputype" { "flags" } else { part };
                named.extend([format!("{key}.{part}"), key]);
            }
        }
        self
    }

    /// What is wanted, and what was declared before.
    pub fn specs(&self, planned: &Value, prior: &Value) -> (Spec, Spec) {
        let (mut wanted, mut before) = (spec(planned), spec(prior));
        let counts = |key: &str| wanted.declares(key) || !self.is_found(key, None);
        before.settings.retain(|key, _| counts(key));
        before.drives.retain(|slot, _| counts(&slot.to_string()));
        // A part that was declared, and no longer is, goes back to its default.
        for (key, wish) in &mut wanted.settings {
            if let (Wish::Parts(now), Some(Wish::Parts(then))) = (wish, before.settings.get(key)) {
                let is_dropped = |part: &&String| {
                    !matches!(&***part, "macaddr" | "uuid") && !self.is_found(key, Some(part))
                };
                for part in then.keys().filter(is_dropped) {
                    now.entry(part.clone()).or_default();
                }
            }
        }
        (wanted, before)
    }
}

pub struct Planned {
    pub value: Value,
    pub replace: Vec<Path>,
    pub imported: Imported,
}

pub fn plan(config: &Value, prior: &Value, imported: &Imported) -> Planned {
    let stored = Stored::new(prior);
    let nodes = spec(config).nodes;
    let path = identity(prior).ok().map(|identity| identity.path);
    let is_open =
        !config["target_node"].is_wholly_known() || !config["target_nodes"].is_wholly_known();
    let migrates =
        is_open || path.as_ref().is_some_and(|p| !nodes.is_empty() && !nodes.contains(&p.node));
    let mut planner = Planner { prior, stored, imported, migrates, replace: Vec::new() };
    let mut value = rewrite(config, &mut |item| Some(planner.block(item)));
    for group in VM.groups.iter().filter(|group| group.is_kept) {
        let name = group.name.as_str();
        if is_zero(&config[name]) {
            let is_found_later = prior.is_null() && name == "smbios";
            value.set(name, if is_found_later { Value::Unknown } else { prior[name].clone() });
        }
    }
    let replace = planner.replace;
    let Some(mut path) = path else {
        return Planned { value, replace, imported: Imported::default() };
    };

    let named = imported.clone().with(config);
    let (wanted, before) = named.specs(&value, prior);
    let owes_reboot = !is_zero(&prior["reboot_required"]) && wanted.reboot == Reboot::Allowed;
    let is_known = config.is_wholly_known();
    let changes = !is_known || migrates || owes_reboot || differs(&wanted, &before);
    if !changes && replace.is_empty() && !needs_storing(config, &value, prior, imported) {
        return Planned { value: prior.clone(), replace, imported: imported.clone() };
    }
    let mut unknown = Vec::new();
    match &nodes[..] {
        _ if !migrates => {}
        [node] if !is_open => {
            path.node = node.clone();
            place(&path)
                .into_iter()
                .filter(|(n, _)| *n != "vmid")
                .for_each(|(n, v)| value.set(n, v));
        }
        _ => unknown.extend(["id", "current_node"]),
    }
    if !is_known
        || migrates
        || (&wanted.drives, &wanted.storage) != (&before.drives, &before.storage)
    {
        unknown.extend(["linked_vmid", "unused_disk"]);
    }
    if wanted.reboot == Reboot::Allowed {
        value.set("reboot_required", false);
    } else if changes {
        unknown.push("reboot_required");
    }
    let is_open = |name: &str| config[name].is_unknown();
    let has_open_id = config["network"].items().iter().any(|nic| nic["id"].is_unknown());
    if wanted.readdresses(&before)
        || has_open_id
        || ["network", "vm_state", "power_state"].into_iter().any(is_open)
    {
        unknown.extend(ADDRESSES);
    }
    for name in unknown {
        value.set(name, Value::Unknown);
    }
    Planned { value, replace, imported: named }
}

/// Whether the step from `before` to `wanted` asks anything of the VM.
fn differs(wanted: &Spec, before: &Spec) -> bool {
    let follows = |key: &String, wish: &Wish| {
        before.settings.get(key).is_some_and(|earlier| wish.follows_from(key, earlier))
    };
    let nothing = Wish::Whole(String::new());
    let mut dropped = before.settings.keys().filter(|key| !wanted.declares(key));
    !wanted.settings.iter().all(|(key, wish)| follows(key, wish))
        || !dropped.all(|key| follows(key, &nothing))
        || (&wanted.drives, &wanted.pool, &wanted.ha) != (&before.drives, &before.pool, &before.ha)
        || wanted.power != before.power
}

/// Whether the state must take up something that does not change the VM.
fn needs_storing(config: &Value, planned: &Value, prior: &Value, imported: &Imported) -> bool {
    let is_imported = imported.0.is_some();
    let is_new = |field: &&Field| {
        let name = field.name.as_str();
        let is_spared = is_imported && prior[name].is_null() && !field.has(Trait::GuidesRefresh)
            || is_imported && name == "target_node"
            || field.has(Trait::Replaces);
        field.target.is_none() && planned[name] != prior[name] && !is_spared
    };
    // Expressions may refer to a block, so one that stands for another form has to be stored.
    let mut blocks = VM.groups.iter().map(|group| group.name.as_str());
    VM.fields.iter().any(|field| is_new(&field))
        || !is_imported && planned["timeouts"] != prior["timeouts"]
        || !is_imported && blocks.any(|name| !is_zero(&config[name]) && is_zero(&prior[name]))
}

/// The state by what it stands for, whatever form it has.
struct Stored<'a> {
    values: BTreeMap<Target, (&'static Field, &'a Value)>,
    kinds: BTreeMap<String, Kind>,
}

impl<'a> Stored<'a> {
    fn new(prior: &'a Value) -> Self {
        let mut stored = Self { values: BTreeMap::new(), kinds: BTreeMap::new() };
        for item in items(prior).into_iter().filter(|_| !prior.is_null()) {
            stored.kinds.extend(item.device.clone());
            for (field, target) in item.mapped() {
                let value = item.get(field);
                if field.unset != Unset::Alternative || declares(field, value) {
                    stored.values.insert(target, (field, value));
                }
            }
        }
        stored
    }

    /// What is stored for `target`, as a value of `field`.
    fn get(&self, field: &Field, target: &Target) -> Option<Value> {
        let (other, value) = self.values.get(target)?;
        let is_alike = other.codec == field.codec || value.is_null();
        Some(if is_alike { (*value).clone() } else { field.decode(&other.encode(value)) })
    }
}

struct Planner<'a> {
    prior: &'a Value,
    stored: Stored<'a>,
    imported: &'a Imported,
    migrates: bool,
    replace: Vec<Path>,
}

impl Planner<'_> {
    fn block(&mut self, item: &Item) -> Value {
        let is_same = |(key, kind): &(String, Kind)| self.stored.kinds.get(key) == Some(kind);
        let is_new = item.device.as_ref().is_some_and(|device| !is_same(device));
        let moves = self.migrates
            || item.mapped().any(|(field, target)| {
                let given = item.get(field);
                matches!(target.1, "@storage" | "format")
                    && !field.is_unset(given)
                    && self.stored.get(field, &target).as_ref() != Some(given)
            });
        attributes(item, |field| {
            let target = item.target(field);
            let stored = match &target {
                _ if is_new || moves && field.has(Trait::OfVolume) => None,
                Some(target) => self.stored.get(field, target),
                None if item.is_root() && !self.prior.is_null() => {
                    Some(self.prior[field.name.as_str()].clone())
                }
                None => None,
            };
            let given = item.get(field);
            let is_found = target.as_ref().is_some_and(|(k, p)| self.imported.is_found(k, Some(p)));
            let planned = match (&target, &stored) {
                (None, _) if field.target.is_some() && !given.is_unknown() => {
                    return idle(item, field, stored);
                }
                (Some(target), Some(stored)) if !field.is_unset(given) => {
                    let (wanted, found) = (field.encode(given), field.encode(stored));
                    let is_same = declares(field, stored) && follows(target, &wanted, &found);
                    if is_same { stored.clone() } else { given.clone() }
                }
                _ if !field.is_unset(given) => given.clone(),
                _ => unset(field, stored.clone(), is_found),
            };
            // Null is what an import leaves where it cannot know how the VM was made.
            let was_set = |stored: &Value| target.is_some() || !stored.is_null();
            if field.has(Trait::Replaces)
                && !is_found
                && stored.is_some_and(|stored| was_set(&stored) && stored != planned)
            {
                self.replace.push(item.path_of(&field.name));
            }
            planned
        })
    }
}

/// Whether a VM that is as `stored` says is also as `wanted` says.
fn follows(target: &Target, wanted: &str, stored: &str) -> bool {
    match target.0.as_str() {
        "@power" if wanted == "started" => true,
        "cipassword" => Wish::Whole(wanted.to_owned())
            .follows_from("cipassword", &Wish::Whole(stored.to_owned())),
        _ => means(target, wanted, stored),
    }
}

/// The plan for an attribute that does not apply where it stands.
fn idle(item: &Item, field: &Field, stored: Option<Value>) -> Value {
    let is_open = ["slot", "type", "passthrough"].iter().any(|name| item.value[*name].is_unknown());
    match (item.get(field), &field.unset) {
        (Value::Null, _) if item.is_root() => stored.filter(is_zero).into(),
        // Terraform plans again once the device is known, and then only an unknown may differ.
        (Value::Null, _) if is_open || item.device.is_none() => Value::Unknown,
        (Value::Null, Unset::Default(default)) => default.clone(),
        (Value::Null, _) => field.decode(""),
        (given, _) => given.clone(),
    }
}

/// The plan for an attribute that the configuration leaves out.
fn unset(field: &Field, stored: Option<Value>, is_found: bool) -> Value {
    match (&field.unset, stored) {
        (Unset::Alternative, _) => Value::Null,
        (Unset::Keep, Some(stored)) => stored,
        (Unset::Keep, None) if field.is_computed() => Value::Unknown,
        (_, Some(stored)) if is_found => stored,
        // An argument that an older state lacks, or a description that a VM has never had.
        (Unset::Default(_), Some(stored))
            if stored.is_null() && field.target.is_none()
                || is_zero(&stored) && field.has(Trait::BlankClears) =>
        {
            stored
        }
        (Unset::Default(default), _) => default.clone(),
        (_, stored) => stored.filter(is_zero).into(),
    }
}
