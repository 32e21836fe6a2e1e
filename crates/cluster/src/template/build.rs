//! Carrying out a plan: every copy is made, or none.

use std::pin::pin;

use futures_util::FutureExt;
use pvelink_api::{FilePath, Keys, RefusalCause};
use pvelink_model::GuestKind;
use pvelink_model::advice::Message;
use tokio::time::Instant;

use super::recipe::DISK;
use super::{MADE_FROM, PlannedCopy, RECIPE, Recipe, TemplateError, TemplatePlan, Templates};
use crate::files::ProgressSink;
use crate::guest::qemu::{DesiredValue, VmIdentity, VmOrigin};
use crate::guest::{GuestError, GuestIdentity, GuestNotice, GuestProgress, GuestState, Lookup};

/// What a run has to show.
#[derive(Debug, Default)]
pub struct CreatedTemplates {
    pub templates: Vec<GuestState>,
    /// Images that the login may not delete. A later run uses them again.
    pub left: Vec<FilePath>,
}

/// A run, and what it has to undo if it fails.
struct TemplateBuild<'a> {
    templates: &'a Templates,
    recipe: &'a Recipe,
    watcher: &'a dyn ProgressSink,
    staged: Vec<FilePath>,
    begun: Vec<VmIdentity>,
}

impl Templates {
    /// Once `stop` has ended, it gives up and removes the VMs that it has begun. A task that is
    /// copying a disk is waited for, since a killed one may leave a volume that nothing names.
    pub async fn create(
        &self,
        plan: TemplatePlan,
        stop: impl Future<Output = ()>,
        watcher: &dyn ProgressSink,
    ) -> Result<CreatedTemplates, TemplateError> {
        let TemplatePlan { recipe, source, fingerprint, leftovers, new, .. } = plan;
        let (staged, begun) = Default::default();
        let mut work = TemplateBuild { templates: self, recipe: &recipe, watcher, staged, begun };
        let mut stop = pin!(stop);
        let outcome = async {
            let stage = async {
                for vm in leftovers {
                    watcher.step(&format!("removing the unfinished VM {}", vm.path.vmid), None);
                    self.discard(&VmIdentity::of(&vm), watcher).await?;
                }
                let mut volumes = Vec::new();
                if !new.is_empty() {
                    let source = source.unpacked(watcher).await?;
                    for place in &new {
                        volumes.push(
                            self.stage(&recipe, &source, place, &mut work.staged, watcher).await?,
                        );
                    }
                }
                Ok(volumes)
            };
            let volumes = tokio::select! {
                biased;
                () = &mut stop => Err(TemplateError::Interrupted),
                volumes = Box::pin(stage) => volumes,
            }?;
            let mut go_on = || {
                stop.as_mut().now_or_never().map_or(Ok(()), |()| Err(TemplateError::Interrupted))
            };
            for (place, volume) in new.iter().zip(volumes) {
                Box::pin(work.build(place, &volume, &mut go_on)).await?;
            }
            go_on()?;
            work.finish(&fingerprint).await
        };
        let outcome = outcome.await;
        if outcome.is_err() {
            work.undo().await;
        }
        let left = work.unstage().await;
        outcome.map(|templates| CreatedTemplates { templates, left })
    }

    /// Removes a VM that is ours and unfinished, once no task holds it.
    async fn discard(
        &self,
        identity: &VmIdentity,
        watcher: &dyn ProgressSink,
    ) -> Result<(), TemplateError> {
        let started = Instant::now();
        if let Lookup::Found(vm) = self.vms.read(identity, false).await? {
            if vm.running {
                return Err(TemplateError::Started(vm.path.vmid));
            }
            self.check_unused(&vm).await?;
        }
        loop {
            match self.destroy(identity, watcher).await {
                Err(GuestError::Api(error))
                    if error.cause() == Some(RefusalCause::LockTimeout)
                        && started.elapsed() < self.patience => {}
                other => return Ok(other?),
            }
        }
    }
}

impl TemplateBuild<'_> {
    /// The VM comes first and its disk after: a VM that is being created shows no name, and a copy
    /// of a disk takes long enough to be killed in.
    async fn build(
        &mut self,
        place: &PlannedCopy,
        volume: &str,
        go_on: &mut impl FnMut() -> Result<(), TemplateError>,
    ) -> Result<(), TemplateError> {
        let (recipe, node) = (self.recipe, &place.node);
        go_on()?;
        self.watcher.step(&format!("{node} imports the disk"), None);
        let mut spec = recipe.settings.spec();
        spec.nodes = vec![node.clone()];
        spec.settings.insert("name".to_owned(), DesiredValue::Whole(recipe.name.unfinished(node)));
        // It would outlast a failure.
        spec.settings.remove("protection");
        let (origin, mut progress) =
            (VmOrigin { vmid: place.vmid, ..VmOrigin::default() }, GuestProgress::default());
        let made = self.templates.vms.create(&origin, &spec, &mut progress).await;
        self.begun.extend(progress.identity);
        let identity = VmIdentity::of(&made?);
        for notice in
            progress.notices.into_iter().filter(|it| matches!(it, GuestNotice::TaskWarning(_)))
        {
            self.watcher.warning(notice.into());
        }

        go_on()?;
        let vm = self.own(&identity).await?;
        self.run(vm.path.configure(
            GuestKind::Qemu,
            &drives(recipe, place, volume),
            vm.get("digest"),
        ))
        .await?;
        go_on()?;
        if let Some(wanted) = recipe.disk_size {
            let (vm, slot) = (self.own(&identity).await?, DISK.parse().expect("it is a slot"));
            match vm.drive(slot).and_then(|drive| drive.size()) {
                Some(has) if has > wanted => return Err(TemplateError::Shrink { has, wanted }),
                _ => self.run(vm.path.resize(GuestKind::Qemu, DISK, wanted)).await?,
            }
        }
        go_on()?;
        self.run(self.own(&identity).await?.path.make_template(GuestKind::Qemu)).await
    }

    /// Gives every copy its name, in one write with the description that replaces the mark.
    async fn finish(&self, fingerprint: &str) -> Result<Vec<GuestState>, TemplateError> {
        let Recipe { name, image, settings, .. } = self.recipe;
        let description = format!("{MADE_FROM}{image}\n\n{RECIPE}{fingerprint}");
        let mut keys = Keys::from([("name".to_owned(), name.to_string())]);
        keys.insert("description".to_owned(), description);
        let mut templates = Vec::new();
        for identity in &self.begun {
            let vm = self.own(identity).await?;
            self.run(vm.path.configure(GuestKind::Qemu, &keys, vm.get("digest"))).await?;
            templates.push(self.own(identity).await?);
        }
        if settings.spec().declares("protection") {
            for template in &templates {
                self.templates.update_settings(template, settings, Some(settings)).await?;
            }
        }
        Ok(templates)
    }

    /// Asked before each step, because a call names only a vmid, which may have changed hands.
    async fn own(&self, identity: &VmIdentity) -> Result<GuestState, TemplateError> {
        match self.templates.vms.read(identity, false).await? {
            Lookup::Found(vm) => Ok(*vm),
            _ => Err(GuestError::Gone(identity.label()).into()),
        }
    }

    async fn run(&self, call: pvelink_api::ApiCall) -> Result<(), TemplateError> {
        for warning in self.templates.api.run(call, self.templates.patience).await?.warnings {
            self.watcher.warning(GuestNotice::TaskWarning(warning).into());
        }
        Ok(())
    }

    async fn undo(&self) {
        for identity in &self.begun {
            let vmid = identity.path.vmid;
            self.watcher.step(&format!("removing the unfinished VM {vmid}"), None);
            if let Err(error) = self.templates.discard(identity, self.watcher).await {
                let text = format!("the unfinished VM {vmid} could not be removed\n{error}");
                self.watcher.warning(Message::new(text, "run this again, which removes it"));
            }
        }
    }

    /// Deletes the images, and gives those that have to stay.
    async fn unstage(self) -> Vec<FilePath> {
        let (files, mut left) = (&self.templates.files, Vec::new());
        for file in self.staged {
            let is_there = files.size(&file).await.is_ok_and(|size| size.is_some());
            if is_there && !files.delete(&file).await.unwrap_or(false) {
                left.push(file);
            }
        }
        left
    }
}

fn drives(recipe: &Recipe, place: &PlannedCopy, volume: &str) -> Keys {
    let (storage, format) = (&place.storage, if place.as_qcow2 { ",format=qcow2" } else { "" });
    let mut keys = Keys::from([
        (DISK.to_owned(), format!("{storage}:0,import-from={volume},discard=on{format}")),
        ("boot".to_owned(), format!("order={DISK}")),
    ]);
    keys.extend(recipe.cloud_init.map(|slot| (slot.to_string(), format!("{storage}:cloudinit"))));
    if recipe.uefi {
        keys.insert("bios".to_owned(), "ovmf".to_owned());
        // With Microsoft's keys enrolled, an image that is not signed would not boot.
        keys.insert(
            "efidisk0".to_owned(),
            format!("{storage}:1,efitype=4m,pre-enrolled-keys=0{format}"),
        );
    }
    keys
}
