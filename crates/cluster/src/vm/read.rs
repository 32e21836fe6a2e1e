//! Finding a guest again, and making sure that it is the same one.

use pvelink_api::{GuestPath, RefusalCause};
use pvelink_model::{GuestKind, Status, Vmid};

use super::lists::Age;
use super::{Error, Identity, Proof, Vm, Vms, setting};

/// What tells a guest from a later one with the same vmid. With it comes all else in which a VM and
/// a container differ when they are found, made and removed.
pub trait Sought: Sized {
    const KIND: GuestKind;

    /// The guest that is about to be made with `mark` as its description.
    fn marked(path: GuestPath, mark: &str) -> Self;

    fn vmid(&self) -> Vmid;

    fn is_being_made(&self) -> bool;

    /// `None` while `guest` is being made or removed, and does not show whose it is.
    fn fits(&self, guest: &Vm) -> Option<bool>;

    /// Whether a task that will end by itself holds `guest`.
    fn is_busy(guest: &Vm) -> bool;

    fn check_removable(guest: &Vm) -> Result<(), Error>;

    fn gone(vmid: Vmid) -> Error;

    /// `what` completes "it has not ... in time".
    fn late(vmid: Vmid, what: &'static str) -> Error;

    /// The error for a guest that stays busy.
    fn unsettled(&self) -> Error {
        Self::late(self.vmid(), "been unlocked")
    }
}

impl Sought for Identity {
    const KIND: GuestKind = GuestKind::Qemu;

    fn marked(path: GuestPath, mark: &str) -> Self {
        Self { path, proof: Proof::Mark(mark.to_owned()) }
    }

    fn vmid(&self) -> Vmid {
        self.path.vmid
    }

    fn is_being_made(&self) -> bool {
        matches!(self.proof, Proof::Mark(_))
    }

    fn fits(&self, vm: &Vm) -> Option<bool> {
        let fits = match &self.proof {
            Proof::None => true,
            Proof::Mark(mark) => vm.get("description").is_some_and(|text| text.trim() == mark),
            Proof::Uuid(uuid) => {
                let until_restart = vm.config.pending.get("smbios1").and_then(Option::as_deref);
                vm.get("smbios1").into_iter().chain(until_restart).any(|smbios| {
                    let parts = setting::parts("smbios1", smbios);
                    parts.get("uuid").is_some_and(|found| found.eq_ignore_ascii_case(uuid))
                })
            }
        };
        let is_blank = Self::is_busy(vm) && vm.get("smbios1").is_none();
        (fits || !is_blank).then_some(fits)
    }

    fn is_busy(vm: &Vm) -> bool {
        matches!(vm.get("lock"), Some("clone" | "create" | "migrate" | "destroyed"))
    }

    fn check_removable(vm: &Vm) -> Result<(), Error> {
        if vm.is_protected() { Err(Error::Protected(vm.path.vmid)) } else { check_lock(vm) }
    }

    fn gone(vmid: Vmid) -> Error {
        Error::Gone(vmid)
    }

    fn late(vmid: Vmid, what: &'static str) -> Error {
        Error::Late(vmid, what)
    }

    fn unsettled(&self) -> Error {
        if self.is_being_made() {
            Error::Unidentified(self.vmid())
        } else {
            Error::Late(self.vmid(), "been unlocked")
        }
    }
}

fn check_lock(vm: &Vm) -> Result<(), Error> {
    match vm.get("lock") {
        // A hibernated VM can be started, which resumes it, and removed.
        None | Some("suspended") => Ok(()),
        Some(lock) => Err(Error::Locked(vm.path.vmid, lock.to_owned())),
    }
}

/// What has a vmid now.
#[derive(Debug)]
pub enum Found {
    Vm(Box<Vm>),
    /// A guest that is being made, and does not show yet whose it is.
    Unfinished,
    Stranger,
    Nothing,
}

impl Vms {
    /// For a refresh: one call of its own, and lists that are shared and may be seconds old.
    pub async fn glance(&self, identity: &impl Sought, with_ha: bool) -> Result<Found, Error> {
        match self.find(identity, with_ha, Age::Recent).await {
            Ok(found @ Found::Vm(_)) => Ok(found),
            Err(error) if !has_left(&error) => Err(error),
            _ => self.look(identity, with_ha).await,
        }
    }

    /// As it is now.
    pub async fn look(&self, identity: &impl Sought, with_ha: bool) -> Result<Found, Error> {
        match self.find(identity, with_ha, Age::Fresh).await {
            Err(error) if has_left(&error) => self.find(identity, with_ha, Age::Fresh).await,
            other => other,
        }
    }

    /// As it is once no task holds it. It is never [`Found::Unfinished`].
    pub(super) async fn settled<I: Sought>(
        &self,
        identity: &I,
        with_ha: bool,
    ) -> Result<Found, Error> {
        let is_busy = |found: &Found| match found {
            Found::Vm(guest) => I::is_busy(guest),
            other => matches!(other, Found::Unfinished),
        };
        let look = async || Ok(Some(self.look(identity, with_ha).await?).filter(|f| !is_busy(f)));
        self.until(identity.unsettled(), look).await
    }

    /// The guest, whatever lock it has that no task will lift.
    pub(super) async fn present<I: Sought>(
        &self,
        identity: &I,
        with_ha: bool,
    ) -> Result<Vm, Error> {
        match self.settled(identity, with_ha).await? {
            Found::Vm(guest) => Ok(*guest),
            _ => Err(I::gone(identity.vmid())),
        }
    }

    /// Under HA a task only passes the request on. Says whether that is so.
    pub(super) async fn reach_power<I: Sought>(
        &self,
        guest: &Vm,
        running: bool,
    ) -> Result<bool, Error> {
        let late = I::late(guest.path.vmid, if running { "started" } else { "stopped" });
        self.until(late, async || {
            let status = self.api.guest_status(I::KIND, &guest.path).await?;
            Ok((!status.under_ha || status.running == running).then_some(status.under_ha))
        })
        .await
    }

    /// Waits for the VM at `path` to have `uuid`, as it will if a write of that is under way.
    pub async fn await_uuid(&self, path: &GuestPath, uuid: String) -> Result<Identity, Error> {
        let identity = Identity { path: path.clone(), proof: Proof::Uuid(uuid) };
        let has_it =
            async || Ok(matches!(self.look(&identity, false).await?, Found::Vm(_)).then_some(()));
        self.until(Error::Late(path.vmid, "got its UUID"), has_it).await?;
        Ok(identity)
    }

    /// The VM, ready to be changed.
    pub(super) async fn own(&self, identity: &Identity, with_ha: bool) -> Result<Vm, Error> {
        let vm = self.present(identity, with_ha).await?;
        check_lock(&vm).map(|()| vm)
    }

    /// What has a vmid that is in no list. Lists leave out what the login may not see.
    async fn unlisted(&self, vmid: Vmid, age: Age, is_new: bool) -> Result<Found, Error> {
        if age == Age::Recent || self.api.is_vmid_free(vmid).await? {
            Ok(Found::Nothing)
        } else if is_new {
            // A clone joins its pool, and so comes into view, only when it ends.
            Ok(Found::Unfinished)
        } else {
            Err(Error::Hidden(vmid, self.api.credentials().login().to_string()))
        }
    }

    async fn find<I: Sought>(&self, identity: &I, with_ha: bool, age: Age) -> Result<Found, Error> {
        let vmid = identity.vmid();
        let resources = self.resources(age).await?;
        let Some(listed) = resources.iter().find(|listed| listed.guest.vmid == vmid) else {
            return self.unlisted(vmid, age, identity.is_being_made()).await;
        };
        if listed.guest.kind != I::KIND {
            return Ok(Found::Stranger);
        }
        let path = GuestPath { node: listed.guest.node.clone(), vmid };
        let api = self.api_for(age);
        let running = async {
            if age == Age::Recent && I::KIND == GuestKind::Qemu {
                let vms = self.on_node(&path.node, age).await?;
                if let Some(vm) = vms.iter().find(|vm| vm.guest.vmid == vmid) {
                    return Ok(vm.status == Status::Running);
                }
            }
            api.guest_status(I::KIND, &path).await.map(|status| status.running)
        };
        let (config, running) = tokio::try_join!(api.guest_config(I::KIND, &path), running)?;
        let ha = if with_ha { self.ha(age).await?.get(&vmid).cloned() } else { None };
        let vm = Vm { path, config, running, pool: listed.guest.pool.clone(), ha };
        Ok(match identity.fits(&vm) {
            Some(true) => Found::Vm(Box::new(vm)),
            Some(false) => Found::Stranger,
            None => Found::Unfinished,
        })
    }
}

/// Whether a guest may have moved or gone since it was listed. A pool's token reads that as a refusal.
fn has_left(error: &Error) -> bool {
    matches!(error, Error::Api(error) if matches!(error.cause(), Some(RefusalCause::Missing | RefusalCause::Denied)))
}
