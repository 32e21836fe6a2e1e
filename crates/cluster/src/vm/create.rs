//! Bringing a VM into being, exactly once.
//!
//! The request carries a mark as the VM's description, so that after a race, a lost reply or a
//! crash it is plain whose VM has the vmid. Asking again for the same vmid cannot make a second.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, MutexGuard};

use pvelink_api::{Call, Cause, Keys, VmPath};
use pvelink_model::{NodeName, Vmid};
use tokio::sync::Semaphore;

use super::lists::Age;
use super::preflight::{Prepared, blank};
use super::{
    Attempts, Disk, Drive, Error, Found, Identity, Medium, Notice, Origin, Progress, Proof, Spec,
    Step, Vm, Vms, plan,
};

/// More copies than this onto one storage gain nothing, and time out on its lock.
const COPIES_PER_STORAGE: usize = 4;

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

    /// Makes a VM and brings it to `spec`, but for its description. That holds the mark until
    /// [`Self::finish`], so that a run which is killed before then is found out by the next.
    pub async fn create(
        &self,
        origin: &Origin,
        spec: &Spec,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        self.claims().reserved.extend(origin.vmid);
        let vmid_is_free = async {
            match origin.vmid {
                Some(vmid) if !self.api.is_vmid_free(vmid).await? => Err(Error::Taken(vmid)),
                _ => Ok(()),
            }
        };
        let node = self.choose_node(spec, Age::Recent).await?;
        // This counts against the node at once, so that VMs made together spread out.
        let mib: u32 = spec.part("memory", "current").and_then(|m| m.parse().ok()).unwrap_or(0);
        *self.claims().memory.entry(node.clone()).or_default() += u64::from(mib) << 20;
        let mut spec = Spec { nodes: vec![node.clone()], ..spec.clone() };
        spec.settings.remove("description");
        let (Prepared { source, .. }, ()) =
            tokio::try_join!(self.prepare(origin, &spec), vmid_is_free)?;
        self.check_namesakes(&spec, source.as_ref(), progress).await?;
        progress
            .notices
            .retain(|notice| !origin.namesakes || !matches!(notice, Notice::Namesake(_)));
        let mut options = Keys::new();
        options.extend(spec.whole("name").map(|name| ("name".to_owned(), name.to_owned())));
        options.extend(spec.pool.as_ref().map(|pool| ("pool".to_owned(), pool.to_string())));
        let vm = if let Some(source) = source {
            self.make_clone(origin, &spec, &source, options, progress).await?
        } else {
            // Proxmox derives the boot order only from devices that come with the first call.
            for step in plan(&spec, None, &blank(&node))?.steps {
                if let Step::Configure(keys) = step {
                    options.extend(keys);
                }
            }
            // A pool's token may not set tags yet, and protection would outlast a failure.
            options.retain(|key, value| !value.is_empty() && key != "tags" && key != "protection");
            if let Some(smbios) = options.get_mut("smbios1").filter(|s| !s.contains("uuid=")) {
                *smbios = format!("{smbios},uuid={}", random_uuid());
            }
            let create = |path: &VmPath, options: &Keys| path.create(options);
            self.make(origin, &node, options, create, progress).await?
        };
        self.converge(vm, &spec, None, progress).await
    }

    /// Goes on where a killed [`Self::create`] for the same `spec` stopped. `None` if it left no VM.
    pub async fn resume(
        &self,
        attempt: &Identity,
        spec: &Spec,
        progress: &mut Progress,
    ) -> Result<Option<Vm>, Error> {
        let vmid = attempt.path.vmid;
        // Its namesakes of this run must not take it for a stray.
        let is_first = self.claims().used.insert(vmid);
        let Found::Vm(vm) = self.settled(attempt, spec.ha.is_some()).await? else {
            self.claims().used.retain(|used| *used != vmid || !is_first);
            return Ok(None);
        };
        progress.identity = Some(vm.identity());
        progress.notices.push(Notice::Resumed(vmid));
        let mut spec = spec.clone();
        spec.settings.remove("description");
        self.converge(*vm, &spec, None, progress).await.map(Some)
    }

    /// Replaces the mark by the description that is wanted.
    pub async fn finish(&self, identity: &Identity, spec: &Spec) -> Result<(), Error> {
        let description = spec.whole("description").unwrap_or_default().trim();
        // The wait for an address may have been long, and HA may have moved the VM meanwhile.
        let vm = self.own(identity, false).await?;
        self.api.run(vm.path.describe(description), self.patience).await?;
        Ok(())
    }

    async fn check_namesakes(
        &self,
        spec: &Spec,
        source: Option<&Vm>,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        let copy = |source: &Vm| {
            let vmid = source.path.vmid.to_string();
            format!("Copy-of-VM-{}", source.get("name").unwrap_or(&vmid))
        };
        let name = spec.whole("name").map(str::to_owned).or(source.map(copy));
        let (mut namesakes, mut unnamed) = (Vec::new(), Vec::new());
        for guest in self.all(Age::Recent).await?.into_iter().map(|listed| listed.guest) {
            let is_alike = guest.name.is_none() || guest.name == name;
            if guest.template || !is_alike || self.claims().used.contains(&guest.vmid) {
                continue;
            }
            let (node, vmid) = (guest.node, guest.vmid);
            let path = VmPath { node: node.clone(), vmid };
            // It may have been destroyed a moment ago, to make way for this one.
            let Ok(config) = self.api.vm_config(&path).await else { continue };
            let vm = Vm::stopped(path, config);
            if vm.is_busy() && vm.get("smbios1").is_none() {
                unnamed.push(vmid);
            } else if vm.get("name") == name.as_deref() {
                if vm.get("description").is_some_and(Proof::is_mark) {
                    return Err(Error::Unfinished { node, vmid });
                }
                namesakes.push(vmid);
            }
        }
        progress.notices.extend((!namesakes.is_empty()).then_some(Notice::Namesake(namesakes)));
        progress.notices.extend((!unnamed.is_empty()).then_some(Notice::Unnamed(unnamed)));
        Ok(())
    }

    /// Clones to the wanted node if Proxmox can, and else beside the source, to be migrated.
    async fn make_clone(
        &self,
        origin: &Origin,
        spec: &Spec,
        source: &Vm,
        mut options: Keys,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        let (from, to) = (&source.path.node, &spec.nodes[0]);
        let clone = |path: &VmPath, options: &Keys| source.path.clone_to(path.vmid, options);
        let mut full = Keys::from([("full".to_owned(), "1".to_owned())]);
        let (storage, format) = destination(spec, source);
        let storages = self.storages(from, Age::Recent).await?;
        if let Some(storage) = storage.filter(|id| storages.iter().any(|found| found.id == *id)) {
            full.insert("storage".to_owned(), storage);
            full.extend(format.map(|format| ("format".to_owned(), format)));
        }
        let is_template = source.get("template").is_some_and(pvelink_model::property::is_on);
        // A source that is no template may be running, and is then locked for each copy.
        let (queue, width) = match full.get("storage") {
            _ if !is_template => (source.path.vmid.to_string(), 1),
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
        match self.make(origin, to, direct, clone, progress).await {
            Err(Error::Api(error)) if is_bound_to_node(&error) => {}
            other => return other,
        }
        if origin.linked {
            progress.notices.push(Notice::NotLinked(from.clone()));
            turn = Some(queue.acquire().await);
        }
        options.extend(full);
        let vm = self.make(origin, from, options, clone, progress).await;
        drop(turn);
        vm
    }

    /// Sends `request` until a vmid holds a VM with our mark.
    async fn make(
        &self,
        origin: &Origin,
        node: &NodeName,
        mut options: Keys,
        request: impl Fn(&VmPath, &Keys) -> Call,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        let mark = Proof::new_mark();
        options.insert("description".to_owned(), mark.clone());
        let mut attempts = Attempts::default();
        let mut vmid = self.claim_vmid(origin).await?;
        // Whether a request may still take effect that nobody saw end.
        let mut is_in_doubt = false;
        loop {
            let path = VmPath { node: node.clone(), vmid };
            let identity = Identity { path: path.clone(), proof: Proof::Mark(mark.clone()) };
            progress.identity = Some(identity.clone());
            progress.on_attempt.iter().for_each(|tell| tell(&identity));
            let outcome = self.api.run(request(&path, &options), self.patience).await;
            let error = match outcome {
                Ok(finished) => {
                    progress.notices.extend(finished.warnings.into_iter().map(Notice::Task));
                    let config = self.api.vm_config(&path).await?;
                    let pool = options.get("pool").and_then(|pool| pool.parse().ok());
                    let vm = Vm { pool, ..Vm::stopped(path, config) };
                    if vm.meets(&identity.proof) != Some(true) {
                        return Err(Error::Gone(vmid));
                    }
                    progress.identity = Some(vm.identity());
                    return Ok(vm);
                }
                Err(error @ pvelink_api::Error::StillRunning(_)) => return Err(error.into()),
                Err(error) => error,
            };
            is_in_doubt |= matches!(error, pvelink_api::Error::OutcomeUnknown { .. });
            let found = if is_in_doubt {
                self.settled(&identity, false).await?
            } else {
                let is_race = matches!(error.cause(), Some(Cause::Exists | Cause::LockTimeout));
                let has_run = matches!(error, pvelink_api::Error::Task(_));
                let is_taken = (is_race || has_run) && !self.api.is_vmid_free(vmid).await?;
                // A task that dies, or cannot tidy up, leaves its VM behind.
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
                progress.identity = None;
                if is_taken && is_race { Found::Stranger } else { Found::Nothing }
            };
            match found {
                Found::Vm(vm) => {
                    progress.identity = Some(vm.identity());
                    return Ok(*vm);
                }
                Found::Stranger => {
                    (progress.identity, is_in_doubt) = (None, false);
                    if origin.vmid.is_some() {
                        return Err(Error::Taken(vmid));
                    }
                    vmid = self.claim_vmid(origin).await?;
                }
                Found::Nothing | Found::Unfinished => attempts.after(error.into()).await?,
            }
        }
    }

    /// `nextid` reserves nothing, and gives every caller the same answer.
    pub(super) async fn claim_vmid(&self, origin: &Origin) -> Result<Vmid, Error> {
        if let Some(vmid) = origin.vmid {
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

pub(super) fn is_bound_to_node(error: &pvelink_api::Error) -> bool {
    let pvelink_api::Error::Refused(refusal) = error else { return false };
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

/// Proxmox makes one only for a VM that has no SMBIOS settings at all.
fn random_uuid() -> String {
    let bits = fastrand::u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62;
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
