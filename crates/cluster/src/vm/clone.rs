//! Cloning: from which guest, and onto which node and storage.

use std::collections::BTreeSet;

use pvelink_api::{GuestPath, Keys, ListedGuest};
use pvelink_model::text::excerpt;
use pvelink_model::{GuestKind, NodeName};

use super::lists::Age;
use super::{Disk, Drive, Error, Medium, Notice, Origin, Progress, Source, Spec, Vm, Vms};

/// More copies than this onto one storage gain nothing, and time out on its lock.
const COPIES_PER_STORAGE: usize = 4;

impl Source {
    /// Of the guests that it may mean, a template before any other, and then one on `node`.
    pub(super) fn among(
        &self,
        all: &[ListedGuest],
        node: &NodeName,
    ) -> Result<Option<GuestPath>, Error> {
        let guests = all.iter().map(|listed| &listed.guest).filter(|guest| match self {
            Self::Name(name) => guest.name.as_ref() == Some(name),
            Self::Vmid(vmid) => guest.vmid == *vmid,
        });
        let rank = |guest: &pvelink_model::Guest| (guest.template, guest.node == *node);
        let best = guests.clone().map(rank).max();
        let found: Vec<_> = guests.filter(|guest| Some(rank(guest)) == best).collect();
        if found.len() > 1 {
            let vmids = found.iter().map(|guest| guest.vmid).collect();
            return Err(Error::Ambiguous { name: self.shown(), vmids });
        }
        Ok(found.first().map(|guest| GuestPath { node: guest.node.clone(), vmid: guest.vmid }))
    }

    pub(super) fn shown(&self) -> String {
        match self {
            Self::Name(name) => excerpt(name),
            Self::Vmid(vmid) => vmid.to_string(),
        }
    }
}

impl Vms {
    /// Clones to the wanted node if Proxmox can, and else beside the source, to be migrated.
    pub(super) async fn make_clone(
        &self,
        origin: &Origin,
        spec: &Spec,
        source: &Vm,
        mut options: Keys,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        let (from, to) = (&source.path.node, &spec.nodes[0]);
        let clone = |path: &GuestPath, options: &Keys| {
            source.path.clone_to(GuestKind::Qemu, path.vmid, options)
        };
        let mut full = Keys::from([("full".to_owned(), "1".to_owned())]);
        let (storage, format) = destination(spec, source);
        let storages = self.storages(from, Age::Recent).await?;
        if let Some(storage) = storage.filter(|id| storages.iter().any(|found| found.id == *id)) {
            full.insert("storage".to_owned(), storage);
            full.extend(format.map(|format| ("format".to_owned(), format)));
        }
        // A source that is no template may be running, and is then locked for each copy.
        let (queue, width) = match full.get("storage") {
            _ if !source.is_set("template") => (source.path.vmid.to_string(), 1),
            storage => (format!("{from}/{storage:?}"), COPIES_PER_STORAGE),
        };
        let queue = self.queue(queue, width);
        let mut turn = if origin.linked { None } else { Some(queue.acquire().await) };

        let mut direct = options.clone();
        if origin.linked {
            direct.insert("full".to_owned(), "0".to_owned());
        } else {
            direct.extend(full.clone());
        }
        direct.extend((from != to).then(|| ("target".to_owned(), to.to_string())));
        match self.make(origin.vmid, to, direct, clone, progress).await {
            Err(Error::Api(error)) if is_bound_to_node(&error) => {}
            other => return other,
        }
        if origin.linked {
            progress.notices.push(Notice::NotLinked(from.clone()));
            turn = Some(queue.acquire().await);
        }
        options.extend(full);
        let vm = self.make(origin.vmid, from, options, clone, progress).await;
        drop(turn);
        vm
    }
}

pub(super) fn is_bound_to_node(error: &pvelink_api::ApiError) -> bool {
    let pvelink_api::ApiError::Refused(refusal) = error else { return false };
    ["uses local storage", "non-shared storage", "is not available on node"]
        .iter()
        .any(|words| refusal.message.contains(words))
}

/// The storage and format that all of the source's disks are to have, so that each is copied once.
fn destination(spec: &Spec, source: &Vm) -> (Option<String>, Option<String>) {
    let disks = source.drives().filter(|(s, d)| d.medium == Medium::Disk && !s.is_firmware());
    let places = disks.map(|(slot, _)| match spec.drives.get(&slot) {
        Some(Drive::Disk(Disk { storage, format, .. })) => (Some(storage), format.as_ref()),
        _ => (spec.storage.as_ref(), None),
    });
    let (storages, formats): (BTreeSet<_>, BTreeSet<_>) = places.unzip();
    let storage = only(&storages).or(spec.storage.as_ref());
    (storage.map(ToString::to_string), only(&formats).cloned())
}

fn only<T: Copy + Ord>(all: &BTreeSet<Option<T>>) -> Option<T> {
    all.first().copied().flatten().filter(|_| all.len() == 1)
}
