//! Bringing a VM or a container into being, exactly once.
//!
//! The request carries a mark as the guest's description, so that after a race, a lost reply or a
//! crash it is plain whose guest has the vmid. Asking again for the same vmid cannot make a second.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, MutexGuard};

use pvelink_api::ApiError::{OutcomeUnknown, StillRunning, Task};
use pvelink_api::{ApiCall, GuestPath, Keys, RefusalCause};
use pvelink_model::{GuestKind, NodeName, Vmid};
use tokio::sync::Semaphore;

use super::lists::Age;
use super::{Attempts, Error, Found, Identity, Notice, Progress, Proof, Sought, Vm, Vms};

/// What the work that runs beside this has spoken for.
#[derive(Default)]
pub(super) struct Claims {
    /// Vmids that were asked for by number.
    pub reserved: BTreeSet<Vmid>,
    /// Vmids that were tried.
    pub used: BTreeSet<Vmid>,
    /// Bytes that new VMs will take on each node.
    pub memory: BTreeMap<NodeName, u64>,
    copies: BTreeMap<String, Arc<Semaphore>>,
}

impl Vms {
    pub(super) fn claims(&self) -> MutexGuard<'_, Claims> {
        self.claims.lock().expect("never poisoned")
    }

    /// The queue of that name, in which `width` copies run at once.
    pub(super) fn queue(&self, name: String, width: usize) -> Arc<Semaphore> {
        let new_queue = || Arc::new(Semaphore::new(width));
        Arc::clone(self.claims().copies.entry(name).or_insert_with(new_queue))
    }

    /// Sends `request` until a vmid holds a guest with our mark: `wanted`, or the next that is free.
    pub(super) async fn make<I: Sought + Clone>(
        &self,
        wanted: Option<Vmid>,
        node: &NodeName,
        mut options: Keys,
        request: impl Fn(&GuestPath, &Keys) -> ApiCall,
        progress: &mut Progress<I>,
    ) -> Result<Vm, Error> {
        let mark = Proof::new_mark();
        options.insert("description".to_owned(), mark.clone());
        let mut attempts = Attempts::default();
        let mut vmid = self.claim_vmid(wanted).await?;
        // Whether a request may still take effect that nobody saw end.
        let mut is_in_doubt = false;
        loop {
            let path = GuestPath { node: node.clone(), vmid };
            let identity = I::marked(path.clone(), &mark);
            progress.identity = Some(identity.clone());
            if let Some(tell) = &progress.on_attempt {
                tell(&Identity::marked(path.clone(), &mark));
            }
            let error = match self.api.run(request(&path, &options), self.patience).await {
                Ok(finished) => {
                    progress.notices.extend(finished.warnings.into_iter().map(Notice::Task));
                    let config = self.api.guest_config(I::KIND, &path).await?;
                    let pool = options.get("pool").and_then(|pool| pool.parse().ok());
                    let guest = Vm { pool, ..Vm::stopped(path, config) };
                    let is_ours = identity.fits(&guest) == Some(true);
                    return if is_ours { Ok(guest) } else { Err(I::gone(vmid)) };
                }
                Err(error @ StillRunning(_)) => return Err(error.into()),
                Err(error) => error,
            };
            is_in_doubt |= matches!(error, OutcomeUnknown { .. });
            let has_run = matches!(error, Task(_));
            // A container has its vmid before its task starts, so that task can lose no race for it.
            let had_vmid = has_run && I::KIND == GuestKind::Lxc;
            let found = if is_in_doubt && !had_vmid {
                self.settled(&identity, false).await?
            } else {
                let is_race = !had_vmid
                    && matches!(
                        error.cause(),
                        Some(RefusalCause::Exists | RefusalCause::LockTimeout)
                    );
                let is_taken = (is_race || has_run) && !self.api.is_vmid_free(vmid).await?;
                // A task that dies, or cannot tidy up, leaves its guest behind.
                let is_left = is_taken
                    && has_run
                    && match self.look(&identity, false).await? {
                        Found::Vm(_) => true,
                        Found::Unfinished => !is_race,
                        Found::Stranger | Found::Nothing => false,
                    };
                if is_left {
                    return Err(error.into());
                }
                progress.identity.take_if(|_| !is_in_doubt);
                if is_taken && is_race { Found::Stranger } else { Found::Nothing }
            };
            match found {
                Found::Vm(guest) => return Ok(*guest),
                Found::Stranger => {
                    (progress.identity, is_in_doubt) = (None, false);
                    if wanted.is_some() {
                        return Err(Error::Taken(vmid));
                    }
                    vmid = self.claim_vmid(wanted).await?;
                }
                Found::Nothing | Found::Unfinished => attempts.after(error.into()).await?,
            }
        }
    }

    /// `nextid` reserves nothing, and gives every caller the same answer.
    async fn claim_vmid(&self, wanted: Option<Vmid>) -> Result<Vmid, Error> {
        if let Some(vmid) = wanted {
            self.claims().used.insert(vmid);
            return Ok(vmid);
        }
        let (next, guests) = tokio::try_join!(self.api.next_vmid(), self.resources(Age::Recent))?;
        for vmid in (next.get()..).map_while(|number| Vmid::try_from(number).ok()) {
            let is_listed = vmid != next && guests.iter().any(|listed| listed.guest.vmid == vmid);
            let is_ours = !is_listed && {
                let mut claims = self.claims();
                !claims.reserved.contains(&vmid) && claims.used.insert(vmid)
            };
            if is_ours && (vmid == next || self.api.is_vmid_free(vmid).await?) {
                return Ok(vmid);
            }
        }
        Err(Error::Taken(next))
    }
}
