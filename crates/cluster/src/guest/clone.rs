//! Finding the source of a clone, and cloning it onto the right node.

use std::sync::Arc;

use pvelink_api::{ConfigWithPending, GuestPath, Keys, ListedGuest};
use pvelink_model::text::excerpt;
use pvelink_model::{GuestKind, NodeName, Vmid};
use tokio::sync::Semaphore;

use super::cache::Freshness;
use super::create_request::CloneRequest;
use super::error::GuestError;
use super::guests::Guests;
use super::identity::GuestIdentity;
use super::notice::GuestNotice;
use super::progress::GuestProgress;
use super::state::GuestState;

/// The guest to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CloneSource {
    /// A VM's name, or a container's host name.
    Name(String),
    Vmid(Vmid),
}

impl CloneSource {
    /// If several guests match, it prefers a template, and then a guest on `node`.
    pub(super) fn find_in(
        &self,
        all: &[ListedGuest],
        node: &NodeName,
    ) -> Result<Option<GuestPath>, GuestError> {
        let guests = all.iter().map(|listed| &listed.guest).filter(|guest| match self {
            Self::Name(name) => guest.name.as_ref() == Some(name),
            Self::Vmid(vmid) => guest.vmid == *vmid,
        });
        let rank = |guest: &pvelink_model::Guest| (guest.template, guest.node == *node);
        let best = guests.clone().map(rank).max();
        let found: Vec<_> = guests.filter(|guest| Some(rank(guest)) == best).collect();
        if found.len() > 1 {
            let vmids = found.iter().map(|guest| guest.vmid).collect();
            return Err(GuestError::AmbiguousSource { name: self.label(), vmids });
        }
        Ok(found.first().map(|guest| GuestPath { node: guest.node.clone(), vmid: guest.vmid }))
    }

    pub(super) fn label(&self) -> String {
        match self {
            Self::Name(name) => excerpt(name),
            Self::Vmid(vmid) => vmid.to_string(),
        }
    }
}

impl Guests {
    /// The source at `path` without its pending changes, which a clone does not get.
    pub(super) async fn read_clone_source(
        &self,
        kind: GuestKind,
        path: GuestPath,
        freshness: Freshness,
    ) -> Result<GuestState, GuestError> {
        let mut config =
            ConfigWithPending::clone(&*self.cache.config(kind, &path, freshness).await?);
        for (key, in_effect) in std::mem::take(&mut config.pending) {
            config.keys.remove(&key);
            config.keys.extend(in_effect.map(|value| (key, value)));
        }
        Ok(GuestState::stopped(kind, path, config))
    }

    /// Clones straight to `node` if Proxmox can. Otherwise it makes a full clone on the source's
    /// node, which the guest's plan then migrates.
    pub(super) async fn create_clone<I: GuestIdentity>(
        &self,
        vmid: Option<Vmid>,
        node: &NodeName,
        mut options: Keys,
        request: CloneRequest,
        progress: &mut GuestProgress<I>,
    ) -> Result<GuestState, GuestError> {
        let CloneRequest { source, full_options, queue } = request;
        let clone = |path: &GuestPath, options: &Keys| source.clone_to(I::KIND, path.vmid, options);
        let new_queue = || Arc::new(Semaphore::new(queue.limit));
        let permits =
            Arc::clone(self.claims().clone_queues.entry(queue.name).or_insert_with(new_queue));
        let is_linked = options.get("full").is_some_and(|full| full == "0");
        let skips_queue = is_linked && !queue.includes_linked;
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
