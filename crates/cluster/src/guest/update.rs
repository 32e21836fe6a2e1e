//! Changing a guest that exists.

use tokio::sync::SemaphorePermit;

use super::{
    Executor, Freshness, GuestError, GuestNotice, GuestProgress, GuestSpec, GuestState, Guests,
    Lookup, Preflight, Result,
};

impl Guests {
    /// The warnings or the error that [`Self::update`] would plan. It changes nothing.
    pub async fn preview_update<S: GuestSpec>(
        &self,
        identity: &S::Identity,
        wanted: &S,
        previous: &S::Previous,
    ) -> Result<Vec<GuestNotice>> {
        match self.read_cached(identity, false).await? {
            Lookup::Found(guest) => Ok(wanted.plan(Some(previous), &guest)?.notices),
            _ => Ok(Vec::new()),
        }
    }

    /// If [`Self::update`] would reboot the guest, waits until it may. The next guest waits in turn
    /// until the permit is dropped, so keep that until this guest is back.
    pub async fn wait_for_reboot_turn<S: GuestSpec>(
        &self,
        identity: &S::Identity,
        wanted: &S,
        previous: &S::Previous,
    ) -> Result<Option<SemaphorePermit<'_>>> {
        let guest = self.require(identity, false).await?;
        if !wanted.plan(Some(previous), &guest).is_ok_and(|plan| plan.reboots()) {
            return Ok(None);
        }
        self.reboots.acquire().await.map(Some).or(Err(GuestError::RebootsHalted(guest.label())))
    }

    /// Brings the guest to `wanted`, and returns it as it is afterwards.
    pub async fn update<S: GuestSpec>(
        &self,
        identity: &S::Identity,
        wanted: &S,
        previous: &S::Previous,
        progress: &mut GuestProgress<S::Identity>,
    ) -> Result<GuestState> {
        progress.identity = Some(identity.clone());
        let guest = self.require(identity, wanted.uses_ha(Some(previous))).await?;
        self.converge(guest, wanted, Some(previous), progress).await
    }

    /// Plans and carries out the steps from `guest`, which `progress` must identify, to `wanted`.
    /// `previous` is `None` for a new guest, whose needs were checked before it was created.
    pub(super) async fn converge<S: GuestSpec>(
        &self,
        guest: GuestState,
        wanted: &S,
        previous: Option<&S::Previous>,
        progress: &mut GuestProgress<S::Identity>,
    ) -> Result<GuestState> {
        // A new guest goes on record by its own identity, even if it cannot be planned for.
        if let (None, Some(identity)) = (previous, &mut progress.identity) {
            wanted.update_identity(identity, &guest);
        }
        let (nodes, mut node) = (wanted.nodes(), guest.path.node.clone());
        if !nodes.is_empty() && !nodes.contains(&node) {
            node = self.choose_node(nodes, Freshness::Fresh).await?;
        }
        let resolved = wanted.resolve(&node, guest.running);
        let plan = resolved.plan(previous, &guest)?;
        if let Some((at_plan, previous)) = progress.at_plan.as_ref().zip(previous) {
            at_plan.check((wanted, previous), &node, &guest, &plan)?;
        }
        if let Some(previous) = previous {
            let preflight = Preflight { guests: self, node: &node, freshness: Freshness::Fresh };
            resolved.check_update(preflight, previous, &guest).await?;
        }
        let mut executor = Executor::new(self, guest, &resolved, previous, progress);
        Box::pin(executor.run(plan.steps)).await?;
        executor.into_guest().await
    }
}
