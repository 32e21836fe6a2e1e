//! Cloning. Nothing is reserved before the task, so several requests for one id all get a 200.

use std::time::Duration;

use serde_json::Value;

use super::drives::{self, Drive};
use super::volumes::{Disk, Layout, Name};
use super::{Vm, family, is_among, options, properties};
use crate::auth::uuid;
use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Failure, Result, die};
use crate::files::guest::{Config, Values};
use crate::params::{Format, boolean, count, standard, text};
use crate::tasks::Task;

/// How long a worker takes to start, in which the clone does not exist.
const HEAD_START: Duration = Duration::from_millis(20);
const LOCK_WAIT: Duration = Duration::from_secs(1);

pub fn endpoints() -> Vec<Endpoint> {
    let endpoint = Endpoint::new("POST /nodes/{node}/qemu/{vmid}/clone", clone).params([
        count("newid").format(Format::Vmid).required(),
        boolean("full"),
        count("bwlimit"),
        standard("storage"),
        text("format").one_of(&["raw", "qcow2", "vmdk"]),
        text("pool").format(Format::Pool),
        text("target").format(Format::Node),
    ]);
    let verify = |declared: &_, given: &Values, release| {
        let is_foreign = |key: &&String| options::exists(key) && !is_among(key, "description name");
        match given.keys().find(is_foreign) {
            Some(key) => Err(Failure::parameter(key, crate::params::UNKNOWN)),
            None => options::verify(declared, given, release),
        }
    };
    vec![Endpoint { verify, ..endpoint.rule(Rule::Custom(may_clone)) }]
}

pub(super) fn may_clone(call: &Call) -> Result<()> {
    call.require(&format!("/vms/{}", call.text("vmid")), &["VM.Clone"])?;
    let pool = call.get("pool").map(|pool| format!("/pool/{pool}"));
    let mut paths = pool.into_iter().chain([format!("/vms/{}", call.text("newid"))]);
    if paths.any(|path| call.may(&path, &["VM.Allocate"])) {
        Ok(())
    } else {
        Err(Failure::denied_silently())
    }
}

fn copy_of(call: &Call) -> Vm<'_> {
    Vm { vmid: call.number("newid").unwrap_or_default(), ..call.vm() }
}

fn target(call: &Call) -> Option<&str> {
    call.get("target").filter(|it| *it != call.node && *it != "localhost")
}

fn is_full(call: &Call, source: &Config) -> bool {
    call.flag("full").unwrap_or(!source.is_template())
}

fn clone(call: &Call) -> Result<Value> {
    if !call.vm().file().exists() {
        die!("unable to find configuration file for VM {} on node '{}'", call.vm().vmid, call.node);
    }
    check(call)?;
    Ok(call.fork("qmclone", |call, task| {
        std::thread::sleep(HEAD_START);
        let (source, new) = (call.vm(), copy_of(call));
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
        let mut made = Vec::new();
        let built = build(call, task, &config, &mut made);
        if built.is_err() {
            made.iter().try_for_each(|volid| new.free(volid).map(drop))?;
            new.remove()?;
        }
        built.map_err(|failure| failure.during("clone failed"))
    }))
}

/// Runs before the task, and again under the locks.
fn check(call: &Call) -> Result<Config> {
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
        is_shared &= Name::parse(cluster, &drive.file)?.storage.is_shared();
        if !drive.is_cdrom() && !drive.is_cloudinit() {
            call.require_space(call.get("storage").unwrap_or(drive.storage()))?;
        }
    }
    config.values.iter().try_for_each(|(key, value)| call.require_mapping(key, value))?;
    call.require_bridges(&config.values)?;
    if let Some(node) = target.filter(|_| !is_shared) {
        die!("can't clone VM to node '{node}' (VM uses local storage)");
    }
    if copy_of(call).file().exists() {
        die!("unable to create VM {}: config file already exists", copy_of(call).vmid);
    }
    for (key, drive) in drives.iter().filter(|(key, it)| !is_full && can_be_linked(key, it)) {
        let name = Name::parse(cluster, &drive.file)?;
        if !name.is_base() || name.storage.kind == "lvm" {
            die!("Linked clone feature is not supported for '{}' ({key})", drive.file);
        }
    }
    Ok(config)
}

fn can_be_linked(key: &str, drive: &Drive) -> bool {
    drive.is_stored() && !drive.is_cloudinit() && key != "tpmstate0"
}

/// The settings of the clone, without its disks.
fn settings(call: &Call, source: &Config) -> Values {
    let mut values = source.values.clone();
    values.retain(|key, value| {
        let is_disk = drives::is_drive(key) && Drive::parse(value).is_stored();
        !is_disk && !is_among(family(key), "parent snaptime template unused")
    });
    for (key, value) in &mut values {
        if family(key) == "net" {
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

fn build(call: &Call, task: &Task, source: &Config, made: &mut Vec<String>) -> Result<()> {
    let (new, mut config) = (copy_of(call), Config::from(settings(call, source)));
    let mut disks = drives::all(&source.values);
    disks.retain(|(_, drive)| drive.is_stored());
    if disks.is_empty() {
        task.suffer()?;
    }
    for (index, (key, mut drive)) in disks.iter().cloned().enumerate() {
        let is_linked = !is_full(call, source) && can_be_linked(&key, &drive);
        let kind = if is_linked { "linked" } else { "full" };
        task.log(format!("create {kind} clone of drive {key} ({})", drive.file));
        task.lock_storage(new, call.get("storage").unwrap_or(drive.storage()))?;
        // The last disk stands for the big one, whose copy may be slow or fail.
        if index + 1 == disks.len() {
            task.suffer()?;
        }
        let origin = call.vm().volume(&drive.file)?;
        let disk = Disk { data: new.new_data(Some(&origin)), ..origin };
        if is_linked {
            let in_files = new.cluster.storage(drive.storage())?.holds_files();
            let (format, base) =
                (if in_files { "qcow2" } else { "raw" }, drive.file.split_once(':'));
            let layout = Layout { format, is_cloudinit: false, base: base.map(|(_, name)| name) };
            drive.file = new.allocate(drive.storage(), layout, disk)?;
        } else {
            drive = new.copy(drive, call.get("storage"), call.get("format"), disk)?;
        }
        made.push(drive.file.clone());
        config.values.insert(key, drive.to_string());
        new.save(&mut config)?;
    }
    config.values.remove("lock");
    new.save(&mut config)?;
    if let Some(node) = target(call) {
        std::fs::rename(new.file(), Vm { node, ..new }.file())?;
        new.cluster.host.update_vmlist()?;
    }
    call.join_pool(new.vmid)
}
