//! Destroying a guest with its disks.

use super::{
    GuestError, GuestIdentity, GuestNotice, GuestState, Guests, Lookup, Result, Retries,
    line_from_proxmox,
};

#[derive(Debug)]
pub enum DestroyOutcome {
    /// With Proxmox's warnings: a disk that it cannot remove does not fail the task.
    Destroyed(Vec<GuestNotice>),
    /// The vmid belongs to another guest, which was left alone.
    OtherGuest,
}

impl Guests {
    /// Stops the guest without a shutdown, and destroys it. A guest that is already gone counts as
    /// destroyed.
    pub async fn destroy(&self, identity: &impl GuestIdentity) -> Result<DestroyOutcome> {
        let mut retries = Retries::default();
        loop {
            let guest = match self.wait_idle(identity, false).await? {
                Lookup::Found(guest) => guest,
                Lookup::Absent => return Ok(DestroyOutcome::Destroyed(Vec::new())),
                Lookup::OtherGuest | Lookup::Unidentified => return Ok(DestroyOutcome::OtherGuest),
            };
            if guest.is_protected() {
                return Err(GuestError::Protected(guest.label()));
            }
            guest.require_unlocked()?;
            match self.stop_and_destroy(&guest).await {
                Ok(notices) => return Ok(DestroyOutcome::Destroyed(notices)),
                Err(error) => retries.back_off(error).await?,
            }
        }
    }

    async fn stop_and_destroy(&self, guest: &GuestState) -> Result<Vec<GuestNotice>> {
        let run = |call| self.api.run(call, self.task_timeout);
        if guest.running {
            run(guest.path.stop(guest.kind)).await?;
        }
        let under_ha = self.wait_for_ha_power(guest, false).await?;
        // A purge takes the vmid out of its backup jobs, which a replacement with the same vmid
        // still needs. So purge only if Proxmox insists.
        let finished = match run(guest.path.destroy(guest.kind, under_ha)).await {
            Err(error) if !under_ha && demands_purge(&error) => {
                run(guest.path.destroy(guest.kind, true)).await?
            }
            other => other?,
        };
        Ok(finished.warnings.into_iter().map(GuestNotice::TaskWarning).collect())
    }
}

/// Proxmox destroys a guest with a replication job or an HA entry, even an ignored one, only with
/// a purge.
fn demands_purge(error: &pvelink_api::ApiError) -> bool {
    line_from_proxmox(error, &["purge parameter not set", "is a replication job"]).is_some()
}
