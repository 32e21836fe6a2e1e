//! What can be known to fail before anything is changed.

use std::cmp::Reverse;

use pvelink_api::{ConfigWithPending, GuestPath, LoginId};
use pvelink_model::text::{excerpt, listed};
use pvelink_model::{NodeName, StorageId, VolumeId};

use super::lists::Age;
use super::setting::{self, family};
use super::{
    Disk, Drive, Error, Found, Identity, Notice, Origin, Source, Spec, Subject, Vm, Vms, plan,
};
use crate::content::ContentAddition;

/// What a new VM is cloned from, and what will be said about it.
pub(super) struct Prepared {
    pub source: Option<Vm>,
    pub notices: Vec<Notice>,
}

impl Vms {
    /// What creating this VM would come to. Nothing is changed, and the vmid is not checked: it may
    /// belong to the VM that this one replaces.
    pub async fn preview_create(&self, origin: &Origin, spec: &Spec) -> Result<Vec<Notice>, Error> {
        self.claims().reserved.extend(origin.vmid);
        Ok(self.prepare(origin, spec).await?.notices)
    }

    /// What this change would come to. Nothing is changed.
    pub async fn preview_update(
        &self,
        identity: &Identity,
        wanted: &Spec,
        before: &Spec,
    ) -> Result<Vec<Notice>, Error> {
        let Found::Vm(vm) = self.glance(identity, false).await? else { return Ok(Vec::new()) };
        Ok(plan(wanted, Some(before), &vm)?.notices)
    }

    pub(super) async fn prepare(&self, origin: &Origin, spec: &Spec) -> Result<Prepared, Error> {
        match self.prepare_from(origin, spec, Age::Recent).await {
            Err(Error::Missing { .. } | Error::Ambiguous { .. }) => {
                self.prepare_from(origin, spec, Age::Fresh).await
            }
            other => other,
        }
    }

    async fn prepare_from(
        &self,
        origin: &Origin,
        spec: &Spec,
        age: Age,
    ) -> Result<Prepared, Error> {
        let node = self.choose_node(spec, age).await?;
        let source = async {
            let Some(source) = &origin.source else { return Ok(None) };
            self.source(source, &node, age).await.map(Some)
        };
        let nothing = Spec::default();
        let (source, ()) = tokio::try_join!(source, self.check_needs(&node, spec, &nothing, age))?;
        let notices = match &source {
            Some(source) => {
                self.check_inherited(&node, spec, source, age).await?;
                plan(spec, None, &Vm::stopped(source.path.clone(), source.config.clone()))?.notices
            }
            None => plan(spec, None, &blank(&node))?.notices,
        };
        Ok(Prepared { source, notices })
    }

    /// Of the wanted nodes that are up, the one with most free memory. Without Sys.Audit that is
    /// hidden, and the one with fewest guests wins.
    pub(super) async fn choose_node(&self, spec: &Spec, age: Age) -> Result<NodeName, Error> {
        let (nodes, guests) = tokio::try_join!(self.nodes(age), self.resources(age))?;
        let crowd = |node: &NodeName| guests.iter().filter(|it| it.guest.node == *node).count();
        let promised = self.claims().memory.clone();
        let spare = |node: &NodeName, free: u64| {
            i128::from(free) - i128::from(promised.get(node).copied().unwrap_or(0))
        };
        let wanted = nodes.iter().filter(|(n, _)| spec.nodes.is_empty() || spec.nodes.contains(n));
        let best =
            wanted.rev().max_by_key(|(node, free)| (spare(node, **free), Reverse(crowd(node))));
        best.map(|(node, _)| node.clone()).ok_or_else(|| Error::Missing {
            subject: Subject::Node,
            message: format!(
                "the node {} does not exist, or is offline\nfix: name one of: {}",
                listed(&spec.nodes),
                listed(nodes.keys())
            ),
        })
    }

    async fn source(&self, source: &Source, node: &NodeName, age: Age) -> Result<Vm, Error> {
        let all = self.all(age).await?;
        let Some(path) = source.among(&all, node)? else {
            let templates = all.iter().filter(|vm| vm.guest.template);
            let seen = choice(templates.filter_map(|vm| vm.guest.name.as_ref()));
            let what = format!("the template {}", source.shown());
            let right =
                Right { privilege: "VM.Audit", path: "/vms".into(), role: "PVETemplateUser" };
            return Err(self.missing(Subject::Source, &what, &right, &seen).await);
        };
        let mut config = ConfigWithPending::clone(&*self.config(&path, age).await?);
        // A clone gets nothing that is pending.
        for (key, value) in std::mem::take(&mut config.pending) {
            config.keys.remove(&key);
            config.keys.extend(value.map(|value| (key, value)));
        }
        Ok(Vm::stopped(path, config))
    }

    /// Checks that `node` has the bridges, storages and files that `spec` names and `before` did not.
    pub(super) async fn check_needs(
        &self,
        node: &NodeName,
        spec: &Spec,
        before: &Spec,
        age: Age,
    ) -> Result<(), Error> {
        for key in spec.settings.keys().filter(|key| family(key) == "net") {
            let bridge = spec.part(key, "bridge");
            if let Some(bridge) = bridge.filter(|_| bridge != before.part(key, "bridge")) {
                self.check_bridge(node, key, bridge, age).await?;
            }
        }
        if let Some(storage) = spec.storage.as_ref().filter(|_| spec.storage != before.storage) {
            self.check_storage(node, storage, "images", Subject::Storage, age).await?;
        }
        if let Some(storage) =
            spec.cloud_init.as_ref().filter(|_| spec.cloud_init != before.cloud_init)
        {
            let subject = Subject::Key("cloudinit".to_owned(), "storage");
            self.check_storage(node, storage, "images", subject, age).await?;
        }
        for (slot, drive) in &spec.drives {
            let subject = |part| Subject::Key(slot.to_string(), part);
            if before.drives.get(slot) == Some(drive) {
                continue;
            }
            if let Some(storage) = drive.storage() {
                self.check_storage(node, storage, "images", subject("storage"), age).await?;
            }
            if let Drive::Disk(Disk { storage, format: Some(format), .. }) = drive {
                self.check_format(node, storage, format, subject("format"), age).await?;
            }
            if let Drive::Cdrom(file) = drive
                && let Ok(volume) = file.parse()
            {
                self.check_file(node, &volume, "iso", subject("file"), age).await?;
            }
        }
        if spec.whole("cicustom") != before.whole("cicustom") {
            for volume in spec.snippets() {
                let subject = Subject::Key("cicustom".to_owned(), "");
                self.check_file(node, &volume, "snippets", subject, age).await?;
            }
        }
        Ok(())
    }

    /// Checks the bridges of the NICs that a clone takes over from its source.
    async fn check_inherited(
        &self,
        node: &NodeName,
        spec: &Spec,
        source: &Vm,
        age: Age,
    ) -> Result<(), Error> {
        let is_nic = |key: &String| family(key) == "net";
        let inherits = !spec.settings.keys().any(is_nic);
        for (key, value) in source.config.keys.iter().filter(|(key, _)| inherits && is_nic(key)) {
            if let Some(bridge) = setting::parts(key, value).get("bridge") {
                self.check_bridge(node, key, bridge, age).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn check_bridge(
        &self,
        node: &NodeName,
        key: &str,
        bridge: &str,
        age: Age,
    ) -> Result<(), Error> {
        let bridges = self.bridges(node, age).await?;
        if bridges.contains(bridge) {
            return Ok(());
        }
        let (subject, bridge) = (Subject::Key(key.to_owned(), "bridge"), excerpt(bridge));
        let right = Right { privilege: "SDN.Use", path: "/sdn/zones".into(), role: "PVESDNUser" };
        let what = format!("the bridge {bridge} on {node}");
        Err(self.missing(subject, &what, &right, &choice(bridges.iter())).await)
    }

    pub(super) async fn check_storage(
        &self,
        node: &NodeName,
        storage: &StorageId,
        content: &'static str,
        subject: Subject,
        age: Age,
    ) -> Result<(), Error> {
        let storages = self.storages(node, age).await?;
        match storages.iter().find(|found| found.id == storage.as_str()) {
            Some(found) if found.content.contains(content) => Ok(()),
            Some(found) => {
                let addition = ContentAddition { storage: found.clone(), missing: vec![content] };
                let message = format!(
                    "the storage {storage} does not hold {content}\nfix: choose another, or run: {addition}"
                );
                Err(Error::Missing { subject, message })
            }
            // A snippet is read as root, so its storage need not be visible.
            None if content == "snippets" && !self.sees_snippets(storage).await? => Ok(()),
            None => {
                let fit = storages.iter().filter(|found| found.content.contains(content));
                let (privilege, path) = ("Datastore.AllocateSpace", format!("/storage/{storage}"));
                let right = Right { privilege, path, role: "PVEDatastoreUser" };
                let what = format!("the storage {storage} on {node}");
                Err(self.missing(subject, &what, &right, &choice(fit.map(|found| &found.id))).await)
            }
        }
    }

    /// Proxmox makes a copy raw where it must, so every apply would move the disk again.
    async fn check_format(
        &self,
        node: &NodeName,
        storage: &StorageId,
        format: &str,
        subject: Subject,
        age: Age,
    ) -> Result<(), Error> {
        let storages = self.storages(node, age).await?;
        if format == "raw"
            || !storages.iter().any(|it| it.id == storage.as_str() && it.is_raw_only())
        {
            return Ok(());
        }
        let message = format!(
            "the storage {storage} holds only raw disks, and no {format}\n\
             fix: leave the format out, or choose a storage of files"
        );
        Err(Error::Missing { subject, message })
    }

    async fn check_file(
        &self,
        node: &NodeName,
        volume: &VolumeId,
        content: &'static str,
        subject: Subject,
        age: Age,
    ) -> Result<(), Error> {
        self.check_storage(node, &volume.storage, content, subject.clone(), age).await?;
        if content == "snippets" && !self.sees_snippets(&volume.storage).await? {
            return Ok(());
        }
        let files = self.volumes(node, &volume.storage, content, age).await?;
        if files.contains(&volume.to_string()) {
            return Ok(());
        }
        let (volume, seen) = (excerpt(&volume.to_string()), choice(files.iter()));
        let message = format!("{volume} does not exist on {node}\nfix: put it there{seen}");
        Err(Error::Missing { subject, message })
    }

    async fn sees_snippets(&self, storage: &StorageId) -> Result<bool, Error> {
        Ok(self.api.has_privilege("Datastore.Allocate", &format!("/storage/{storage}")).await?)
    }

    /// Proxmox hides what a login has no right to, so that cannot be told from its absence.
    async fn missing(&self, subject: Subject, what: &str, right: &Right, seen: &str) -> Error {
        let Right { privilege, path, role } = right;
        if self.api.has_privilege(privilege, path).await.unwrap_or(false) {
            let message = format!("{what} does not exist\nfix: make it{seen}");
            return Error::Missing { subject, message };
        }
        let login = self.api.credentials().login();
        let grantee = match &login {
            LoginId::Token(token) => format!("--tokens '{token}'"),
            LoginId::User(user) => format!("--users '{user}'"),
        };
        let message = format!(
            "{what} does not exist\nOr else {login} lacks {privilege} on {path}, which this would grant: \
             pveum acl modify {path} --roles {role} {grantee}\nfix: make it{seen}"
        );
        Error::Missing { subject, message }
    }
}

/// What it takes to see something, and a role of Proxmox's own that has it.
struct Right {
    privilege: &'static str,
    path: String,
    role: &'static str,
}

/// The end of a `fix:` line that offers the first few of `names`.
fn choice<'a>(names: impl Iterator<Item = &'a String>) -> String {
    match listed(names.take(10).map(|name| excerpt(name))) {
        names if names.is_empty() => names,
        names => format!(", or use one of: {names}"),
    }
}

/// A VM with nothing in it, under a vmid that does not matter.
pub(super) fn blank(node: &NodeName) -> Vm {
    let vmid = 100.try_into().expect("the lowest vmid");
    Vm::stopped(GuestPath { node: node.clone(), vmid }, ConfigWithPending::default())
}
