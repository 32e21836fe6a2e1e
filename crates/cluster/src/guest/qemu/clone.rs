//! Finding the source of a new VM, and the storage to clone it to.

use itertools::Itertools;
use pvelink_api::Keys;
use pvelink_model::GuestKind::Qemu;

use super::{DesiredDrive, DriveMedium, VmSpec, setting};
use crate::guest::{
    CloneRequest, CloneSource, ErrorSubject, GuestState, Preflight, Result, ViewPermission,
    key_family,
};

/// More concurrent copies onto one storage are no faster, and time out on the storage's lock.
const COPIES_PER_STORAGE: usize = 4;

/// A clone that declares no NIC keeps those of its source.
pub(super) async fn check_inherited_bridges(
    preflight: Preflight<'_>,
    spec: &VmSpec,
    source: &GuestState,
) -> Result<()> {
    let inherits = !spec.settings.keys().any(|key| key_family(key) == "net");
    for (key, value) in source.nics().filter(|_| inherits) {
        if let Some(bridge) = setting::parts(key, value).get("bridge") {
            preflight.check_bridge(key, bridge).await?;
        }
    }
    Ok(())
}

pub(super) async fn find_source(
    preflight: Preflight<'_>,
    source: &CloneSource,
) -> Result<GuestState> {
    let all = preflight.guests.cache.guests(Qemu, preflight.freshness).await?;
    if let Some(found) = source.find_in(&all, preflight).await? {
        return Ok(found);
    }
    let templates = all.iter().filter(|vm| vm.guest.template);
    let names = templates.filter_map(|vm| vm.guest.name.as_ref());
    let what = format!("the template {}", source.label());
    let permission =
        ViewPermission { privilege: "VM.Audit", path: "/vms".into(), role: "PVETemplateUser" };
    Err(preflight.missing_or_hidden(ErrorSubject::Source, &what, permission, names).await)
}

pub(super) async fn clone_request(
    Preflight { guests, freshness, .. }: Preflight<'_>,
    spec: &VmSpec,
    source: &GuestState,
) -> Result<CloneRequest> {
    let source_node = &source.path.node;
    let mut full_options = Keys::from([("full".to_owned(), "1".to_owned())]);
    if let (Some(storage), format) = common_destination(spec, source)
        && guests.cache.storages(source_node, freshness).await?.iter().any(|it| it.id == storage)
    {
        full_options.insert("storage".to_owned(), storage);
        full_options.extend(format.map(|format| ("format".to_owned(), format)));
    }
    let (queue, queue_limit) = if source.is_set("template") {
        (format!("{source_node}/{:?}", full_options.get("storage")), COPIES_PER_STORAGE)
    } else {
        // A source that is no template may be running, and Proxmox then locks it for each copy.
        (source.path.vmid.to_string(), 1)
    };
    Ok(CloneRequest { source: source.path.clone(), full_options, queue, queue_limit })
}

/// The storage and the format that all of the source's disks are to have. Cloning straight to
/// them saves a second copy of each disk.
fn common_destination(spec: &VmSpec, source: &GuestState) -> (Option<String>, Option<String>) {
    let disks = source.drives().filter(|(s, d)| d.medium == DriveMedium::Disk && !s.is_firmware());
    let destinations = disks.map(|(slot, _)| match spec.drives.get(&slot) {
        Some(DesiredDrive::Disk(disk)) => (Some(&disk.storage), disk.format.as_ref()),
        _ => (spec.storage.as_ref(), None),
    });
    let (storages, formats): (Vec<_>, Vec<_>) = destinations.unzip();
    let storage = storages.into_iter().all_equal_value().ok().flatten().or(spec.storage.as_ref());
    let format = formats.into_iter().all_equal_value().ok().flatten();
    (storage.map(ToString::to_string), format.cloned())
}
