//! Bringing a container into being, exactly once. As for a VM, the request carries a mark as the
//! description.

use pvelink_api::{Call, Cause, ContainerPath, Keys, Listed};
use pvelink_model::text::excerpt;
use pvelink_model::{GuestKind, NodeName};

use super::{Containers, Identity, Notice, Obstacle, Origin, Progress, Spec, Step, plan};
use crate::vm::create::is_bound_to_node;
use crate::vm::lists::Age;
use crate::vm::preflight::blank;
use crate::vm::{self, Attempts, Error, Found, Proof, Subject, Vm, VmPath};

/// The keys that are written last: one holds the mark until then, and the other ends all changes.
const LAST: [&str; 2] = ["description", "lock"];

fn all_but_the_last(wanted: &Spec) -> Spec {
    let mut wanted = wanted.clone();
    wanted.settings.retain(|key, _| !LAST.contains(&key.as_str()));
    wanted
}

impl Containers<'_> {
    /// Keeps a vmid that was asked for by number from the guests that take the next free one.
    pub fn reserve(self, origin: &Origin) {
        self.0.claims().reserved.extend(origin.vmid);
    }

    /// Makes a container and brings it to `wanted`, but for what [`Self::finish`] does.
    pub async fn create(
        self,
        origin: &Origin,
        wanted: &Spec,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        self.reserve(origin);
        let nodes = Vec::from_iter(wanted.node.clone());
        let node =
            self.0.choose_node(&vm::Spec { nodes, ..vm::Spec::default() }, Age::Recent).await?;
        let wanted = Spec { node: Some(node.clone()), ..all_but_the_last(wanted) };
        let mut empty = blank(&node);
        self.check_needs(&node, &wanted, &empty).await?;
        self.check_unfinished(&node, &wanted).await?;

        let mut options = origin.options.clone();
        options.extend(wanted.pool.iter().flatten().map(|pool| ("pool".into(), pool.to_string())));
        options.extend(wanted.bwlimit.map(|limit| ("bwlimit".into(), limit.to_string())));
        let container = if let Some(source) = &origin.source {
            let source = self.source(source, &node).await?;
            // What cannot be done to the clone is refused before there is one.
            plan(&wanted, &source)?;
            let hostname = wanted.whole("hostname").filter(|name| !name.is_empty());
            options.extend(hostname.map(|name| ("hostname".into(), name.into())));
            self.make_clone(origin, &source.path, &node, options, progress).await?
        } else {
            if let Some(flag) = wanted.whole("unprivileged") {
                options.insert("unprivileged".into(), flag.into());
                empty.config.keys.insert("unprivileged".into(), flag.into());
            }
            for step in plan(&wanted, &empty)?.steps {
                if let Step::Configure(keys) = step {
                    options.extend(keys);
                }
            }
            // A pool's token may not set tags yet, and protection would outlast a failure.
            options.retain(|key, _| key != "tags" && key != "protection");
            let create = |path: &VmPath, options: &Keys| ContainerPath(path).create(options);
            self.make(origin, &node, options, create, progress).await?
        };
        self.converge(container, &wanted, progress).await
    }

    /// Goes on where a killed [`Self::create`] for the same `wanted` stopped. `None` if it left no
    /// container that still has its mark.
    pub async fn resume(
        self,
        attempt: &vm::Identity,
        wanted: &Spec,
        progress: &mut Progress,
    ) -> Result<Option<Vm>, Error> {
        let (Proof::Mark(mark), vmid) = (&attempt.proof, attempt.path.vmid) else {
            return Ok(None);
        };
        let identity = Identity { path: attempt.path.clone(), signs: [mark.clone()].into() };
        // Its namesakes of this run must not take it for a stray.
        self.0.claims().used.insert(vmid);
        let Found::Vm(container) = self.settled(&identity, wanted.ha.is_some()).await? else {
            return Ok(None);
        };
        progress.identity = Some(identity);
        progress.notices.push(Notice::Resumed(vmid));
        self.converge(*container, &all_but_the_last(wanted), progress).await.map(Some)
    }

    /// Replaces the mark by the description that is wanted, now that the container is on record.
    pub async fn finish(
        self,
        identity: &Identity,
        wanted: &Spec,
        is_done: bool,
    ) -> Result<(), Error> {
        let keys = LAST.into_iter().filter(|key| is_done || *key != "lock");
        let setting = |key: &str| {
            let text = wanted.whole(key).unwrap_or_default().to_owned();
            (key.to_owned(), [(String::new(), text)].into())
        };
        let last = Spec { settings: keys.map(setting).collect(), ..Spec::default() };
        self.update(identity, &last, &mut Progress::default()).await.map(drop)
    }

    async fn check_unfinished(self, node: &NodeName, wanted: &Spec) -> Result<(), Error> {
        let Some(hostname) = wanted.whole("hostname") else { return Ok(()) };
        for Listed { guest, .. } in self.0.api.guests_on(node, GuestKind::Lxc).await? {
            let vmid = guest.vmid;
            if guest.name.as_deref() != Some(hostname) || self.0.claims().used.contains(&vmid) {
                continue;
            }
            // It may have been destroyed a moment ago, to make way for this one.
            let path = VmPath { node: guest.node, vmid };
            let Ok(config) = self.0.api.container_config(&path).await else { continue };
            if config.keys.get("description").is_some_and(|text| Proof::is_mark(text)) {
                return Err(Obstacle::Unfinished { node: path.node, vmid }.into());
            }
        }
        Ok(())
    }

    /// By vmid, or else by host name: a template before a container, and then one on `node`.
    async fn source(self, name: &str, node: &NodeName) -> Result<Vm, Error> {
        let mut found = self.0.api.guests().await?;
        found.retain(|Listed { guest, .. }| {
            let is_named = match name.parse::<pvelink_model::Vmid>() {
                Ok(vmid) => guest.vmid == vmid,
                Err(_) => guest.name.as_deref() == Some(name),
            };
            guest.kind == GuestKind::Lxc && is_named
        });
        let rank = |listed: &Listed| (listed.guest.template, listed.guest.node == *node);
        let best = found.iter().map(rank).max();
        found.retain(|listed| Some(rank(listed)) == best);
        let (name, vmids) = (excerpt(name), found.iter().map(|it| it.guest.vmid).collect());
        let guest = match &found[..] {
            [only] => &only.guest,
            [] => {
                let message = format!(
                    "the container {name} does not exist, or is hidden from this login\n\
                     fix: name the source by its vmid or its host name"
                );
                return Err(Error::Missing { subject: Subject::Source, message });
            }
            _ => return Err(Error::Ambiguous { name, vmids }),
        };
        let path = VmPath { node: guest.node.clone(), vmid: guest.vmid };
        let mut config = self.0.api.container_config(&path).await?;
        config.keys.retain(|key, _| key != "template" && key != "protection");
        Ok(Vm::stopped(path, config))
    }

    /// Clones to the wanted node if Proxmox can, and else beside the source, to be migrated.
    async fn make_clone(
        self,
        origin: &Origin,
        source: &VmPath,
        node: &NodeName,
        mut options: Keys,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        // Proxmox locks the source for each clone, even a template.
        let queue = self.0.queue(source.vmid.to_string(), 1);
        let _turn = queue.acquire().await;
        let clone =
            |path: &VmPath, options: &Keys| ContainerPath(source).clone_to(path.vmid, options);
        if source.node != *node {
            let mut direct = options.clone();
            direct.insert("target".into(), node.to_string());
            match self.make(origin, node, direct, clone, progress).await {
                Err(Error::Api(error)) if is_bound_to_node(&error) => {}
                other => return other,
            }
            if options.insert("full".into(), "1".into()).is_some_and(|full| full == "0") {
                progress.notices.push(Notice::NotLinked(source.node.clone()));
            }
        }
        self.make(origin, &source.node, options, clone, progress).await
    }

    /// Sends `request` until a vmid holds a container with our mark. Proxmox takes the vmid before
    /// it answers, so asking again for the same one cannot make a second.
    async fn make(
        self,
        origin: &Origin,
        node: &NodeName,
        mut options: Keys,
        request: impl Fn(&VmPath, &Keys) -> Call,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        use pvelink_api::Error::{OutcomeUnknown, StillRunning, Task};
        let (vms, mark) = (self.0, Proof::new_mark());
        options.insert("description".into(), mark.clone());
        let claim = vm::Origin { vmid: origin.vmid, ..vm::Origin::default() };
        let mut vmid = vms.claim_vmid(&claim).await?;
        let mut attempts = Attempts::default();
        // Whether a request may still take effect that nobody saw end.
        let mut is_in_doubt = false;
        loop {
            let path = VmPath { node: node.clone(), vmid };
            if let Some(tell) = &progress.on_attempt {
                tell(&vm::Identity { path: path.clone(), proof: Proof::Mark(mark.clone()) });
            }
            let identity = Identity { path, signs: [mark.clone()].into() };
            progress.identity = Some(identity.clone());
            let error = match vms.api.run(request(&identity.path, &options), vms.patience).await {
                Ok(finished) => {
                    progress.notices.extend(finished.warnings.into_iter().map(Notice::Task));
                    return self.own(&identity, false).await;
                }
                Err(error @ StillRunning(_)) => return Err(error.into()),
                Err(error) => error,
            };
            is_in_doubt |= matches!(error, OutcomeUnknown { .. });
            let found = match error {
                // A task that dies, or cannot tidy up, leaves its container behind.
                Task(_) => match self.look(&identity, false).await? {
                    Found::Vm(_) | Found::Unfinished => return Err(error.into()),
                    other => other,
                },
                _ if is_in_doubt => self.settled(&identity, false).await?,
                _ if error.cause() == Some(Cause::Exists)
                    && !vms.api.is_vmid_free(vmid).await? =>
                {
                    Found::Stranger
                }
                _ => Found::Nothing,
            };
            is_in_doubt &= !matches!(found, Found::Stranger);
            progress.identity.take_if(|_| !is_in_doubt);
            match found {
                Found::Vm(container) => return Ok(*container),
                Found::Stranger if origin.vmid.is_some() => return Err(Error::Taken(vmid)),
                Found::Stranger => vmid = vms.claim_vmid(&claim).await?,
                _ => attempts.after(error.into()).await?,
            }
        }
    }
}
