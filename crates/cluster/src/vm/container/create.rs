//! Making a container, from the checks before to the description that ends it.

use pvelink_api::{Keys, ListedGuest};
use pvelink_model::GuestKind::Lxc;
use pvelink_model::NodeName;

use super::{Containers, Identity, Obstacle, Origin, Progress, Spec, Step, plan};
use crate::vm::clone::is_bound_to_node;
use crate::vm::lists::Age;
use crate::vm::preflight::blank;
use crate::vm::{self, Error, Found, GuestPath, Notice, Proof, Source, Subject, Vm};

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
            let create = |path: &GuestPath, options: &Keys| path.create(Lxc, options);
            self.0.make(origin.vmid, &node, options, create, progress).await?
        };
        self.converge(container, &wanted, progress).await
    }

    /// Goes on where a killed [`Self::create`] for the same `wanted` stopped. `None` if it left no
    /// container that fits `attempt`.
    pub async fn resume(
        self,
        attempt: &Identity,
        wanted: &Spec,
        progress: &mut Progress,
    ) -> Result<Option<Vm>, Error> {
        let (identity, vmid) = (attempt.clone(), attempt.path.vmid);
        // Its namesakes of this run must not take it for a stray.
        self.0.claims().used.insert(vmid);
        let Found::Vm(container) = self.0.settled(&identity, wanted.ha.is_some()).await? else {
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
        for ListedGuest { guest, .. } in self.0.api.guests_on(node, Lxc).await? {
            let vmid = guest.vmid;
            if guest.name.as_deref() != Some(hostname) || self.0.claims().used.contains(&vmid) {
                continue;
            }
            // It may have been destroyed a moment ago, to make way for this one.
            let path = GuestPath { node: guest.node, vmid };
            let Ok(config) = self.0.api.guest_config(Lxc, &path).await else { continue };
            if config.keys.get("description").is_some_and(|text| Proof::is_mark(text)) {
                return Err(Obstacle::Unfinished { node: path.node, vmid }.into());
            }
        }
        Ok(())
    }

    /// By vmid, or else by host name.
    async fn source(self, name: &str, node: &NodeName) -> Result<Vm, Error> {
        let mut all = self.0.api.guests().await?;
        all.retain(|listed| listed.guest.kind == Lxc);
        let source = name.parse().map_or_else(|_| Source::Name(name.to_owned()), Source::Vmid);
        let Some(path) = source.among(&all, node)? else {
            let message = format!(
                "the container {} does not exist, or is hidden from this login\n\
                 fix: name the source by its vmid or its host name",
                source.shown()
            );
            return Err(Error::Missing { subject: Subject::Source, message });
        };
        let mut config = self.0.api.guest_config(Lxc, &path).await?;
        config.keys.retain(|key, _| key != "template" && key != "protection");
        Ok(Vm::stopped(path, config))
    }

    /// Clones to the wanted node if Proxmox can, and else beside the source, to be migrated.
    async fn make_clone(
        self,
        origin: &Origin,
        source: &GuestPath,
        node: &NodeName,
        mut options: Keys,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        // Proxmox locks the source for each clone, even a template.
        let queue = self.0.queue(source.vmid.to_string(), 1);
        let _turn = queue.acquire().await;
        let clone = |path: &GuestPath, options: &Keys| source.clone_to(Lxc, path.vmid, options);
        if source.node != *node {
            let mut direct = options.clone();
            direct.insert("target".into(), node.to_string());
            match self.0.make(origin.vmid, node, direct, clone, progress).await {
                Err(Error::Api(error)) if is_bound_to_node(&error) => {}
                other => return other,
            }
            if options.insert("full".into(), "1".into()).is_some_and(|full| full == "0") {
                progress.notices.push(Notice::NotLinked(source.node.clone()));
            }
        }
        self.0.make(origin.vmid, &source.node, options, clone, progress).await
    }
}
