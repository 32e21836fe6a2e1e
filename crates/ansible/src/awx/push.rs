//! Deciding how to make an AWX inventory follow the guests, and leave alone what people added.

use std::collections::{BTreeMap, BTreeSet};

use pvelink_api::http::segment;
use pvelink_model::Code;
use pvelink_model::text::listed;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::contents::{Contents, Edit, Entry, MADE_BY, Variables};
use super::known_hosts::KnownHosts;
use crate::{Host, Inventory};

/// The variable that holds a [`Record`].
const RECORD: &str = "pvelink_sync";
/// The credential replaces `ansible_ssh_common_args`, so a host's own options go in these.
pub const EXTRA_ARGS: [&str; 3] =
    ["ansible_ssh_extra_args", "ansible_sftp_extra_args", "ansible_scp_extra_args"];
const ALIAS_OPTION: &str = "-oHostKeyAlias=";

/// What sync has given a host. All else on it is a person's.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// The selectors of the run that added it, encoded so that they hold no Jinja.
    selection: String,
    variables: BTreeSet<String>,
    groups: BTreeSet<String>,
}

impl Record {
    fn of(entry: &Entry) -> Option<Self> {
        Self::deserialize(entry.variables.get(RECORD)?).ok()
    }
}

/// The guests to push.
pub struct Guests<'a> {
    pub inventory: &'a Inventory,
    /// The selectors, as any text that is the same whenever they are.
    pub selection: &'a str,
}

#[derive(Default)]
pub struct Push {
    /// Each can be made once those before it are, and a run may stop after any.
    pub edits: Vec<Edit>,
    pub after: Contents,
    pub warnings: Vec<String>,
}

impl Push {
    /// `known` is `None` if there is no jump host.
    pub fn plan(guests: &Guests, before: &Contents, known: Option<&KnownHosts>) -> Self {
        let mut push = Self { after: before.clone(), ..Self::default() };
        let (pairs, unmatched) = pair(guests.inventory, before);
        push.remove(guests, &unmatched);
        let updates: Vec<_> = (push.name(pairs).into_iter())
            .filter(|(host, _, old)| !old.is_some_and(|old| is_left(host, old, guests, known)))
            .map(|(host, name, old)| {
                let new = entry(host, name, old, guests, known.is_some(), &mut push.warnings);
                (old, new)
            })
            .collect();
        // Before the records forget that these memberships are ours.
        push.leave_groups(&updates);
        push.write_hosts(&updates);
        push.join_groups(guests.inventory, &updates);
        push
    }

    fn edit(&mut self, edit: Edit) {
        self.after.edit(&edit);
        self.edits.push(edit);
    }

    /// A host goes when its guest does, or when the selectors that added it no longer choose it.
    /// So a run for one guest does not empty the inventory.
    fn remove(&mut self, guests: &Guests, unmatched: &[&Entry]) {
        let Inventory { hosts, unselected, .. } = guests.inventory;
        if hosts.is_empty() && unselected.is_empty() && !unmatched.is_empty() {
            let warning =
                "Proxmox shows no guest at all, so no host is removed\nfix: pvelink doctor";
            return self.warnings.push(warning.to_owned());
        }
        let is_gone = |old: &&&Entry| {
            !unselected.iter().any(|guest| Some(guest.vmid) == old.vmid())
                || Record::of(old).is_some_and(|it| it.selection == segment(&guests.selection))
        };
        let gone: BTreeSet<_> =
            unmatched.iter().filter(is_gone).map(|it| it.name.clone()).collect();
        if !gone.is_empty() {
            self.edit(Edit::Remove(gone));
        }
    }

    /// A guest whose name is taken keeps the one that its host has, or is left out.
    fn name<'a>(&mut self, pairs: Vec<Pair<'a>>) -> Vec<(&'a Host, &'a str, Option<&'a Entry>)> {
        let paired: BTreeSet<_> = pairs.iter().filter_map(|(_, old)| Some(&(*old)?.name)).collect();
        let others = self.after.hosts.keys().filter(|name| !paired.contains(name));
        let mut taken: BTreeSet<&String> = others.chain(self.after.groups.keys()).collect();
        loop {
            let stuck = pairs.iter().filter(|(host, _)| taken.contains(&host.name));
            let kept: Vec<_> = stuck.filter_map(|(_, old)| Some(&(*old)?.name)).collect();
            if kept.iter().all(|name| taken.contains(name)) {
                break;
            }
            taken.extend(kept);
        }
        let mut named = Vec::new();
        for (host, old) in pairs {
            if !taken.contains(&host.name) {
                named.push((host, host.name.as_str(), old));
                continue;
            }
            let fate = old.map_or("is left out".into(), |old| format!("stays {}", old.name));
            self.warnings.push(format!(
                "guest {} {fate}: the inventory has another host or a group named {}\n\
                 fix: rename or remove that one in AWX",
                host.guest.vmid, host.name
            ));
            named.extend(old.map(|old| (host, old.name.as_str(), Some(old))));
        }
        named
    }

    fn leave_groups(&mut self, updates: &[Update]) {
        let mut leaving = BTreeMap::<String, BTreeSet<String>>::new();
        for (old, new) in updates.iter().filter_map(|(old, new)| Some(((*old)?, new))) {
            for group in groups(old).difference(&groups(new)) {
                if self.after.groups.get(group).is_some_and(|it| it.hosts.contains(&old.name)) {
                    leaving.entry(group.clone()).or_default().insert(old.name.clone());
                }
            }
        }
        for (group, hosts) in leaving {
            self.edit(Edit::Leave { group, hosts });
        }
    }

    fn write_hosts(&mut self, updates: &[Update]) {
        for (old, new) in updates {
            // Two guests may have swapped names.
            if let Some(from) = self
                .after
                .hosts
                .get(&new.name)
                .filter(|holder| old.is_some_and(|old| old.id != holder.id))
            {
                let to = Entry { name: format!("pvelink-renaming-{}", from.id), ..from.clone() };
                self.edit(Edit::Update { from: from.clone(), to });
            }
            let from = old.and_then(|old| self.after.hosts.values().find(|it| it.id == old.id));
            if let Some(from) = from.filter(|from| *from != new) {
                self.edit(Edit::Update { from: from.clone(), to: new.clone() });
            }
        }
        let added = updates.iter().filter(|(old, _)| old.is_none());
        let added: Vec<_> = added.map(|(_, new)| new.clone()).collect();
        if !added.is_empty() {
            self.edit(Edit::Add(added));
        }
    }

    fn join_groups(&mut self, inventory: &Inventory, updates: &[Update]) {
        let wanted = inventory.groups();
        let mut members = BTreeMap::<String, BTreeSet<String>>::new();
        for (_, new) in updates {
            for group in groups(new) {
                members.entry(group).or_default().insert(new.name.clone());
            }
        }
        for name in wanted.keys().map(|name| (*name).to_owned()) {
            if self.after.hosts.contains_key(&name) {
                self.warnings.push(format!("the group {name} is left out: a host has its name"));
                continue;
            }
            if !self.after.groups.contains_key(&name) {
                self.edit(Edit::AddGroup(name.clone()));
            }
            let hosts =
                &members.remove(&name).unwrap_or_default() - &self.after.groups[&name].hosts;
            if !hosts.is_empty() {
                self.edit(Edit::Join { group: name, hosts });
            }
        }
        // AWX removes a group's hosts and children with it, so only a bare one may go.
        let all = &self.after.groups;
        let unused = all.iter().filter(|(name, group)| {
            group.description == MADE_BY
                && !wanted.contains_key(name.as_str())
                && group.hosts.is_empty()
                && group.children.is_empty()
                && group.vars.is_empty()
                && !all.values().any(|parent| parent.children.contains(*name))
        });
        let unused: Vec<_> = unused.map(|(name, _)| name.clone()).collect();
        for name in unused {
            self.edit(Edit::RemoveGroup(name));
        }
    }
}

type Pair<'a> = (&'a Host, Option<&'a Entry>);
/// A host as it is, and as it should be.
type Update<'a> = (Option<&'a Entry>, Entry);

fn groups(entry: &Entry) -> BTreeSet<String> {
    Record::of(entry).unwrap_or_default().groups
}

/// Whether a person has set the host's `ansible_host`.
pub fn has_own_address(entry: &Entry) -> bool {
    Record::of(entry).is_some_and(|record| !record.variables.contains("ansible_host"))
}

fn nameless(host: &Host) -> String {
    format!("pvelink-{}", host.guest.vmid)
}

fn is_same_guest(host: &Host, old: &Entry) -> bool {
    match &host.identity {
        Some(identity) => old.instance_id == identity.as_str() || old.instance_id == nameless(host),
        None => old.vmid() == Some(host.guest.vmid),
    }
}

/// Each guest with its host, and the hosts of ours that have no guest. A guest that was rebuilt
/// under its old name gets the old host, with what people added to it. One that only has an old
/// vmid does not.
fn pair<'a>(inventory: &'a Inventory, before: &'a Contents) -> (Vec<Pair<'a>>, Vec<&'a Entry>) {
    let mut free: Vec<&Entry> = before.hosts.values().filter(|it| it.vmid().is_some()).collect();
    let mut pairs: Vec<Pair> = inventory.hosts.iter().map(|host| (host, None)).collect();
    let is_successor = |host: &Host, old: &Entry| {
        old.name == host.name && !inventory.unselected.iter().any(|it| Some(it.vmid) == old.vmid())
    };
    for fits in [&is_same_guest as &dyn Fn(&Host, &Entry) -> bool, &is_successor] {
        for (host, old) in pairs.iter_mut().filter(|(_, old)| old.is_none()) {
            *old = free.iter().position(|it| fits(host, it)).map(|place| free.remove(place));
        }
    }
    (pairs, free)
}

/// Whether a guest that gave no answer keeps its host as it is, last address and all. If it was
/// asked in vain, that takes a pinned host key, which makes a job fail on any other machine.
fn is_left(host: &Host, old: &Entry, guests: &Guests, known: Option<&KnownHosts>) -> bool {
    let Some(address) = old.text("ansible_host").and_then(|text| text.parse().ok()) else {
        return false;
    };
    let is_pinned = known.is_some_and(|known| known.key(&old.instance_id).is_some());
    let may_stay = match host.problem.as_ref().map(|problem| problem.code) {
        Some(Code::NodeUnreachable | Code::Moved) => true,
        Some(Code::Silent) => is_pinned,
        _ => false,
    };
    may_stay
        && host.address.is_none()
        && host.name == old.name
        && is_same_guest(host, old)
        && !guests.inventory.hosts.iter().any(|other| other.address == Some(address))
}

fn entry(
    host: &Host,
    name: &str,
    old: Option<&Entry>,
    guests: &Guests,
    has_jump: bool,
    warnings: &mut Vec<String>,
) -> Entry {
    let blank = Entry { enabled: true, ..Entry::default() };
    let mut new = Entry { name: name.to_owned(), ..old.unwrap_or(&blank).clone() };
    match &host.identity {
        Some(identity) => new.instance_id = identity.to_string(),
        None if is_same_guest(host, &new) => {}
        None => new.instance_id = nameless(host),
    }

    let before = Record::of(&new);
    let selection = before.as_ref().map_or(segment(&guests.selection), |it| it.selection.clone());
    let mut record = Record { selection, groups: host.groups.clone(), ..Record::default() };
    // With no record, there is no telling ours from a person's, and Proxmox knows better.
    let ours = before.map_or_else(
        || {
            host.variables
                .keys()
                .map(|it| (*it).to_owned())
                .chain(["ansible_host".into()])
                .collect()
        },
        |record| record.variables,
    );
    new.variables.retain(|name, _| !ours.contains(name));
    let mut overruled = Vec::new();
    for (&variable, value) in &host.variables {
        let value = json!(value);
        if let Some(theirs) = new.variables.get(variable) {
            overruled.extend((*theirs != value).then_some(variable));
        } else {
            new.variables.insert(variable.to_owned(), value);
            record.variables.insert(variable.to_owned());
        }
    }
    if !overruled.is_empty() {
        let overruled = listed(overruled);
        warnings.push(format!("{name} keeps what was set by hand, though it differs: {overruled}"));
    }
    if has_jump && new.instance_id != nameless(host) {
        set_alias(&mut new.variables, &new.instance_id);
    }
    new.variables.insert(RECORD.to_owned(), json!(record));
    new
}

/// Has ssh look the host key up by the guest's identity. A new lease then changes no host key, and
/// a job whose address is out of date fails, even where another guest has that address now.
fn set_alias(variables: &mut Variables, identity: &str) {
    let option = format!("{ALIAS_OPTION}{identity}");
    for name in EXTRA_ARGS {
        if let Value::String(text) = variables.entry(name).or_insert_with(|| "".into()) {
            let ours = format!("{ALIAS_OPTION}pvelink-");
            *text = match text.split_whitespace().find(|word| word.starts_with(&ours)) {
                Some(old) => text.replace(old, &option),
                // Last, because of two values ssh takes the first.
                None => format!("{text} {option}").trim_start().to_owned(),
            };
        }
    }
}
