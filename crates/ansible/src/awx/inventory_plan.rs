//! Plans the edits that make an AWX inventory match the guests, and keeps what users added.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use pvelink_api::http::segment;
use pvelink_model::advice::Message;
use pvelink_model::{ProblemCode, Vmid};

use super::record::{
    SyncRecord, desired_host, holds_another_cluster, is_same_guest, synced_groups,
};
use super::{AwxHost, GuestsToSync, InventoryContents, InventoryEdit, KnownHosts, MADE_BY};
use crate::{Inventory, InventoryHost};

#[derive(Default)]
pub struct InventoryPlan {
    /// In the order to apply them. A run may safely stop after any of them.
    pub edits: Vec<InventoryEdit>,
    pub after: InventoryContents,
    pub warnings: Vec<Message>,
}

impl InventoryPlan {
    /// `known` is `None` if there is no jump host.
    pub fn new(
        guests: &GuestsToSync,
        before: &InventoryContents,
        known: Option<&KnownHosts>,
    ) -> Self {
        let mut plan = Self { after: before.clone(), ..Self::default() };
        let Inventory { hosts, unselected } = &guests.inventory;
        // When another cluster is replaced, none of its hosts is kept for an unselected guest with
        // the same vmid. It would keep the old address, and its fingerprint would let the old
        // cluster sync into this inventory again.
        let is_same_cluster = !holds_another_cluster(before, &guests.cluster);
        let unselected =
            unselected.iter().filter(|_| is_same_cluster).map(|guest| guest.vmid).collect();
        let in_use = hosts.iter().filter_map(|host| host.address).collect();
        let (pairs, unmatched) = pair(hosts, &unselected, before);
        plan.remove(guests, &unselected, &unmatched);
        let mut updates = Vec::new();
        for (host, name, old) in plan.assign_names(pairs) {
            let stays = |old| is_same_cluster && keeps_last_address(host, old, &in_use, known);
            if !old.is_some_and(stays) {
                let (has_jump, warnings) = (known.is_some(), &mut plan.warnings);
                updates.push((old, desired_host(host, name, old, guests, has_jump, warnings)));
            }
        }
        // First, because updating a host overwrites the record of which groups sync put it in.
        plan.leave_groups(&updates);
        plan.write_hosts(&updates);
        plan.join_groups(&guests.inventory, &updates);
        plan
    }

    fn edit(&mut self, edit: InventoryEdit) {
        self.after.edit(&edit);
        self.edits.push(edit);
    }

    /// Removes a host if its guest is gone, or if the selectors that added it no longer match it.
    /// So a run for one guest does not empty the inventory.
    fn remove(
        &mut self,
        guests: &GuestsToSync,
        unselected: &BTreeSet<Vmid>,
        unmatched: &[&AwxHost],
    ) {
        let is_empty = guests.inventory.hosts.is_empty() && guests.inventory.unselected.is_empty();
        if is_empty && !unmatched.is_empty() {
            let text = "Proxmox shows no guest at all, so no host is removed";
            return self.warnings.push(Message::new(text, "pvelink doctor"));
        }
        let is_gone = |old: &&&AwxHost| {
            old.vmid().is_none_or(|vmid| !unselected.contains(&vmid))
                || SyncRecord::of(old).is_some_and(|it| it.selection == segment(&guests.selection))
        };
        let gone: BTreeSet<_> =
            unmatched.iter().filter(is_gone).map(|it| it.name.clone()).collect();
        if !gone.is_empty() {
            self.edit(InventoryEdit::Remove(gone));
        }
    }

    /// If a guest's name is taken, its host keeps its old name. A guest with no host is left out.
    fn assign_names<'a>(
        &mut self,
        pairs: Vec<GuestAndHost<'a>>,
    ) -> Vec<(&'a InventoryHost, &'a str, Option<&'a AwxHost>)> {
        let paired: BTreeSet<_> = pairs.iter().filter_map(|(_, old)| Some(&(*old)?.name)).collect();
        let others = self.after.hosts.keys().filter(|name| !paired.contains(name));
        let mut taken: BTreeSet<&String> = others.chain(self.after.groups.keys()).collect();
        loop {
            let blocked = pairs.iter().filter(|(host, _)| taken.contains(&host.name));
            let kept: Vec<_> = blocked.filter_map(|(_, old)| Some(&(*old)?.name)).collect();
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
            let result = old.map_or("is left out".into(), |old| format!("stays {}", old.name));
            let text = format!(
                "guest {} {result}: the inventory has another host or a group named {}",
                host.guest.vmid, host.name
            );
            self.warnings.push(Message::new(text, "rename or remove that one in AWX"));
            named.extend(old.map(|old| (host, old.name.as_str(), Some(old))));
        }
        named
    }

    fn leave_groups(&mut self, updates: &[HostUpdate]) {
        let mut leaving = BTreeMap::<String, BTreeSet<String>>::new();
        for (old, new) in updates.iter().filter_map(|(old, new)| Some(((*old)?, new))) {
            for group in synced_groups(old).difference(&synced_groups(new)) {
                if self.after.groups.get(group).is_some_and(|it| it.hosts.contains(&old.name)) {
                    leaving.entry(group.clone()).or_default().insert(old.name.clone());
                }
            }
        }
        for (group, hosts) in leaving {
            self.edit(InventoryEdit::Leave { group, hosts });
        }
    }

    fn write_hosts(&mut self, updates: &[HostUpdate]) {
        let temporary_name = |host: &AwxHost| format!("pvelink-renaming-{}", host.id);
        for (old, new) in updates {
            // Two guests may have swapped names.
            let same_name = self.after.hosts.get(&new.name);
            if let Some(from) = same_name.filter(|other| old.is_some_and(|old| old.id != other.id))
            {
                let to = AwxHost { name: temporary_name(from), ..from.clone() };
                self.edit(InventoryEdit::Update { from: from.clone(), to });
            }
            let from = old.and_then(|old| {
                let names = [old.name.clone(), temporary_name(old)];
                let mut hosts = names.iter().filter_map(|name| self.after.hosts.get(name));
                hosts.find(|it| it.id == old.id)
            });
            if let Some(from) = from.filter(|from| *from != new) {
                self.edit(InventoryEdit::Update { from: from.clone(), to: new.clone() });
            }
        }
        let added = updates.iter().filter(|(old, _)| old.is_none());
        let added: Vec<_> = added.map(|(_, new)| new.clone()).collect();
        if !added.is_empty() {
            self.edit(InventoryEdit::Add(added));
        }
    }

    fn join_groups(&mut self, inventory: &Inventory, updates: &[HostUpdate]) {
        let wanted = inventory.groups();
        let mut members = BTreeMap::<String, BTreeSet<String>>::new();
        for (_, new) in updates {
            for group in synced_groups(new) {
                members.entry(group).or_default().insert(new.name.clone());
            }
        }
        for name in wanted.keys().map(|name| (*name).to_owned()) {
            if self.after.hosts.contains_key(&name) {
                let text = format!("the group {name} is left out: a host has its name");
                self.warnings.push(text.into());
                continue;
            }
            if !self.after.groups.contains_key(&name) {
                self.edit(InventoryEdit::AddGroup(name.clone()));
            }
            let hosts =
                &members.remove(&name).unwrap_or_default() - &self.after.groups[&name].hosts;
            if !hosts.is_empty() {
                self.edit(InventoryEdit::Join { group: name, hosts });
            }
        }
        // AWX deletes a group's hosts and children with it, so only an empty group is removed.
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
            self.edit(InventoryEdit::RemoveGroup(name));
        }
    }
}

/// A host as it is, and as it should be.
type HostUpdate<'a> = (Option<&'a AwxHost>, AwxHost);

/// Whether a guest with no address keeps its host unchanged, including the last address. A guest
/// that did not answer needs a pinned host key for that, so that a job fails if another machine has
/// the address now.
fn keeps_last_address(
    host: &InventoryHost,
    old: &AwxHost,
    in_use: &BTreeSet<IpAddr>,
    known: Option<&KnownHosts>,
) -> bool {
    let Some(address) = old.text("ansible_host").and_then(|text| text.parse().ok()) else {
        return false;
    };
    let is_pinned = known.is_some_and(|known| known.key(&old.instance_id).is_some());
    let may_stay = match host.problem.as_ref().map(|problem| problem.code) {
        Some(ProblemCode::NodeUnreachable | ProblemCode::Moved) => true,
        Some(ProblemCode::Silent | ProblemCode::Isolated | ProblemCode::NotAsked) => is_pinned,
        _ => false,
    };
    may_stay
        && host.address.is_none()
        && host.name == old.name
        && is_same_guest(host, old)
        && !in_use.contains(&address)
}

type GuestAndHost<'a> = (&'a InventoryHost, Option<&'a AwxHost>);

/// Returns each guest with its host, and the synced hosts that match no guest. A guest that was
/// rebuilt under its old name gets the old host, with what users added to it. A guest that only
/// reuses a vmid does not.
fn pair<'a>(
    guests: &'a [InventoryHost],
    unselected: &BTreeSet<Vmid>,
    before: &'a InventoryContents,
) -> (Vec<GuestAndHost<'a>>, Vec<&'a AwxHost>) {
    let mut free = BTreeMap::<Vmid, Vec<&AwxHost>>::new();
    for (vmid, old) in before.hosts.values().filter_map(|old| Some((old.vmid()?, old))) {
        free.entry(vmid).or_default().push(old);
    }
    let mut take = |vmid: Vmid, fits: &dyn Fn(&AwxHost) -> bool| {
        let hosts = free.get_mut(&vmid)?;
        Some(hosts.remove(hosts.iter().position(|old| fits(old))?))
    };
    let same =
        |host: &'a InventoryHost| (host, take(host.guest.vmid, &|old| is_same_guest(host, old)));
    let mut pairs: Vec<GuestAndHost> = guests.iter().map(same).collect();
    for (host, old) in pairs.iter_mut().filter(|(_, old)| old.is_none()) {
        let same_name = before.hosts.get(&host.name).and_then(AwxHost::vmid);
        let gone = same_name.filter(|vmid| !unselected.contains(vmid));
        *old = gone.and_then(|vmid| take(vmid, &|old| old.name == host.name));
    }
    (pairs, free.into_values().flatten().collect())
}
