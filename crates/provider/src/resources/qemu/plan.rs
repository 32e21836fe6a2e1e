//! From a configuration and a state to the planned state. It needs no cluster.

use std::collections::BTreeMap;

use pvelink_cluster::guest::qemu::setting::satisfies;
use pvelink_cluster::guest::qemu::{DesiredDrive, DesiredValue, RebootPolicy, VmSpec};
use pvelink_tfplugin::{Path, Value};

use super::VmQemu;
use super::refresh::means;
use super::spec::{declares, identity, spec};
use super::table::{self, VM};
use super::walk::{Item, Target, attributes, has_known_shape, items, rewrite};
use crate::resources::guest::addresses::ADDRESSES;
use crate::resources::guest::field::{Field, Trait, Unset, is_zero};
use crate::resources::guest::group::Kind;
use crate::resources::guest::{Guest, blur};
use crate::telmate::imported::{Imported, MIGRATED_FROM};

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
    value.set(MIGRATED_FROM, prior[MIGRATED_FROM].clone());
    for group in table::of(config).groups.iter().filter(|group| group.is_kept) {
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

    let named = imported.clone().with(config, prior);
    let (wanted, before) = named.specs(&value, prior);
    let owes_reboot = !is_zero(&prior["reboot_required"]) && wanted.reboot == RebootPolicy::Allowed;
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
            VmQemu::place(&path)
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
    if wanted.reboot == RebootPolicy::Allowed {
        value.set("reboot_required", false);
    } else if changes {
        unknown.push("reboot_required");
    }
    let is_open = |name: &str| config[name].is_unknown();
    let has_open_id = config["network"].items().iter().any(|nic| nic["id"].is_unknown());
    if wanted.may_change_addresses(&before)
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

/// `planned`, with all that depends on the unknown values of `config` unknown too.
///
/// Terraform plans again when it applies, and demands that what was known stays the same. If the
/// values turn out as they are stored, that plan may be the state as it stands, in another form.
pub fn allow_for_unknowns(
    planned: Value,
    config: &Value,
    prior: &Value,
    imported: &Imported,
) -> Value {
    if prior.is_null() || config.is_wholly_known() {
        return planned;
    }
    let mut unchanged = config.clone();
    for name in table::of(config).groups.iter().map(|group| group.name.as_str()) {
        let alone = Value::object([(name, config[name].clone())]);
        if !has_known_shape(&alone) {
            unchanged.set(name, prior[name].clone());
        }
    }
    let stored = Stored::new(prior);
    let unchanged = rewrite(&unchanged, &mut |item| {
        Some(attributes(item, |field| match (item.get(field), item.target(field)) {
            (given, _) if given.is_wholly_known() => given.clone(),
            (_, Some(target)) => stored.get(field, &target).into(),
            _ if item.is_root() => prior[&*field.name].clone(),
            _ => Value::Null,
        }))
    });
    blur(planned, &plan(&unchanged, prior, imported).value)
}

/// Whether the step from `before` to `wanted` asks anything of the VM.
fn differs(wanted: &VmSpec, before: &VmSpec) -> bool {
    let follows = |key: &String, wish: &DesiredValue| {
        before.settings.get(key).is_some_and(|earlier| wish.is_satisfied_by(key, earlier))
            || wanted.keeps(key, before.value(key))
    };
    let nothing = DesiredValue::Whole(String::new());
    let mut dropped = before.settings.keys().filter(|key| !wanted.declares(key));
    !wanted.settings.iter().all(|(key, wish)| follows(key, wish))
        || !dropped.all(|key| follows(key, &nothing))
        || !wanted.drives.keys().eq(before.drives.keys())
        || !wanted.drives.values().zip(before.drives.values()).all(is_same_drive)
        || (&wanted.pool, &wanted.ha, wanted.power) != (&before.pool, &before.ha, before.power)
}

/// The forms of a disk have different options, and different words for an option's default.
fn is_same_drive(drives: (&DesiredDrive, &DesiredDrive)) -> bool {
    let (now, then) = match drives {
        (DesiredDrive::Disk(now), DesiredDrive::Disk(then))
            if (&now.storage, now.size, &now.format)
                == (&then.storage, then.size, &then.format) =>
        {
            (&now.options, &then.options)
        }
        (
            DesiredDrive::Passthrough { file, options },
            DesiredDrive::Passthrough { file: was, options: had },
        ) if file == was => (options, had),
        (now, then) => return now == then,
    };
    now.iter()
        .all(|(name, value)| satisfies("", name, value, then.get(name).map_or("", String::as_str)))
}

/// Whether the state must take up something that does not change the VM.
fn needs_storing(config: &Value, planned: &Value, prior: &Value, imported: &Imported) -> bool {
    let is_new = |field: &Field| {
        let name = field.name.as_str();
        let (now, then) = (VM.argument(planned, name), VM.argument(prior, name));
        let is_spared = field.has(Trait::Replaces) || imported.need_not_store(field, &prior[name]);
        field.target.is_none() && now != then && !(is_zero(now) && is_zero(then)) && !is_spared
    };
    // Expressions may refer to a block, so one that stands for another form has to be stored.
    let table = table::of(config);
    let mut blocks = table.groups.iter().map(|group| group.name.as_str());
    table.fields.iter().any(is_new)
        || !imported.is_import() && planned["timeouts"] != prior["timeouts"]
        || !imported.has_any_form()
            && blocks.any(|name| !is_zero(&config[name]) && is_zero(&prior[name]))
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
            let is_found = self.imported.keeps(field, target.as_ref());
            let planned = match (&target, &stored) {
                (None, _) if field.target.is_some() && !given.is_unknown() => {
                    return idle(item, field, stored);
                }
                (Some(target), Some(stored)) if !field.is_unset(given) => {
                    let (wanted, found) = (field.encode(given), field.encode(stored));
                    let is_same = declares(field, stored) && follows(target, &wanted, &found)
                        || self.imported.has_rate_of(target, &wanted, &found);
                    if is_same { stored.clone() } else { given.clone() }
                }
                _ if !field.is_unset(given) => given.clone(),
                _ => unset(field, stored.clone(), is_found),
            };
            // Null is what an import leaves where it cannot know how the VM was made.
            let was_set = |stored: &Value| target.is_some() || !stored.is_null();
            if field.has(Trait::Replaces)
                && !(is_found && self.imported.is_import())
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
        "cipassword" => DesiredValue::Whole(wanted.to_owned())
            .is_satisfied_by("cipassword", &DesiredValue::Whole(stored.to_owned())),
        _ => means(target, wanted, stored),
    }
}

/// The plan for an attribute that does not apply where it stands.
fn idle(item: &Item, field: &Field, stored: Option<Value>) -> Value {
    let is_open = ["slot", "type", "passthrough"].iter().any(|name| item.value[*name].is_unknown());
    match (item.get(field), &field.unset) {
        (Value::Null, _) if field.yields_to.is_some_and(|it| item.value[it].is_unknown()) => {
            Value::Unknown
        }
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
