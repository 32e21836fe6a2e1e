//! Finding a VM again, and making sure that it is the same one.

use pvelink_api::{Cause, VmPath};
use pvelink_model::{GuestKind, Status, Vmid};

use super::lists::Age;
use super::{Error, Identity, Proof, Vm, Vms};

/// What has a vmid now.
#[derive(Debug)]
pub enum Found {
    Vm(Box<Vm>),
    /// A VM that is being made, and does not show yet whose it is.
    Unfinished,
    Stranger,
    Nothing,
}

impl Vms {
    /// For a refresh: one call of its own, and lists that are shared and may be seconds old.
    pub async fn glance(&self, identity: &Identity, with_ha: bool) -> Result<Found, Error> {
        match self.find(identity, with_ha, Age::Recent).await {
            Ok(found @ Found::Vm(_)) => Ok(found),
            Err(error) if !has_left(&error) => Err(error),
            _ => self.look(identity, with_ha).await,
        }
    }

    /// As it is now.
    pub async fn look(&self, identity: &Identity, with_ha: bool) -> Result<Found, Error> {
        match self.find(identity, with_ha, Age::Fresh).await {
            Err(error) if has_left(&error) => self.find(identity, with_ha, Age::Fresh).await,
            other => other,
        }
    }

    /// As it is once no clone or migration holds it. It is never [`Found::Unfinished`].
    pub(super) async fn settled(&self, identity: &Identity, with_ha: bool) -> Result<Found, Error> {
        let late = match identity.proof {
            Proof::Mark(_) => Error::Unidentified(identity.path.vmid),
            _ => Error::Late(identity.path.vmid, "been unlocked"),
        };
        let is_busy = |found: &Found| match found {
            Found::Vm(vm) => vm.is_busy(),
            other => matches!(other, Found::Unfinished),
        };
        let look = async || Ok(Some(self.look(identity, with_ha).await?).filter(|f| !is_busy(f)));
        self.until(late, look).await
    }

    /// Waits for the VM at `path` to have `uuid`, as it will if a write of that is under way.
    pub async fn await_uuid(&self, path: &VmPath, uuid: String) -> Result<Identity, Error> {
        let identity = Identity { path: path.clone(), proof: Proof::Uuid(uuid) };
        let has_it =
            async || Ok(matches!(self.look(&identity, false).await?, Found::Vm(_)).then_some(()));
        self.until(Error::Late(path.vmid, "got its UUID"), has_it).await?;
        Ok(identity)
    }

    /// The VM, ready to be changed.
    pub(super) async fn own(&self, identity: &Identity, with_ha: bool) -> Result<Vm, Error> {
        match self.settled(identity, with_ha).await? {
            Found::Vm(vm) => match vm.get("lock") {
                // Starting a hibernated VM resumes it.
                None | Some("suspended") => Ok(*vm),
                Some(lock) => Err(Error::Locked(vm.path.vmid, lock.to_owned())),
            },
            _ => Err(Error::Gone(identity.path.vmid)),
        }
    }

    /// What has a vmid that is in no list. Lists leave out what the login may not see.
    pub(super) async fn unlisted(
        &self,
        vmid: Vmid,
        age: Age,
        is_new: bool,
    ) -> Result<Found, Error> {
        if age == Age::Recent || self.api.is_vmid_free(vmid).await? {
            Ok(Found::Nothing)
        } else if is_new {
            // A clone joins its pool, and so comes into view, only when it ends.
            Ok(Found::Unfinished)
        } else {
            Err(Error::Hidden(vmid, self.api.credentials().login().to_string()))
        }
    }

    async fn find(&self, identity: &Identity, with_ha: bool, age: Age) -> Result<Found, Error> {
        let vmid = identity.path.vmid;
        let resources = self.resources(age).await?;
        let Some(listed) = resources.iter().find(|listed| listed.guest.vmid == vmid) else {
            return self.unlisted(vmid, age, matches!(identity.proof, Proof::Mark(_))).await;
        };
        if listed.guest.kind != GuestKind::Qemu {
            return Ok(Found::Stranger);
        }
        let path = VmPath { node: listed.guest.node.clone(), vmid };
        let running = async {
            if age == Age::Recent {
                let vms = self.on_node(&path.node, age).await?;
                if let Some(vm) = vms.iter().find(|vm| vm.guest.vmid == vmid) {
                    return Ok(vm.status == Status::Running);
                }
            }
            self.api.vm_status(&path).await.map(|status| status.running)
        };
        let (config, running) = tokio::try_join!(self.api.vm_config(&path), running)?;
        let ha = if with_ha { self.ha(age).await?.get(&vmid).cloned() } else { None };
        let vm = Vm { path, config, running, pool: listed.guest.pool.clone(), ha };
        Ok(match vm.meets(&identity.proof) {
            Some(true) => Found::Vm(Box::new(vm)),
            Some(false) => Found::Stranger,
            None => Found::Unfinished,
        })
    }
}

/// Whether a VM may have moved or gone since it was listed. A pool's token reads that as a refusal.
pub(super) fn has_left(error: &Error) -> bool {
    matches!(error, Error::Api(error) if matches!(error.cause(), Some(Cause::Missing | Cause::Denied)))
}
