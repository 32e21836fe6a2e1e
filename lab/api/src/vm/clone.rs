//! Clones a VM. The vmid is not reserved before the task, so several requests for the same vmid all
//! get a 200.

use std::time::Duration;

use serde_json::Value;

use super::drives::{self, DriveValue};
use super::volumes::{ParsedVolid, SimulatedDisk, VolumeLayout};
use super::{VmHandle, is_one_of, key_prefix, options, properties};
use crate::auth::uuid;
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult, die};
use crate::files::guest::{ConfigFile, ConfigValues};
use crate::params::{ParamFormat, boolean, count, standard, text};
use crate::tasks::WorkerTask;

/// How long a worker takes to start. During this time the clone does not exist.
const WORKER_START_DELAY: Duration = Duration::from_millis(20);
const LOCK_WAIT: Duration = Duration::from_secs(1);

pub fn endpoints() -> Vec<ApiEndpoint> {
    let endpoint = ApiEndpoint::new("POST /nodes/{node}/qemu/{vmid}/clone", clone).params([
        count("newid").format(ParamFormat::Vmid).required(),
        boolean("full"),
        count("bwlimit"),
        standard("storage"),
        text("format").one_of(&["raw", "qcow2", "vmdk"]),
        text("pool").format(ParamFormat::Pool),
        text("target").format(ParamFormat::Node),
    ]);
    let verify = |declared: &_, given: &ConfigValues, release| {
        let is_rejected =
            |key: &&String| options::exists(key) && !is_one_of(key, "description name");
        match given.keys().find(is_rejected) {
            Some(key) => Err(PveError::parameter(key, crate::params::UNKNOWN)),
            None => options::verify(declared, given, release),
        }
    };
    vec![ApiEndpoint { verify, ..endpoint.rule(AccessRule::Custom(require_clone_access)) }]
}

pub(super) fn require_clone_access(call: &HandlerCall) -> PveResult<()> {
    call.require(&format!("/vms/{}", call.text("vmid")), &["VM.Clone"])?;
    let pool = call.get("pool").map(|pool| format!("/pool/{pool}"));
    let mut paths = pool.into_iter().chain([format!("/vms/{}", call.text("newid"))]);
    if paths.any(|path| call.has_any_privilege(&path, &["VM.Allocate"])) {
        Ok(())
    } else {
        Err(PveError::denied_without_detail())
    }
}

fn new_guest(call: &HandlerCall) -> VmHandle<'_> {
    VmHandle { vmid: call.number("newid").unwrap_or_default(), ..call.vm() }
}

fn target(call: &HandlerCall) -> Option<&str> {
    call.get("target").filter(|it| *it != call.node && *it != "localhost")
}

fn is_full(call: &HandlerCall, source: &ConfigFile) -> bool {
    call.flag("full").unwrap_or(!source.is_template())
}

fn clone(call: &HandlerCall) -> PveResult<Value> {
    if !call.vm().file().exists() {
        die!("unable to find configuration file for VM {} on node '{}'", call.vm().vmid, call.node);
    }
    check(call)?;
    Ok(call.fork_worker("qmclone", |call, task| {
        std::thread::sleep(WORKER_START_DELAY);
        let (source, new) = (call.vm(), new_guest(call));
        let _source = if source.is_running() {
            vec![task.acquire(&source.lock_file(), LOCK_WAIT)?]
        } else {
            task.share(&source.lock_file(), LOCK_WAIT)?.into()
        };
        let _new = task.acquire(&new.lock_file(), LOCK_WAIT)?;
        let config = check(call)?;
        task.log(format!("creating a clone of VM {} with ID {}", source.vmid, new.vmid));
        if new.reserve("clone")?.is_some() {
            let file = format!("/etc/pve/nodes/{}/qemu-server/{}.conf", new.node, new.vmid);
            die!("close (rename) atomic file '{file}' failed: File exists");
        }
        let mut allocated = Vec::new();
        let built = build(call, task, &config, &mut allocated);
        if built.is_err() {
            allocated.iter().try_for_each(|volid| new.free(volid).map(drop))?;
            new.remove()?;
        }
        built.map_err(|failure| failure.prefixed("clone failed"))
    }))
}

/// Checks a clone request. This runs before the task, and again under the locks.
fn check(call: &HandlerCall) -> PveResult<ConfigFile> {
    let (vm, cluster, target) = (call.vm(), &call.cluster, target(call));
    call.check_pool()?;
    target.into_iter().try_for_each(|node| call.check_node(node))?;
    if let Some(id) = call.get("storage") {
        cluster.enabled_storage(id, vm.node)?.check_images()?;
        if let Some(node) = target
            && !cluster.enabled_storage(id, node)?.is_shared()
        {
            die!("can't clone to non-shared storage '{id}'");
        }
    }
    let config = vm.load()?;
    call.check_lock(&config)?;
    let is_full = is_full(call, &config);
    if let Some(name) = ["storage", "format"].iter().find(|it| !is_full && call.get(it).is_some()) {
        die!("parameter '{name}' not allowed for linked clones");
    }
    let (drives, mut is_shared) = (drives::all(&config.values), true);
    for (_, drive) in drives.iter().filter(|(_, it)| it.file != "none") {
        if drive.file == "cdrom" {
            call.require("/", &["Sys.Console"])?;
            continue;
        }
        is_shared &= ParsedVolid::parse(cluster, &drive.file)?.storage.is_shared();
        if !drive.is_cdrom() && !drive.is_cloudinit() {
            call.require_space(call.get("storage").unwrap_or(drive.storage()))?;
        }
    }
    config.values.iter().try_for_each(|(key, value)| call.require_mapping(key, value))?;
    call.require_bridges(&config.values)?;
    if let Some(node) = target.filter(|_| !is_shared) {
        die!("can't clone VM to node '{node}' (VM uses local storage)");
    }
    if new_guest(call).file().exists() {
        die!("unable to create VM {}: config file already exists", new_guest(call).vmid);
    }
    for (key, drive) in drives.iter().filter(|(key, it)| !is_full && can_be_linked(key, it)) {
        let name = ParsedVolid::parse(cluster, &drive.file)?;
        if !name.is_base() || name.storage.kind == "lvm" {
            die!("Linked clone feature is not supported for '{}' ({key})", drive.file);
        }
    }
    Ok(config)
}

fn can_be_linked(key: &str, drive: &DriveValue) -> bool {
    drive.is_stored() && !drive.is_cloudinit() && key != "tpmstate0"
}

/// The settings of the clone, without its disks.
fn settings(call: &HandlerCall, source: &ConfigFile) -> ConfigValues {
    let mut values = source.values.clone();
    values.retain(|key, value| {
        let is_disk = drives::is_drive(key) && DriveValue::parse(value).is_stored();
        !is_disk && !is_one_of(key_prefix(key), "parent snaptime template unused")
    });
    for (key, value) in &mut values {
        if key_prefix(key) == "net" {
            let mut nic = properties::parse_nic(value);
            nic.remove("macaddr");
            *value = properties::print_nic(nic);
        } else if key == "vmgenid" {
            *value = uuid();
        }
    }
    let mut smbios = properties::parse(source.get("smbios1").unwrap_or_default(), "");
    smbios.insert("uuid".into(), uuid());
    let old_name = source.get("name").unwrap_or(call.text("vmid"));
    let name = call.get("name").map_or(format!("Copy-of-VM-{old_name}"), String::from);
    values.insert("smbios1".into(), properties::print("", &smbios, "base64")[1..].into());
    values.extend([("name".into(), name), ("lock".into(), "clone".into())]);
    let description = call.get("description").filter(|it| !it.is_empty());
    values.extend(description.map(|it| ("description".into(), it.into())));
    values
}

fn build(
    call: &HandlerCall,
    task: &WorkerTask,
    source: &ConfigFile,
    allocated: &mut Vec<String>,
) -> PveResult<()> {
    let (new, mut config) = (new_guest(call), ConfigFile::from(settings(call, source)));
    let mut disks = drives::all(&source.values);
    disks.retain(|(_, drive)| drive.is_stored());
    if disks.is_empty() {
        task.apply_fault()?;
    }
    for (index, (key, mut drive)) in disks.iter().cloned().enumerate() {
        let is_linked = !is_full(call, source) && can_be_linked(&key, &drive);
        let kind = if is_linked { "linked" } else { "full" };
        task.log(format!("create {kind} clone of drive {key} ({})", drive.file));
        task.lock_storage(new, call.get("storage").unwrap_or(drive.storage()))?;
        // Faults are injected at the last disk, to imitate a large copy that is slow or fails.
        if index + 1 == disks.len() {
            task.apply_fault()?;
        }
        let origin = call.vm().volume(&drive.file)?;
        let disk = SimulatedDisk { data: new.new_content_id(Some(&origin)), ..origin };
        if is_linked {
            let in_files = new.cluster.storage(drive.storage())?.holds_files();
            let (format, base) =
                (if in_files { "qcow2" } else { "raw" }, drive.file.split_once(':'));
            let layout =
                VolumeLayout { format, is_cloudinit: false, base: base.map(|(_, name)| name) };
            drive.file = new.allocate(drive.storage(), layout, disk)?;
        } else {
            drive = new.copy(drive, call.get("storage"), call.get("format"), disk)?;
        }
        allocated.push(drive.file.clone());
        config.values.insert(key, drive.to_string());
        new.save(&mut config)?;
    }
    config.values.remove("lock");
    new.save(&mut config)?;
    if let Some(node) = target(call) {
        std::fs::rename(new.file(), VmHandle { node, ..new }.file())?;
        new.cluster.backend.update_vmlist()?;
    }
    call.join_pool(new.vmid)
}
