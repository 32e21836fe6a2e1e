//! What a container needs of its node, and the request that creates or clones it.

use pvelink_model::GuestKind::Lxc;

use super::plan::plan;
use super::spec::{ContainerOrigin, ContainerSpec, MountBacking};
use crate::guest::create_request::{CloneQueue, CloneRequest, CreateRequest, initial_config};
use crate::guest::preflight::Preflight;
use crate::guest::{CloneSource, ErrorSubject, GuestError, GuestState};

pub(super) async fn prepare_create(
    preflight: Preflight<'_>,
    origin: &ContainerOrigin,
    spec: &ContainerSpec,
) -> Result<CreateRequest, GuestError> {
    let mut empty = GuestState::empty(Lxc, preflight.node);
    check_needs(preflight, spec, &empty).await?;
    let name = spec.value("hostname").filter(|name| !name.is_empty()).map(str::to_owned);
    let mut options = origin.options.clone();
    options.extend(spec.pool.iter().flatten().map(|pool| ("pool".into(), pool.to_string())));
    options.extend(spec.bwlimit.map(|limit| ("bwlimit".into(), limit.to_string())));
    let (clone, notices) = if let Some(source) = &origin.source {
        let source = find_source(preflight, source).await?;
        // Planning against the source refuses an impossible change before the clone exists.
        let notices = plan(spec, &source)?.notices;
        options.extend(name.clone().map(|name| ("hostname".into(), name)));
        // Proxmox locks the source for each clone, even a template.
        let queue =
            CloneQueue { name: source.path.vmid.to_string(), limit: 1, includes_linked: true };
        let full_options = [("full".into(), "1".into())].into();
        (Some(CloneRequest { source: source.path, full_options, queue }), notices)
    } else {
        if let Some(flag) = spec.value("unprivileged") {
            options.insert("unprivileged".into(), flag.into());
            empty.config.keys.insert("unprivileged".into(), flag.into());
        }
        let plan = plan(spec, &empty)?;
        options.extend(initial_config(plan.steps));
        (None, plan.notices)
    };
    Ok(CreateRequest { name, warns_of_same_name: false, options, clone, notices })
}

/// Checks that the node has the bridges that `spec` names, and the storages that `container` does
/// not use there yet.
pub(super) async fn check_needs(
    preflight: Preflight<'_>,
    spec: &ContainerSpec,
    container: &GuestState,
) -> Result<(), GuestError> {
    for (key, parts) in &spec.settings {
        if let Some(bridge) = parts.get("bridge").filter(|bridge| !bridge.is_empty()) {
            preflight.check_bridge(key, bridge).await?;
        }
    }
    for (key, mount) in &spec.mounts {
        let MountBacking::Storage(storage) = &mount.backing else { continue };
        let is_there = container.get(key).is_some_and(|it| it.starts_with(&format!("{storage}:")));
        if !is_there || *preflight.node != container.path.node {
            let subject = ErrorSubject::Key(key.clone(), "storage");
            preflight.check_storage(storage, "rootdir", subject).await?;
        }
    }
    Ok(())
}

/// The container with this vmid or host name, with the config that its clone will have.
async fn find_source(preflight: Preflight<'_>, name: &str) -> Result<GuestState, GuestError> {
    let Preflight { guests, node, freshness } = preflight;
    let source = name.parse().map_or_else(|_| CloneSource::Name(name.into()), CloneSource::Vmid);
    let Some(path) = source.find_in(&guests.cache.guests(Lxc, freshness).await?, node)? else {
        let text = format!(
            "the container {} does not exist, or is hidden from this login",
            source.label()
        );
        let hint = "name the source by its vmid or its host name";
        return Err(GuestError::missing(ErrorSubject::Source, text, hint));
    };
    let mut source = guests.read_clone_source(Lxc, path, freshness).await?;
    source.config.keys.retain(|key, _| key != "template" && key != "protection");
    Ok(source)
}
