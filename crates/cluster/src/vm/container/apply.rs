//! Carrying out steps. The container is read and planned for again after each, so an attempt of
//! unknown outcome is never simply repeated.

use pvelink_api::{ContainerPath, Upid};
use pvelink_model::GuestKind::Lxc;
use pvelink_model::NodeName;

use super::identity::check_lock;
use super::{Backing, Containers, Identity, Notice, Obstacle, Progress, Spec, Step, plan};
use crate::vm::lists::Age;
use crate::vm::{self, Attempts, Error, Found, Subject, Vm};

impl Containers<'_> {
    /// What this change would come to. Nothing is changed.
    pub async fn preview(self, identity: &Identity, wanted: &Spec) -> Result<Vec<Notice>, Error> {
        let Found::Vm(found) = self.0.glance(identity, false).await? else { return Ok(Vec::new()) };
        Ok(plan(wanted, &found)?.notices)
    }

    pub async fn update(
        self,
        identity: &Identity,
        wanted: &Spec,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        let container = self.0.present(identity, wanted.ha.is_some()).await?;
        self.check_needs(wanted.node.as_ref().unwrap_or(&container.path.node), wanted, &container)
            .await?;
        progress.identity = Some(identity.clone());
        self.converge(container, wanted, progress).await
    }

    /// Checks that `node` has the bridges and storages that `wanted` names and `container` lacks.
    pub(super) async fn check_needs(
        self,
        node: &NodeName,
        wanted: &Spec,
        container: &Vm,
    ) -> Result<(), Error> {
        for (key, parts) in &wanted.settings {
            if let Some(bridge) = parts.get("bridge").filter(|bridge| !bridge.is_empty()) {
                self.0.check_bridge(node, key, bridge, Age::Fresh).await?;
            }
        }
        for (key, mount) in &wanted.mounts {
            let Backing::Storage(storage) = &mount.backing else { continue };
            let is_there =
                container.get(key).is_some_and(|it| it.starts_with(&format!("{storage}:")));
            if !is_there || *node != container.path.node {
                let subject = Subject::Key(key.clone(), "storage");
                self.0.check_storage(node, storage, "rootdir", subject, Age::Fresh).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn converge(
        self,
        container: Vm,
        wanted: &Spec,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        // Once it has been stopped for a change, nothing else shows that it was running.
        let running = wanted.running.unwrap_or(container.running);
        let wanted = Spec { running: Some(running), ..wanted.clone() };
        let mut work = Work { containers: self, container, wanted: &wanted, progress };
        let mut done = Vec::new();
        let outcome = work.steps(&mut done).await;
        // A container that was only to be rebooted is not left off.
        let is_left_off = outcome.is_err() && running && done.contains(&Step::ShutDown);
        if is_left_off && work.read().await.is_ok() && !work.container.running {
            let _ = work.attempt(&Step::Start).await;
        }
        outcome.map(|()| work.container)
    }
}

struct Work<'a> {
    containers: Containers<'a>,
    container: Vm,
    wanted: &'a Spec,
    progress: &'a mut Progress,
}

impl Work<'_> {
    /// A step that is `done` is not taken again, even if Proxmox has stored it in other words.
    async fn steps(&mut self, done: &mut Vec<Step>) -> Result<(), Error> {
        let mut attempts = Attempts::default();
        loop {
            let identity =
                self.progress.identity.get_or_insert_with(|| Identity::of(&self.container));
            identity.follow(&self.container, self.wanted);
            let mut steps = plan(self.wanted, &self.container)?.steps.into_iter();
            let Some(step) = steps.find(|step| !done.contains(step)) else { return Ok(()) };
            check_lock(&self.container)?;
            if let (Step::Start, Some(hook)) = (&step, &self.progress.before_start) {
                hook(self.container.clone()).await;
            }
            match self.attempt(&step).await {
                Ok(()) => {
                    done.push(step);
                    attempts = Attempts::default();
                }
                Err(error) => attempts.after(error).await?,
            }
            self.read().await?;
        }
    }

    async fn attempt(&mut self, step: &Step) -> Result<(), Error> {
        let (vms, bwlimit) = (self.containers.0, self.wanted.bwlimit);
        let Vm { path: place, pool, ha, .. } = &self.container;
        let (path, digest) = (ContainerPath(place), self.container.get("digest"));
        let call = match step {
            // The digest makes a write count once, and only for the container that was read.
            Step::Configure(keys) => path.configure(keys, digest),
            Step::Move { key, storage } => path.move_volume(key, storage, bwlimit, digest),
            Step::Grow { key, size } => path.resize(key, *size),
            Step::Migrate(node, storages) => path.migrate(node, storages, bwlimit),
            Step::Pool(wanted) => match (wanted, pool) {
                (Some(wanted), _) => place.join_pool(wanted),
                (None, Some(pool)) => place.leave_pool(pool),
                (None, None) => return Ok(()),
            },
            Step::Ha(wanted) => place.set_ha(Lxc, ha.as_ref(), wanted.as_ref()),
            Step::MakeTemplate => place.make_template(Lxc),
            Step::ShutDown => place.shut_down(Lxc),
            Step::Start => place.start(Lxc),
        };
        if let Some(upid) = vms.api.call::<Option<Upid>>(call).await? {
            let finished = vms.api.wait(&upid, vms.patience).await?;
            self.progress.notices.extend(finished.warnings.into_iter().map(vm::Notice::Task));
        }
        match step {
            Step::ShutDown | Step::Start => {
                vms.reach_power::<Identity>(&self.container, *step == Step::Start).await.map(drop)
            }
            Step::Migrate(node, _) => {
                self.until("reached its node", |it| it.path.node == *node).await
            }
            Step::MakeTemplate => self.until("become a template", |it| it.is_set("template")).await,
            _ => Ok(()),
        }
    }

    async fn until(
        &mut self,
        what: &'static str,
        is_so: impl Fn(&Vm) -> bool,
    ) -> Result<(), Error> {
        let (vms, late) = (self.containers.0, Obstacle::Late(self.container.path.vmid, what));
        vms.until(late.into(), async || {
            self.read().await?;
            Ok(is_so(&self.container).then_some(()))
        })
        .await
    }

    async fn read(&mut self) -> Result<(), Error> {
        let identity = self.progress.identity.get_or_insert_with(|| Identity::of(&self.container));
        self.container = self.containers.0.present(identity, self.wanted.ha.is_some()).await?;
        Ok(())
    }
}
