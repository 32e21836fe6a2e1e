//! From a VM's configuration and state to its planned state. It needs no cluster.

use std::collections::BTreeMap;

use pvelink_cluster::guest::qemu::{DesiredDrive, DesiredValue, RebootPolicy, VmSpec, setting};
use pvelink_model::GuestKind;

use super::refresh::satisfies;
use super::spec::{declares, spec};
use super::{StateHistory, VmDialect, attr};
use crate::resources::guest::{ADDRESSES, id, unknown_where_different};
use crate::schema::prelude::*;
use crate::schema::timeouts::TIMEOUTS;

pub struct VmPlan<H> {
    pub value: Value,
    pub replace: Vec<Path>,
    pub history: H,
}

pub fn plan<D: VmDialect>(
    dialect: &D,
    config: &Value,
    prior: &Value,
    history: &D::History,
) -> VmPlan<D::History> {
    let table = dialect.table();
    let nodes = spec(table, config).nodes;
    let path = id::stored_path(GuestKind::Qemu, prior).ok();
    let is_node_unknown =
        [attr::TARGET_NODE, attr::TARGET_NODES].iter().any(|it| !config[*it].is_wholly_known());
    let migrates = is_node_unknown
        || path.as_ref().is_some_and(|it| !nodes.is_empty() && !nodes.contains(&it.node));
    let stored = StoredTargets::new(table, prior);
    let mut planner = AttributePlanner { prior, stored, history, migrates, replace: Vec::new() };
    let mut value = table.rewrite(config, |item| Some(planner.block(item)));
    value.set(attr::MIGRATED_FROM, prior[attr::MIGRATED_FROM].clone());
    for name in table.blocks.iter().filter(|it| it.has(BlockFlag::Kept)).map(|it| it.name) {
        if is_zero(&config[name]) {
            let is_read_later = prior.is_null() && name == attr::SMBIOS;
            value.set(name, if is_read_later { Value::Unknown } else { prior[name].clone() });
        }
    }
    let replace = planner.replace;
    let Some(mut path) = path else {
        return VmPlan { value, replace, history: D::History::default() };
    };

    let declared = history.clone().with_declared(table, config, prior);
    let (wanted, previous) = dialect.specs(&value, prior, &declared);
    let may_reboot = wanted.reboot == RebootPolicy::Allowed;
    let owes_reboot = may_reboot && !is_zero(&prior[attr::REBOOT_REQUIRED]);
    let is_known = config.is_wholly_known();
    let changes = !is_known || migrates || owes_reboot || differs(&wanted, &previous);
    if !changes && replace.is_empty() && !needs_storing(table, config, &value, prior, history) {
        return VmPlan { value: prior.clone(), replace, history: history.clone() };
    }
    let mut unknown = Vec::new();
    match &nodes[..] {
        _ if !migrates => {}
        [node] if !is_node_unknown => {
            path.node = node.clone();
            let location = id::location(GuestKind::Qemu, &path);
            value.set_all(location.into_iter().filter(|(name, _)| *name != attr::VMID));
        }
        _ => unknown.extend([attr::ID, attr::CURRENT_NODE]),
    }
    if !is_known
        || migrates
        || wanted.drives != previous.drives
        || wanted.storage != previous.storage
    {
        unknown.extend([attr::LINKED_VMID, attr::UNUSED_DISK]);
    }
    if may_reboot {
        value.set(attr::REBOOT_REQUIRED, false);
    } else if changes {
        unknown.push(attr::REBOOT_REQUIRED);
    }
    let deciding = [attr::NETWORK, attr::VM_STATE, attr::POWER_STATE];
    if wanted.may_change_addresses(&previous)
        || config[attr::NETWORK].items().iter().any(|nic| nic[attr::ID].is_unknown())
        || deciding.iter().any(|name| config[*name].is_unknown())
    {
        unknown.extend(ADDRESSES);
    }
    value.set_all(unknown.into_iter().map(|name| (name, Value::Unknown)));
    VmPlan { value, replace, history: declared }
}

/// Whether it is known which blocks there are, and which device each declares.
pub fn has_known_shape(table: Table, value: &Value) -> bool {
    table.items(value).iter().all(|item| {
        let blocks = item.spec.blocks.iter().map(|block| block.name);
        let mut names =
            blocks.chain([attr::ID, attr::SLOT].into_iter().filter(|_| !item.is_root()));
        names.all(|name| !item.value[name].is_unknown())
    })
}

/// Makes unknown each part of `planned` that depends on an unknown value of `config`.
///
/// Terraform plans again when it applies, and demands that what was known stays the same. If the
/// unknown values turn out as they are stored, that second plan may be the unchanged state.
pub fn allow_for_unknowns<D: VmDialect>(
    dialect: &D,
    planned: Value,
    config: &Value,
    prior: &Value,
    history: &D::History,
) -> Value {
    if prior.is_null() || config.is_wholly_known() {
        return planned;
    }
    let (table, mut as_stored) = (dialect.table(), config.clone());
    for name in table.blocks.iter().map(|block| block.name) {
        if !has_known_shape(table, &Value::object([(name, config[name].clone())])) {
            as_stored.set(name, prior[name].clone());
        }
    }
    let stored = StoredTargets::new(table, prior);
    let as_stored = table.rewrite(&as_stored, |item| {
        Some(item.map(|attribute| match (item.get(attribute), item.target(attribute)) {
            (given, _) if given.is_wholly_known() => given.clone(),
            (_, Some(target)) => stored.get(attribute, &target).into(),
            _ if item.is_root() => prior[attribute.name].clone(),
            _ => Value::Null,
        }))
    });
    unknown_where_different(planned, &plan(dialect, &as_stored, prior, history).value)
}

/// Whether the step from `previous` to `wanted` asks anything of the VM.
fn differs(wanted: &VmSpec, previous: &VmSpec) -> bool {
    let holds = |key: &String, value: &DesiredValue| {
        previous.settings.get(key).is_some_and(|earlier| value.is_satisfied_by(key, earlier))
    };
    let absent = DesiredValue::Whole(String::new());
    let mut dropped = previous.settings.keys().filter(|key| !wanted.declares(key));
    !wanted.settings.iter().all(|(key, value)| holds(key, value))
        || !dropped.all(|key| holds(key, &absent))
        || !wanted.drives.keys().eq(previous.drives.keys())
        || !wanted.drives.values().zip(previous.drives.values()).all(is_same_drive)
        || (&wanted.pool, &wanted.ha, wanted.power)
            != (&previous.pool, &previous.ha, previous.power)
}

/// Compares options by meaning, because `disk` and `disks` spell their defaults differently.
fn is_same_drive(drives: (&DesiredDrive, &DesiredDrive)) -> bool {
    use DesiredDrive::{Disk, Passthrough};
    let (new, old) = match drives {
        (Disk(new), Disk(old))
            if (&new.storage, new.size, &new.format) == (&old.storage, old.size, &old.format) =>
        {
            (&new.options, &old.options)
        }
        (Passthrough { file, options }, Passthrough { file: old_file, options: old })
            if file == old_file =>
        {
            (options, old)
        }
        (new, old) => return new == old,
    };
    let old = |name| old.get(name).map_or("", String::as_str);
    new.iter().all(|(name, value)| setting::satisfies("", name, value, old(name)))
}

/// Whether the state needs an update although the VM does not.
fn needs_storing(
    table: Table,
    config: &Value,
    planned: &Value,
    prior: &Value,
    history: &impl StateHistory,
) -> bool {
    let is_changed = |attribute: &AttributeSpec| {
        let [new, old] = [planned, prior].map(|value| table.or_default(value, attribute.name));
        let is_exempt =
            attribute.has(Replaces) || history.need_not_store(attribute, &prior[attribute.name]);
        attribute.target.is_none() && new != old && !(is_zero(new) && is_zero(old)) && !is_exempt
    };
    // Expressions may refer to a block, so it is stored even if the state has its devices in others.
    let is_added = |name| !is_zero(&config[name]) && is_zero(&prior[name]);
    table.attributes.iter().any(is_changed)
        || !history.is_import() && planned[TIMEOUTS] != prior[TIMEOUTS]
        || !history.allows_other_blocks() && table.blocks.iter().any(|block| is_added(block.name))
}

/// A state's values by their targets, whichever blocks and attributes hold them.
struct StoredTargets<'a> {
    values: BTreeMap<Target, (&'static AttributeSpec, &'a Value)>,
    kinds: BTreeMap<String, KeyKind>,
}

impl<'a> StoredTargets<'a> {
    fn new(table: Table, prior: &'a Value) -> Self {
        let mut stored = Self { values: BTreeMap::new(), kinds: BTreeMap::new() };
        for item in table.items(prior).into_iter().filter(|_| !prior.is_null()) {
            stored.kinds.extend(item.device.clone());
            for (attribute, target) in item.mapped() {
                let value = item.get(attribute);
                if attribute.unset != Unset::Alternative || declares(attribute, value) {
                    stored.values.insert(target, (attribute, value));
                }
            }
        }
        stored
    }

    /// What is stored for `target`, as a value of `attribute`.
    fn get(&self, attribute: &AttributeSpec, target: &Target) -> Option<Value> {
        let (holder, value) = self.values.get(target)?;
        let is_same_type = holder.codec == attribute.codec || value.is_null();
        Some(if is_same_type { (*value).clone() } else { attribute.decode(&holder.encode(value)) })
    }
}

struct AttributePlanner<'a, H> {
    prior: &'a Value,
    stored: StoredTargets<'a>,
    history: &'a H,
    migrates: bool,
    replace: Vec<Path>,
}

impl<H: StateHistory> AttributePlanner<'_, H> {
    fn block(&mut self, item: &BlockItem) -> Value {
        let is_stored = |(key, kind): &(String, KeyKind)| self.stored.kinds.get(key) == Some(kind);
        let is_new = !item.device.as_ref().is_none_or(is_stored);
        let moves = self.migrates
            || item.mapped().any(|(attribute, target)| {
                let given = item.get(attribute);
                matches!(target, Target::Config(_, Part::Storage | Part::Named("format")))
                    && !attribute.is_unset(given)
                    && self.stored.get(attribute, &target).as_ref() != Some(given)
            });
        item.map(|attribute| {
            let target = item.target(attribute);
            let stored = match &target {
                _ if is_new || moves && attribute.has(OfVolume) => None,
                Some(target) => self.stored.get(attribute, target),
                None if item.is_root() && !self.prior.is_null() => {
                    Some(self.prior[attribute.name].clone())
                }
                None => None,
            };
            let given = item.get(attribute);
            let is_kept = self.history.keeps(attribute, target.as_ref());
            let planned = match (&target, &stored) {
                (None, _) if attribute.target.is_some() && !given.is_unknown() => {
                    return plan_inapplicable(item, attribute, stored);
                }
                _ if attribute.is_unset(given) => plan_unset(attribute, stored.clone(), is_kept),
                (Some(target), Some(stored)) => {
                    let (wanted, found) = (attribute.encode(given), attribute.encode(stored));
                    let is_same = declares(attribute, stored)
                        && is_unchanged(target, &wanted, &found)
                        || self.history.wrote_as(target, &wanted, &found);
                    if is_same { stored } else { given }.clone()
                }
                _ => given.clone(),
            };
            // An import leaves null where it cannot know how the VM was created.
            let was_set = |stored: &Value| target.is_some() || !stored.is_null();
            if attribute.has(Replaces)
                && !(is_kept && self.history.is_import())
                && stored.is_some_and(|stored| was_set(&stored) && stored != planned)
            {
                self.replace.push(item.path_of(attribute.name));
            }
            planned
        })
    }
}

/// Whether a VM that is as `stored` says is also as `wanted` says.
fn is_unchanged(target: &Target, wanted: &str, stored: &str) -> bool {
    let whole = |text: &str| DesiredValue::Whole(text.to_owned());
    match target {
        Target::Power if wanted == "started" => true,
        Target::Config(key, _) if key == "cipassword" => {
            whole(wanted).is_satisfied_by(key, &whole(stored))
        }
        _ => satisfies(target, wanted, stored),
    }
}

/// The plan for an attribute that has no effect in its block, such as `iso` on a hard disk.
fn plan_inapplicable(item: &BlockItem, attribute: &AttributeSpec, stored: Option<Value>) -> Value {
    let is_unknown = |name| item.value[name].is_unknown();
    let is_device_unknown = item.device.is_none()
        || [attr::SLOT, attr::TYPE, attr::PASSTHROUGH].into_iter().any(is_unknown);
    match (item.get(attribute), &attribute.unset) {
        (Value::Null, _) if attribute.yields_to.is_some_and(is_unknown) => Value::Unknown,
        (Value::Null, _) if item.is_root() => stored.filter(is_zero).into(),
        // Terraform plans again once the device is known, and then only an unknown may differ.
        (Value::Null, _) if is_device_unknown => Value::Unknown,
        (Value::Null, Unset::Default(default)) => default.clone(),
        (Value::Null, _) => attribute.decode(""),
        (given, _) => given.clone(),
    }
}

/// The plan for an attribute that the configuration leaves out.
fn plan_unset(attribute: &AttributeSpec, stored: Option<Value>, is_kept: bool) -> Value {
    match (&attribute.unset, stored) {
        (Unset::Alternative, _) => Value::Null,
        (Unset::Keep, Some(stored)) => stored,
        (Unset::Keep, None) if attribute.is_computed() => Value::Unknown,
        (_, Some(stored)) if is_kept => stored,
        // An argument that an older state lacks, or a description that a VM has never had.
        (Unset::Default(_), Some(stored))
            if stored.is_null() && attribute.target.is_none()
                || is_zero(&stored) && attribute.has(BlankClears) =>
        {
            stored
        }
        (Unset::Default(default), _) => default.clone(),
        // Where Proxmox assumes another value, a stored false or 0 is a setting to remove.
        (Unset::Inherit, _) if !attribute.assumed.is_empty() => Value::Null,
        (_, stored) => stored.filter(is_zero).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_false_out_of_the_configuration_removes_a_key_that_is_on_by_default() {
        let acpi = attribute("acpi", Flag, "").key("acpi").unset(Inherit).assumed("1");
        assert_eq!(plan_unset(&acpi, Some(false.into()), false), Value::Null);
        // An import keeps what the configuration has never named.
        assert_eq!(plan_unset(&acpi, Some(false.into()), true), false.into());
    }
}
