//! Which volume goes to which mount point. No plan removes a volume, and none is made for a mount
//! point that has one.

use std::collections::BTreeMap;

use pvelink_api::Keys;
use pvelink_model::{DiskSize, StorageId, VolumeId};

use super::keys::{is_host_path, is_mount, join, merge, parts};
use super::{Backing, Mount, Notice, Obstacle, Spec, Step};
use crate::vm::setting::Parts;
use crate::vm::{Vm, is_rounded_up};

#[derive(Default)]
pub(super) struct Changes {
    pub keys: Keys,
    /// Moves and resizes, which name the keys as they are once `keys` is written.
    pub steps: Vec<Step>,
    /// From which storage to which the moves go.
    pub storages: BTreeMap<StorageId, StorageId>,
    pub notices: Vec<Notice>,
}

/// A mount point that the container has.
struct Held {
    key: String,
    parts: Parts,
}

impl Held {
    fn volume(&self) -> &str {
        self.parts.get("volume").map_or("", String::as_str)
    }
}

/// How well what is `held` fits the mount point that is wanted in `key`: the lower, the better.
/// Data stays at its path first of all, so that renumbering the slots mixes nothing up.
fn fit(key: &str, mount: &Mount, held: &Held) -> Option<usize> {
    let is_here = held.key == key;
    let (is_named, may_serve) = match &mount.backing {
        Backing::Unchanged => (is_here, false),
        Backing::Named(volume) => (volume == held.volume(), false),
        Backing::Storage(_) => (false, !is_host_path(held.volume())),
    };
    let ranks = [
        is_named && is_here,
        is_named && held.key != "rootfs",
        may_serve && mount.path.as_ref() == held.parts.get("mp") && is_here,
        may_serve && mount.path.is_some() && mount.path.as_ref() == held.parts.get("mp"),
        may_serve && is_here,
        may_serve && mount.earlier_key.as_ref() == Some(&held.key),
    ];
    ranks.iter().position(|fits| *fits)
}

pub(super) fn changes(wanted: &Spec, container: &Vm) -> Result<Changes, Obstacle> {
    let mounted = container.config.keys.iter().filter(|(key, _)| is_mount(key));
    let mut spare: Vec<_> =
        mounted.map(|(key, text)| Held { key: key.clone(), parts: parts(text) }).collect();
    let mut pairs = Vec::new();
    for (key, mount) in &wanted.mounts {
        let ranked = |held: &Held| Some((fit(key, mount, held)?, key, held.key.clone()));
        pairs.extend(spare.iter().filter_map(ranked));
    }
    pairs.sort();
    let mut sources = BTreeMap::new();
    for (_, key, from) in pairs {
        if let Some(index) = spare.iter().position(|held| held.key == from) {
            sources.entry(key).or_insert_with(|| spare.remove(index));
        }
    }

    let mut changes = Changes::default();
    changes.keys.extend(sources.values().map(|held| (held.key.clone(), String::new())));
    for held in spare {
        if wanted.removed.contains(&held.key) || wanted.mounts.contains_key(&held.key) {
            if !is_host_path(held.volume()) {
                changes.notices.push(Notice::Detach(held.key.clone(), held.volume().to_owned()));
            }
            changes.keys.insert(held.key, String::new());
        }
    }
    for (key, mount) in &wanted.mounts {
        let source = sources.get(key);
        let found = match (source, &mount.backing, mount.size) {
            (Some(held), ..) => {
                changes.reshape(key, mount, held, container)?;
                held.parts.clone()
            }
            (None, Backing::Named(volume), _) => Parts::from([("volume".into(), volume.clone())]),
            (None, Backing::Storage(storage), Some(size)) => {
                Parts::from([("volume".into(), format!("{storage}:{}", size.in_gib()))])
            }
            (None, ..) => return Err(Obstacle::NoVolume(key.clone())),
        };
        let mut now = merge(key, &mount.options, found);
        now.extend(mount.path.clone().map(|path| ("mp".to_owned(), path)));
        if source.is_some_and(|held| held.key == *key && held.parts == now) {
            changes.keys.remove(key);
        } else {
            changes.keys.insert(key.clone(), join(now));
        }
    }
    Ok(changes)
}

impl Changes {
    /// Adds the move and the resize that `held` needs.
    fn reshape(
        &mut self,
        key: &str,
        mount: &Mount,
        held: &Held,
        container: &Vm,
    ) -> Result<(), Obstacle> {
        let volume = held.volume();
        let Ok(id) = volume.parse::<VolumeId>() else { return Ok(()) };
        let mut steps = Vec::new();
        if let Backing::Storage(storage) = &mount.backing
            && *storage != id.storage
        {
            self.storages.insert(id.storage.clone(), storage.clone());
            self.notices.push(Notice::Move(key.to_owned(), storage.clone()));
            steps.push(Step::Move { key: key.to_owned(), storage: storage.clone() });
        }
        let has = held.parts.get("size").and_then(|size| DiskSize::from_config(size));
        match mount.size.zip(has).filter(|(wanted, has)| !is_rounded_up(*wanted, *has)) {
            Some((wanted, has)) if wanted < has => {
                return Err(Obstacle::Shrink { key: key.to_owned(), has, wanted });
            }
            Some((size, _)) => steps.push(Step::Grow { key: key.to_owned(), size }),
            None => {}
        }
        if !steps.is_empty() && id.owner() != Some(container.path.vmid) {
            return Err(Obstacle::Foreign(key.to_owned(), volume.to_owned()));
        }
        self.steps.extend(steps);
        Ok(())
    }
}
