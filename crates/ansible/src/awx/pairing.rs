//! Matches guests with the hosts that an AWX inventory already has.

use std::collections::{BTreeMap, BTreeSet};

use pvelink_model::Vmid;

use super::contents::{AwxHost, InventoryContents};
use crate::InventoryHost;

pub type GuestAndHost<'a> = (&'a InventoryHost, Option<&'a AwxHost>);

/// The `instance_id` of a guest whose identity is not known.
pub fn vmid_only_id(host: &InventoryHost) -> String {
    format!("pvelink-{}", host.guest.vmid)
}

pub fn is_same_guest(host: &InventoryHost, old: &AwxHost) -> bool {
    match &host.identity {
        Some(identity) => {
            old.instance_id == identity.as_str() || old.instance_id == vmid_only_id(host)
        }
        None => old.vmid() == Some(host.guest.vmid),
    }
}

/// Returns each guest with its host, and the synced hosts that match no guest. A guest that was
/// rebuilt under its old name gets the old host, with what users added to it. A guest that only
/// reuses a vmid does not.
pub fn pair<'a>(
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
