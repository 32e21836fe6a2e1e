//! Finding the source of a clone, and cloning it onto the right node.

use std::sync::Arc;

use itertools::Itertools;
use pvelink_api::{GuestPath, Keys, ListedGuest};
use pvelink_model::text::excerpt;
use pvelink_model::{Guest, GuestKind, NodeName, Vmid};
use tokio::sync::Semaphore;

use super::{
    CloneRequest, GuestError, GuestIdentity, GuestNotice, GuestProgress, GuestState, Guests,
    Preflight, Result,
};

/// The guest to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CloneSource {
    /// A VM's name, or a container's host name.
    Name(String),
    Vmid(Vmid),
}

impl CloneSource {
    /// A container's `clone` takes either.
    pub fn from_vmid_or_name(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Name(text.into()), Self::Vmid)
    }

    /// The source without its pending changes, which a clone does not get. If several guests
    /// match, it prefers a template, and then a guest on the new guest's node.
    pub(super) async fn find_in(
        &self,
        all: &[ListedGuest],
        Preflight { guests, node, freshness }: Preflight<'_>,
    ) -> Result<Option<GuestState>> {
        let matching = all.iter().map(|listed| &listed.guest).filter(|guest| self.matches(guest));
        let found = matching.max_set_by_key(|guest| (guest.template, guest.node == *node));
        if found.len() > 1 {
            let vmids = found.iter().map(|guest| guest.vmid).collect();
            return Err(GuestError::AmbiguousSource { name: self.label(), vmids });
        }
        let Some(guest) = found.first() else { return Ok(None) };
        let path = GuestPath { node: guest.node.clone(), vmid: guest.vmid };
        let config = guests.cache.config(guest.kind, &path, freshness).await?;
        let mut source = GuestState::stopped(guest.kind, path, Arc::unwrap_or_clone(config));
        source.config.keys = source.keys_in_effect();
        source.config.pending.clear();
        Ok(Some(source))
    }

    pub(super) fn matches(&self, guest: &Guest) -> bool {
        match self {
            Self::Name(name) => guest.name.as_ref() == Some(name),
            Self::Vmid(vmid) => guest.vmid == *vmid,
        }
    }

    pub(super) fn label(&self) -> String {
        match self {
            Self::Name(name) => excerpt(name),
            Self::Vmid(vmid) => vmid.to_string(),
        }
    }
}

impl Guests {
    /// Clones straight to `node` if Proxmox can. Otherwise it makes a full clone on the source's
    /// node, which the guest's plan then migrates.
    pub(super) async fn create_clone<I: GuestIdentity>(
        &self,
        vmid: Option<Vmid>,
        node: &NodeName,
        mut options: Keys,
        CloneRequest { source, full_options, queue, queue_limit }: CloneRequest,
        progress: &mut GuestProgress<I>,
    ) -> Result<GuestState> {
        let clone = |path: &GuestPath, options: &Keys| source.clone_to(I::KIND, path.vmid, options);
        let new_queue = || Arc::new(Semaphore::new(queue_limit));
        let permits = Arc::clone(self.claims().clone_queues.entry(queue).or_insert_with(new_queue));
        let is_linked = options.get("full").is_some_and(|full| full == "0");
        // A linked clone copies nothing, but Proxmox locks a container even for that.
        let skips_queue = is_linked && I::KIND == GuestKind::Qemu;
        let _permit = if skips_queue { None } else { Some(permits.acquire().await) };
        if source.node == *node {
            return self.create_marked(vmid, node, options, clone, progress).await;
        }
        let mut direct = options.clone();
        direct.insert("target".to_owned(), node.to_string());
        match self.create_marked(vmid, node, direct, clone, progress).await {
            Err(GuestError::Api(error)) if is_bound_to_node(&error) => {}
            other => return other,
        }
        progress.notices.extend(is_linked.then(|| GuestNotice::NotLinked(source.node.clone())));
        let _permit = if skips_queue { Some(permits.acquire().await) } else { None };
        options.extend(full_options);
        self.create_marked(vmid, &source.node, options, clone, progress).await
    }
}

/// Whether Proxmox refused a clone because the source's storage is not shared with the target node.
fn is_bound_to_node(error: &pvelink_api::ApiError) -> bool {
    let pvelink_api::ApiError::Refused(refusal) = error else { return false };
    ["uses local storage", "non-shared storage", "is not available on node"]
        .iter()
        .any(|words| refusal.message.contains(words))
}
