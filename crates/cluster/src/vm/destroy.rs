//! Removing a VM or a container, with its disks.

use super::{Attempts, Error, Found, Notice, Sought, Vm, Vms};

#[derive(Debug)]
pub enum Removal {
    /// With Proxmox's warnings: a disk that it cannot remove does not fail the task.
    Done(Vec<Notice>),
    /// The vmid is another guest's by now, which was left alone.
    Stranger,
}

impl Vms {
    /// Stops it first, without asking it. One that is gone already is no error.
    pub async fn destroy<I: Sought>(&self, identity: &I) -> Result<Removal, Error> {
        let mut attempts = Attempts::default();
        loop {
            let guest = match self.settled(identity, false).await? {
                Found::Vm(guest) => guest,
                Found::Nothing => return Ok(Removal::Done(Vec::new())),
                Found::Stranger | Found::Unfinished => return Ok(Removal::Stranger),
            };
            I::check_removable(&guest)?;
            match self.remove::<I>(&guest).await {
                Ok(notices) => return Ok(Removal::Done(notices)),
                Err(error) => attempts.after(error).await?,
            }
        }
    }

    async fn remove<I: Sought>(&self, guest: &Vm) -> Result<Vec<Notice>, Error> {
        let run = |call| self.api.run(call, self.patience);
        if guest.running {
            run(guest.path.stop(I::KIND)).await?;
        }
        let under_ha = self.reach_power::<I>(guest, false).await?;
        // A purge would also take a replacement out of its backup job, so only on demand.
        let finished = match run(guest.path.destroy(I::KIND, under_ha)).await {
            Err(error) if !under_ha && demands_purge(&error) => {
                run(guest.path.destroy(I::KIND, true)).await?
            }
            other => other?,
        };
        Ok(finished.warnings.into_iter().map(Notice::Task).collect())
    }
}

/// HA, even where it ignores the guest, and replication keep it from being destroyed.
fn demands_purge(error: &pvelink_api::ApiError) -> bool {
    let text = error.to_string();
    text.contains("purge parameter not set") || text.contains("is a replication job")
}
