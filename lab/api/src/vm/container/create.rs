//! Creates and clones containers. Unlike a VM's clone, both reserve the vmid before they reply.

use serde_json::Value;

use super::{ContainerHandle, options, print_mount, print_nic};
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::endpoints::power;
use crate::error::{PveError, PveResult, die};
use crate::files::guest::{ConfigFile, ConfigValues};
use crate::params::{ParamFormat, boolean, count, standard, text};
use crate::tasks::WorkerTask;
use crate::vm::volumes::{ParsedVolid, SimulatedDisk, VolumeLayout};
use crate::vm::{VmHandle, clone, drives, is_one_of, key_prefix, properties};

pub fn endpoints() -> Vec<ApiEndpoint> {
    let common = [text("pool").format(ParamFormat::Pool), standard("storage"), count("bwlimit")];
    let create = ApiEndpoint::new("POST /nodes/{node}/lxc", create)
        .rule(AccessRule::LoggedIn)
        .params(common.clone())
        .params(["force", "ignore-unpack-errors", "start"].map(boolean))
        .params([
            standard("vmid").required(),
            text("ostemplate").length(0, 255).required(),
            text("password").length(5, usize::MAX),
            text("ssh-public-keys"),
        ]);
    let copy = ApiEndpoint::new("POST /nodes/{node}/lxc/{vmid}/clone", clone_container)
        .rule(AccessRule::Custom(clone::require_clone_access))
        .params(common)
        .params([
            count("newid").format(ParamFormat::Vmid).required(),
            boolean("full"),
            text("description"),
            text("hostname").pattern(crate::vm::options::DNS_NAME),
            text("target").format(ParamFormat::Node),
        ]);
    vec![ApiEndpoint { verify: options::verify, ..create }, copy]
}

fn create(call: &HandlerCall) -> PveResult<Value> {
    let (mut values, vmid) = (options::from_request(call), call.vm().vmid);
    let is_unprivileged =
        call.flag("unprivileged").unwrap_or(call.cluster.for_release(false, true));
    if !is_unprivileged && call.cluster.for_release(false, true) {
        call.require("/", &["Sys.Modify"])?;
    }
    crate::vm::options::check_ssh_keys(call.text("ssh-public-keys"))?;
    call.check_pool()?;
    call.require_on_vm(&["VM.Allocate"]).map_err(|_| PveError::denied_without_detail())?;
    values.remove("unprivileged");
    let base =
        ConfigValues::from_iter(is_unprivileged.then(|| ("unprivileged".into(), "1".into())));
    values
        .iter()
        .try_for_each(|(key, value)| call.require_container_key(&base, key, Some(value)))?;
    call.require_volume(call.text("ostemplate"), None)?;
    if !values.contains_key("rootfs") && !drives::all(&values).is_empty() {
        die!("mount points configured, but 'rootfs' not set - aborting");
    }
    values
        .entry("rootfs".into())
        .or_insert(format!("{}:4", call.get("storage").unwrap_or("local")));
    for (_, mount) in drives::all(&values).iter().filter(|(_, it)| it.is_stored()) {
        if call.check_rootdir(mount.storage()).is_err() {
            let why =
                format!("storage '{}' does not support container directories", mount.storage());
            return Err(PveError::parameter("storage", why));
        }
    }
    call.container().reserve()?;
    Ok(call.fork_worker("vzcreate", move |call, task| {
        let (container, mut config) = (call.container(), ConfigFile::from(base));
        let built = task
            .lock(&container.lock_file())
            .and_then(|_lock| unpack(call, task, values, &mut config));
        if let Err(failure) = built {
            container.roll_back(&config)?;
            die!("unable to create CT {vmid} - {}", failure.reason());
        }
        call.join_pool(vmid)?;
        if call.is_set("start") { power::boot(task, &container.guest(), config) } else { Ok(()) }
    }))
}

fn unpack(
    call: &HandlerCall,
    task: &WorkerTask,
    values: ConfigValues,
    config: &mut ConfigFile,
) -> PveResult<()> {
    let container = call.container();
    for (key, value) in values {
        if drives::is_drive(&key) {
            task.lock_storage(call.vm(), drives::DriveValue::parse(&value).storage())?;
        }
        container.apply(config, &key, Some(value))?;
    }
    call.vm().volume(call.text("ostemplate"))?;
    let hostname = format!("CT{}", call.vm().vmid);
    let defaults = [
        ("arch", "amd64"),
        ("ostype", "debian"),
        ("hostname", &hostname),
        ("memory", "512"),
        ("swap", "512"),
    ];
    for (key, value) in defaults {
        config.values.entry(key.into()).or_insert(value.into());
    }
    container.save(config)
}

impl ContainerHandle<'_> {
    /// Removes a container that could not be finished, and its volumes.
    fn roll_back(self, config: &ConfigFile) -> PveResult<()> {
        let allocated =
            drives::all(&config.values).into_iter().filter(|(_, it)| self.0.owns(&it.file));
        allocated.into_iter().try_for_each(|(_, mount)| self.0.free(&mount.file).map(drop))?;
        self.remove()
    }
}

fn new_guest(call: &HandlerCall) -> ContainerHandle<'_> {
    ContainerHandle(VmHandle { vmid: call.number("newid").unwrap_or_default(), ..call.vm() })
}

fn target(call: &HandlerCall) -> Option<&str> {
    call.get("target").filter(|it| *it != call.node && *it != "localhost")
}

fn clone_container(call: &HandlerCall) -> PveResult<Value> {
    call.check_pool()?;
    target(call).into_iter().try_for_each(|node| call.check_node(node))?;
    if let Some(id) = call.get("storage")
        && !call.cluster.enabled_storage(id, &call.node)?.is_shared()
        && target(call).is_some()
    {
        die!("can't clone to non-shared storage '{id}'");
    }
    let (source, new) = (call.container().set_lock(Some("disk"))?, new_guest(call));
    let is_full = call.flag("full").unwrap_or(!source.is_template());
    let reserved = new.reserve().and_then(|()| {
        let mut config =
            settings(call, &source, is_full).or_else(|why| new.remove().and(Err(why)))?;
        new.save(&mut config).map(|()| config)
    });
    let mut config = reserved.or_else(|why| call.container().set_lock(None).and(Err(why)))?;
    Ok(call.fork_worker("vzclone", move |call, task| {
        let new = new_guest(call);
        let built = copy_volumes(call, task, &source, &mut config, is_full);
        call.container().set_lock(None)?;
        if let Err(failure) = built {
            return new.roll_back(&config).and(Err(failure.prefixed("clone failed")));
        }
        call.join_pool(new.0.vmid)?;
        new.set_lock(None)?;
        if let Some(node) = target(call) {
            std::fs::rename(new.file(), ContainerHandle(VmHandle { node, ..new.0 }).file())?;
            call.cluster.backend.update_vmlist()?;
        }
        Ok(())
    }))
}

/// Checks that the clone is possible, and returns its settings without the volumes.
fn settings(call: &HandlerCall, source: &ConfigFile, is_full: bool) -> PveResult<ConfigFile> {
    if call.get("storage").is_some() && !is_full {
        die!("parameter 'storage' not allowed for linked clones");
    }
    for (key, mount) in drives::all(&source.values) {
        if !mount.is_stored() {
            die!("unable to clone mountpoint '{key}' (type bind)");
        }
        let storage = call.cluster.storage(call.get("storage").unwrap_or(mount.storage()))?;
        call.require_space(&storage.id)?;
        if is_full && call.vm().is_running() {
            die!("Full clone of a running container is only possible from a snapshot");
        } else if !is_full
            && (!ParsedVolid::parse(&call.cluster, &mount.file)?.is_base() || storage.holds_files())
        {
            die!("Linked clone feature for '{}' is not available", mount.file);
        } else if let Some(node) = target(call).filter(|_| !storage.is_shared()) {
            die!("can't clone CT to node '{node}' (CT uses local storage)");
        }
    }
    let mut values = source.values.clone();
    values
        .retain(|key, _| !is_one_of(key_prefix(key), "mp parent rootfs snaptime template unused"));
    for (_, value) in values.iter_mut().filter(|(key, _)| key_prefix(key) == "net") {
        let mut nic = properties::parse(value, "");
        nic.remove("hwaddr");
        *value = print_nic(nic);
    }
    call.require_bridges(&values)?;
    values.insert("lock".into(), "create".into());
    let given = ["description", "hostname"]
        .into_iter()
        .filter_map(|key| Some((key.into(), call.get(key)?.into())));
    values.extend(given);
    Ok(values.into())
}

fn copy_volumes(
    call: &HandlerCall,
    task: &WorkerTask,
    source: &ConfigFile,
    config: &mut ConfigFile,
    is_full: bool,
) -> PveResult<()> {
    let new = new_guest(call);
    task.apply_fault()?;
    for (key, mut mount) in drives::all(&source.values).into_iter().rev() {
        let origin = call.vm().volume(&mount.file)?;
        let disk = SimulatedDisk { data: new.0.new_content_id(Some(&origin)), ..origin };
        let base = mount.file.split_once(':').map(|(_, name)| name).filter(|_| !is_full);
        let layout = VolumeLayout { format: "raw", is_cloudinit: false, base };
        mount.file =
            new.0.allocate(call.get("storage").unwrap_or(mount.storage()), layout, disk)?;
        config.values.insert(key, print_mount(mount));
        new.save(config)?;
    }
    Ok(())
}
