//! What a VM needs of its node, and the request that creates or clones it.

use std::collections::BTreeSet;

use pvelink_api::Keys;
use pvelink_model::GuestKind::Qemu;

use super::drive::{DesiredDisk, DesiredDrive, DriveMedium};
use super::plan::plan;
use super::setting;
use super::spec::{VmOrigin, VmSpec};
use crate::guest::create_request::{CloneQueue, CloneRequest, CreateRequest, initial_config};
use crate::guest::preflight::{Preflight, ViewPermission};
use crate::guest::{CloneSource, ErrorSubject, GuestError, GuestState, key_family};

/// More concurrent copies onto one storage are no faster, and time out on the storage's lock.
const COPIES_PER_STORAGE: usize = 4;

pub(super) async fn prepare_create(
    preflight: Preflight<'_>,
    origin: &VmOrigin,
    spec: &VmSpec,
) -> Result<CreateRequest, GuestError> {
    let source = async {
        let Some(source) = &origin.source else { return Ok(None) };
        find_source(preflight, source).await.map(Some)
    };
    let nothing = VmSpec::default();
    let (source, ()) = tokio::try_join!(source, check_needs(preflight, spec, &nothing))?;
    let mut name = spec.value("name").map(str::to_owned);
    let mut options = Keys::new();
    options.extend(name.clone().map(|name| ("name".to_owned(), name)));
    options.extend(spec.pool.as_ref().map(|pool| ("pool".to_owned(), pool.to_string())));
    let (clone, notices) = if let Some(source) = source {
        check_inherited_bridges(preflight, spec, &source).await?;
        let notices = plan(spec, None, &source)?.notices;
        let clone = clone_request(preflight, spec, &source).await?;
        if origin.linked {
            options.insert("full".to_owned(), "0".to_owned());
        } else {
            options.extend(clone.full_options.clone());
        }
        let vmid = source.path.vmid.to_string();
        name.get_or_insert_with(|| format!("Copy-of-VM-{}", source.name().unwrap_or(&vmid)));
        (Some(clone), notices)
    } else {
        let plan = plan(spec, None, &GuestState::empty(Qemu, preflight.node))?;
        // Proxmox derives the boot order only from the devices that come with the create call.
        options.extend(initial_config(plan.steps));
        // Proxmox generates a UUID only for a VM that has no SMBIOS settings at all.
        if let Some(smbios) = options.get_mut("smbios1")
            && setting::smbios_uuid(smbios).is_none()
        {
            *smbios = format!("{smbios},uuid={}", random_uuid());
        }
        (None, plan.notices)
    };
    Ok(CreateRequest {
        name,
        warns_of_same_name: !origin.expects_same_name,
        options,
        clone,
        notices,
    })
}

/// Checks that the node has the bridges, storages and files that `spec` names and `present` does not.
pub(super) async fn check_needs(
    preflight: Preflight<'_>,
    spec: &VmSpec,
    present: &VmSpec,
) -> Result<(), GuestError> {
    for key in spec.settings.keys().filter(|key| key_family(key) == "net") {
        let bridge = spec.part(key, "bridge");
        if let Some(bridge) = bridge.filter(|_| bridge != present.part(key, "bridge")) {
            preflight.check_bridge(key, bridge).await?;
        }
    }
    if let Some(storage) = spec.storage.as_ref().filter(|_| spec.storage != present.storage) {
        preflight.check_storage(storage, "images", ErrorSubject::Storage).await?;
    }
    if let Some(storage) =
        spec.cloud_init.as_ref().filter(|_| spec.cloud_init != present.cloud_init)
    {
        let subject = ErrorSubject::Key("cloudinit".to_owned(), "storage");
        preflight.check_storage(storage, "images", subject).await?;
    }
    for (slot, drive) in &spec.drives {
        let subject = |part| ErrorSubject::Key(slot.to_string(), part);
        if present.drives.get(slot) == Some(drive) {
            continue;
        }
        if let Some(storage) = drive.storage() {
            preflight.check_storage(storage, "images", subject("storage")).await?;
        }
        if let DesiredDrive::Disk(DesiredDisk { storage, format: Some(format), .. }) = drive {
            preflight.check_format(storage, format, subject("format")).await?;
        }
        if let DesiredDrive::Cdrom(file) = drive
            && let Ok(volume) = file.parse()
        {
            preflight.check_file(&volume, "iso", subject("file")).await?;
        }
    }
    if spec.value("cicustom") != present.value("cicustom") {
        for volume in spec.snippets() {
            let subject = ErrorSubject::Key("cicustom".to_owned(), "");
            preflight.check_file(&volume, "snippets", subject).await?;
        }
    }
    Ok(())
}

/// A clone that declares no NIC keeps those of its source.
async fn check_inherited_bridges(
    preflight: Preflight<'_>,
    spec: &VmSpec,
    source: &GuestState,
) -> Result<(), GuestError> {
    let inherits = !spec.settings.keys().any(|key| key_family(key) == "net");
    for (key, value) in source.nics().filter(|_| inherits) {
        if let Some(bridge) = setting::parts(key, value).get("bridge") {
            preflight.check_bridge(key, bridge).await?;
        }
    }
    Ok(())
}

async fn find_source(
    preflight: Preflight<'_>,
    source: &CloneSource,
) -> Result<GuestState, GuestError> {
    let Preflight { guests, node, freshness } = preflight;
    let all = guests.cache.guests(Qemu, freshness).await?;
    if let Some(path) = source.find_in(&all, node)? {
        return guests.read_clone_source(Qemu, path, freshness).await;
    }
    let templates = all.iter().filter(|vm| vm.guest.template);
    let names = templates.filter_map(|vm| vm.guest.name.as_ref());
    let what = format!("the template {}", source.label());
    let permission =
        ViewPermission { privilege: "VM.Audit", path: "/vms".into(), role: "PVETemplateUser" };
    Err(preflight.missing_or_hidden(ErrorSubject::Source, &what, permission, names).await)
}

async fn clone_request(
    Preflight { guests, freshness, .. }: Preflight<'_>,
    spec: &VmSpec,
    source: &GuestState,
) -> Result<CloneRequest, GuestError> {
    let source_node = &source.path.node;
    let mut full_options = Keys::from([("full".to_owned(), "1".to_owned())]);
    if let (Some(storage), format) = common_destination(spec, source)
        && guests.cache.storages(source_node, freshness).await?.iter().any(|it| it.id == storage)
    {
        full_options.insert("storage".to_owned(), storage);
        full_options.extend(format.map(|format| ("format".to_owned(), format)));
    }
    let (name, limit) = if source.is_set("template") {
        (format!("{source_node}/{:?}", full_options.get("storage")), COPIES_PER_STORAGE)
    } else {
        // A source that is no template may be running, and Proxmox then locks it for each copy.
        (source.path.vmid.to_string(), 1)
    };
    let queue = CloneQueue { name, limit, includes_linked: false };
    Ok(CloneRequest { source: source.path.clone(), full_options, queue })
}

/// The storage and the format that all of the source's disks are to have. Cloning straight to
/// them saves a second copy of each disk.
fn common_destination(spec: &VmSpec, source: &GuestState) -> (Option<String>, Option<String>) {
    let disks = source.drives().filter(|(s, d)| d.medium == DriveMedium::Disk && !s.is_firmware());
    let destinations = disks.map(|(slot, _)| match spec.drives.get(&slot) {
        Some(DesiredDrive::Disk(disk)) => (Some(&disk.storage), disk.format.as_ref()),
        _ => (spec.storage.as_ref(), None),
    });
    let (storages, formats): (BTreeSet<_>, BTreeSet<_>) = destinations.unzip();
    let storage = sole_value(&storages).or(spec.storage.as_ref());
    (storage.map(ToString::to_string), sole_value(&formats).cloned())
}

fn sole_value<T: Copy + Ord>(values: &BTreeSet<Option<T>>) -> Option<T> {
    values.first().copied().flatten().filter(|_| values.len() == 1)
}

/// A version 4 UUID.
fn random_uuid() -> String {
    let bits = fastrand::u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62;
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
