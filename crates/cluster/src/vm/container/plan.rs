//! From what is wanted of a container and what it is to the steps between. It needs no cluster.

use std::collections::BTreeMap;

use pvelink_api::Keys;
use pvelink_model::{DiskSize, NodeName, PoolName, StorageId, property::is_on};

use super::keys::{is_mount, join, merge, parts, satisfies, tidy};
use super::{Membership, Notice, Obstacle, Spec, mounts};
use crate::vm::setting::{Parts, family};
use crate::vm::{Ha, Vm};

/// What a running container takes at once, beside its NICs and a further mount point.
const HOT: [&str; 12] = [
    "cores",
    "cpulimit",
    "cpuunits",
    "description",
    "hookscript",
    "hostname",
    "lock",
    "memory",
    "onboot",
    "startup",
    "swap",
    "tags",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// An empty value deletes its key.
    Configure(Keys),
    Move {
        key: String,
        storage: StorageId,
    },
    Grow {
        key: String,
        size: DiskSize,
    },
    Migrate(NodeName, BTreeMap<StorageId, StorageId>),
    Pool(Membership<PoolName>),
    Ha(Membership<Ha>),
    MakeTemplate,
    ShutDown,
    Start,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub notices: Vec<Notice>,
}

pub fn plan(wanted: &Spec, container: &Vm) -> Result<Plan, Obstacle> {
    let vmid = container.path.vmid;
    let flag = |key: &str| wanted.whole(key).map_or(container.is_set(key), is_on);
    let changes = |key: &str| flag(key) != container.is_set(key);
    if changes("unprivileged") {
        return Err(Obstacle::Privilege(!flag("unprivileged")));
    } else if changes("template") && !flag("template") {
        return Err(Obstacle::Template);
    }
    let mounts::Changes { mut keys, steps: reshapes, storages, mut notices } =
        mounts::changes(wanted, container)?;
    if !keys.is_empty() && container.is_protected() && flag("protection") {
        return Err(Obstacle::Protected(vmid));
    }
    keys.extend(settings(wanted, container));
    let node = wanted.node.as_ref().filter(|node| **node != container.path.node);

    let mut cold: Vec<String> =
        keys.keys().filter(|key| !is_hot(key, &keys, container)).cloned().collect();
    cold.extend(reshapes.iter().filter_map(|step| match step {
        Step::Move { key, .. } => Some(key.clone()),
        _ => None,
    }));
    cold.sort();
    cold.dedup();
    cold.extend(node.map(|_| "its node".to_owned()));
    let runs = wanted.running.unwrap_or(container.running) && !flag("template");
    let goes_down = container.running && (!runs || !cold.is_empty());
    if goes_down && runs {
        if !wanted.may_reboot {
            return Err(Obstacle::NeedsReboot(vmid, cold));
        }
        notices.push(Notice::Reboot(cold));
    }

    // Protection forbids changes to mount points, so it goes first and comes last.
    let protect = |on: bool| {
        let keys = Keys::from([("protection".to_owned(), u8::from(on).to_string())]);
        (changes("protection") && flag("protection") == on).then_some(Step::Configure(keys))
    };
    let mut steps = Vec::from_iter(protect(false));
    steps.extend(goes_down.then_some(Step::ShutDown));
    steps.extend(node.map(|node| Step::Migrate(node.clone(), storages)));
    steps.extend((!keys.is_empty()).then_some(Step::Configure(keys)));
    steps.extend(reshapes);
    steps.extend(wanted.pool.clone().filter(|pool| *pool != container.pool).map(Step::Pool));
    steps.extend(changes("template").then_some(Step::MakeTemplate));
    steps.extend((runs && (goes_down || !container.running)).then_some(Step::Start));
    steps.extend(wanted.ha.clone().filter(|ha| *ha != container.ha).map(Step::Ha));
    steps.extend(protect(true));
    Ok(Plan { steps, notices })
}

/// The keys to write, mount points excepted.
fn settings(wanted: &Spec, container: &Vm) -> Keys {
    let change = |(key, wished): (&String, &Parts)| {
        let found = container.get(key).unwrap_or_default();
        let text = match wished.get("") {
            _ if matches!(key.as_str(), "protection" | "template" | "unprivileged") => return None,
            Some(text) if satisfies(key, "", text, found) => return None,
            Some(text) => tidy(key, text),
            None => {
                let merged = merge(key, wished, parts(found));
                (merged != parts(found)).then(|| join(merged))?
            }
        };
        Some((key.clone(), text))
    };
    let removed =
        wanted.removed.iter().filter(|key| !is_mount(key) && container.get(key).is_some());
    let removed = removed.map(|key| (key.clone(), String::new()));
    wanted.settings.iter().filter_map(change).chain(removed).collect()
}

fn is_hot(key: &str, keys: &Keys, container: &Vm) -> bool {
    match family(key) {
        // Proxmox unplugs only net0 to net9.
        "net" => !keys[key].is_empty() || key.len() == "net0".len(),
        "mp" => container.get(key).is_none(),
        _ => HOT.contains(&key),
    }
}
