//! Carrying out steps. After an attempt of unknown outcome the VM is read again, and only what is
//! still to do is sent.

use std::collections::BTreeMap;

use pvelink_api::ApiCall;
use pvelink_model::GuestKind::Qemu;
use pvelink_model::{NodeName, StorageId};

use super::lists::Age;
use super::{
    Attempts, Drive, Error, Found, Identity, Notice, Power, Progress, Proof, Spec, Step, Vm, Vms,
    plan,
};

impl Vms {
    /// Takes a VM from `before` to `wanted`.
    pub async fn update(
        &self,
        identity: &Identity,
        wanted: &Spec,
        before: &Spec,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        progress.identity = Some(identity.clone());
        let vm = self.own(identity, wanted.ha.is_some() || before.ha.is_some()).await?;
        self.converge(vm, wanted, Some(before), progress).await
    }

    pub(super) async fn converge(
        &self,
        mut vm: Vm,
        wanted: &Spec,
        before: Option<&Spec>,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        let with_ha = wanted.ha.is_some() || before.is_some_and(|before| before.ha.is_some());
        let mut planned = plan(wanted, before, &vm)?;
        let stays = wanted.nodes.is_empty() || wanted.nodes.contains(&vm.path.node);
        let node =
            if stays { vm.path.node.clone() } else { self.choose_node(wanted, Age::Fresh).await? };
        if let Some(before) = before {
            let nothing = Spec::default();
            self.check_needs(&node, wanted, if stays { before } else { &nothing }, Age::Fresh)
                .await?;
        }
        let mut work = Work { vms: self, is_current: true, with_ha, vm: &mut vm, progress };
        if !stays {
            if wanted.power == Power::Stopped && work.vm.running {
                work.step(Step::ShutDown).await?;
            }
            work.migrate(&node, wanted).await?;
            planned = plan(wanted, before, work.vm)?;
        }
        work.progress.notices.append(&mut planned.notices);
        work.steps(planned.steps).await?;
        Ok(vm)
    }
}

/// A change that the guest refuses stays pending. The plan has promised no reboot, so none is made.
fn name_hotplug(error: Error, vm: &Vm) -> Error {
    let text = error.to_string();
    match text.lines().find(|line| line.contains("hotplug problem - error on hot")) {
        Some(line) => Error::NotPlugged(vm.path.vmid, line.trim().to_owned()),
        None => error,
    }
}

/// The storages whose disks a migration can take straight to another. It moves all of them or none.
pub(super) fn storage_map(vm: &Vm, wanted: &Spec) -> BTreeMap<StorageId, StorageId> {
    let mut map = BTreeMap::new();
    for (slot, drive) in vm.drives().filter(|(_, drive)| drive.holds_data()) {
        let Some(from) = drive.storage() else { continue };
        let target = wanted.drives.get(&slot).map_or(wanted.storage.as_ref(), Drive::storage);
        let to = target.filter(|_| vm.owns(&drive)).unwrap_or(from);
        let agreed = map.entry(from.clone()).or_insert_with(|| to.clone());
        if agreed != to {
            agreed.clone_from(from);
        }
    }
    map.retain(|from, to| from != to);
    map
}

struct Work<'a> {
    vms: &'a Vms,
    vm: &'a mut Vm,
    /// Whether nothing has been sent since `vm` was read.
    is_current: bool,
    with_ha: bool,
    progress: &'a mut Progress,
}

impl Work<'_> {
    async fn steps(&mut self, steps: Vec<Step>) -> Result<(), Error> {
        let restarts = steps.contains(&Step::ShutDown) && steps.contains(&Step::Start);
        for step in steps {
            let is_start = step == Step::Start;
            if is_start {
                self.announce_start().await;
            }
            if let Err(error) = self.step(step).await {
                // A VM that was only to be rebooted is not left off.
                if restarts && !is_start && self.read().await.is_ok() && !self.vm.running {
                    let _ = self.step(Step::Start).await;
                }
                return Err(error);
            }
        }
        if self.is_current { Ok(()) } else { self.read().await }
    }

    /// A failure to read the VM does not keep it from being started.
    async fn announce_start(&mut self) {
        let is_ready =
            self.progress.before_start.is_some() && (self.is_current || self.read().await.is_ok());
        if let Some(hook) = self.progress.before_start.as_ref().filter(|_| is_ready) {
            hook(self.vm.clone()).await;
        }
    }

    async fn step(&mut self, mut step: Step) -> Result<(), Error> {
        let mut attempts = Attempts::default();
        let keys = if let Step::Configure(keys) = &step { keys.clone() } else { BTreeMap::new() };
        let uuid =
            keys.get("smbios1").and_then(|v| super::setting::parts("smbios1", v).remove("uuid"));
        loop {
            // The digest makes a write count once, and only for the VM that was read. A move has
            // one too, as it removes whichever volume is in the slot.
            if !self.is_current && matches!(step, Step::Configure(_) | Step::Move { .. }) {
                self.read().await?;
            }
            let outcome = self.attempt(&step).await;
            if let Some(uuid) = &uuid {
                self.follow_uuid(uuid).await?;
            }
            let Err(error) = outcome else { break };
            attempts.after(error).await.map_err(|error| name_hotplug(error, self.vm))?;
            self.read().await?;
            let Some(remaining) = step.remaining(self.vm) else { break };
            step = remaining;
        }
        Ok(())
    }

    async fn attempt(&mut self, step: &Step) -> Result<(), Error> {
        let Vm { path, pool, ha, .. } = &*self.vm;
        let call = match step {
            Step::Configure(keys) => path.configure(keys, self.vm.get("digest")),
            Step::Move { slot, storage, format } => {
                path.move_disk(*slot, storage, format.as_deref(), self.vm.get("digest"))
            }
            Step::Grow { slot, size } => path.resize(*slot, *size),
            Step::Pool(wanted) => match (wanted, pool) {
                (Some(wanted), _) => path.join_pool(wanted),
                (None, Some(pool)) => path.leave_pool(pool),
                (None, None) => return Ok(()),
            },
            Step::Ha(wanted) => path.set_ha(Qemu, ha.as_ref(), wanted.as_ref()),
            Step::ShutDown => path.shut_down(Qemu),
            Step::Start => path.start(Qemu),
        };
        let is_relayed = self.run(call).await?;
        if is_relayed {
            self.vms.reach_power::<Identity>(self.vm, *step == Step::Start).await?;
        }
        Ok(())
    }

    /// Says whether the task was the HA manager's, which only passes a request on.
    async fn run(&mut self, call: ApiCall) -> Result<bool, Error> {
        self.is_current = false;
        let api = &self.vms.api;
        let Some(upid) = api.call::<Option<pvelink_api::Upid>>(call).await? else {
            return Ok(false);
        };
        let finished = api.wait(&upid, self.vms.patience).await?;
        self.progress.notices.extend(finished.warnings.into_iter().map(Notice::Task));
        Ok(upid.kind().starts_with("ha"))
    }

    fn identity(&self) -> Identity {
        self.progress.identity.clone().unwrap_or_else(|| self.vm.identity())
    }

    async fn read(&mut self) -> Result<(), Error> {
        *self.vm = self.vms.own(&self.identity(), self.with_ha).await?;
        self.is_current = true;
        Ok(())
    }

    /// Knows the VM by `uuid` from now on, if a write has given it that.
    async fn follow_uuid(&mut self, uuid: &str) -> Result<(), Error> {
        let identity = Identity { path: self.vm.path.clone(), proof: Proof::Uuid(uuid.to_owned()) };
        if let Found::Vm(_) = self.vms.look(&identity, false).await? {
            self.progress.identity = Some(identity);
        }
        Ok(())
    }

    async fn migrate(&mut self, node: &NodeName, wanted: &Spec) -> Result<(), Error> {
        let storages = storage_map(self.vm, wanted);
        let mut attempts = Attempts::default();
        loop {
            if !self.is_current {
                self.read().await?;
            }
            if self.vm.path.node == *node {
                return Ok(());
            }
            match self.run(self.vm.path.migrate(node, self.vm.running, &storages)).await {
                Ok(_) => break,
                Err(error) => attempts.after(error).await?,
            }
        }
        let (vms, late) = (self.vms, Error::Late(self.vm.path.vmid, "reached its node"));
        vms.until(late, async || {
            self.read().await?;
            Ok((self.vm.path.node == *node).then_some(()))
        })
        .await
    }
}
