//! Creates a VM. The vmid is reserved before the reply, and the disks are allocated in the task.

use serde_json::Value;

use super::{VmHandle, drives, key_prefix, options, properties};
use crate::auth::uuid;
use crate::call::HandlerCall;
use crate::cluster::now;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::endpoints::power;
use crate::error::{PveError, PveResult, die};
use crate::files::guest::{ConfigFile, ConfigValues};
use crate::params::{ParamFormat, boolean, count, standard, text};
use crate::tasks::WorkerTask;

pub fn endpoints() -> Vec<ApiEndpoint> {
    let pool = text("pool").format(ParamFormat::Pool);
    let params = [standard("vmid").required(), pool, boolean("start"), count("bwlimit")];
    let endpoint = ApiEndpoint::new("POST /nodes/{node}/qemu", create).rule(AccessRule::LoggedIn);
    vec![ApiEndpoint { verify: options::verify, ..endpoint.params(params) }]
}

fn create(call: &HandlerCall) -> PveResult<Value> {
    let (vm, values) = (call.vm(), options::from_request(call)?);
    call.check_pool()?;
    call.require_on_vm(&["VM.Allocate"]).map_err(|_| PveError::denied_without_detail())?;
    if call.is_set("start") {
        call.require_on_vm(&["VM.PowerMgmt"])?;
    }
    call.require_storages(&values)?;
    values.keys().try_for_each(|key| call.require_key(key))?;
    values.iter().try_for_each(|(key, value)| call.require_device(key, value, "set"))?;
    call.require_bridges(&values)?;
    let vmid = vm.vmid;
    if let Some(existing) = vm.reserve("create")? {
        let (kind, node) = (existing.kind.choose("VM", "CT"), existing.node);
        die!("unable to create VM {vmid} - {kind} {vmid} already exists on node '{node}'");
    }
    Ok(call.fork_worker("qmcreate", move |call, task| {
        let (vm, mut allocated) = (call.vm(), Vec::new());
        let built = task.lock(&vm.lock_file()).and_then(|_lock| {
            build(call, task, values, &mut allocated).map_err(|failure| {
                PveError::new(500, format!("unable to create VM {vmid} - {failure}"))
            })
        });
        if built.is_err() {
            allocated.iter().try_for_each(|volid| vm.free(volid).map(drop))?;
            vm.remove()?;
            return built;
        }
        call.join_pool(vmid)?;
        if call.is_set("start")
            && let Err(failure) = power::boot(task, &vm.guest(), vm.load()?)
        {
            task.log(failure.reason());
        }
        Ok(())
    }))
}

fn build(
    call: &HandlerCall,
    task: &WorkerTask,
    mut values: ConfigValues,
    allocated: &mut Vec<String>,
) -> PveResult<()> {
    let (vm, mut resolved) = (call.vm(), ConfigValues::new());
    for (key, asked) in drives::all(&values) {
        task.lock_storage(vm, asked.storage())?;
        let drive = vm.resolve_drive(&key, asked.clone(), &resolved)?;
        if drive.file != asked.file {
            task.log(format!("{key}: successfully created disk '{drive}'"));
            allocated.push(drive.file.clone());
        }
        resolved.insert(key, drive.to_string());
    }
    values.append(&mut resolved);
    if let Some(tags) = values.get_mut("tags") {
        // Only release 9 checks this privilege, and it does so before the VM is in its pool.
        if call.cluster.for_release(false, true) {
            call.require(&format!("/vms/{}", vm.vmid), &["VM.Config.Options"])?;
        }
        *tags = properties::normalize_tags(tags);
    }
    if let Some(password) = values.get("cipassword") {
        let stored = stored_password(password, values.get("ostype").map(String::as_str));
        values.insert("cipassword".into(), stored);
    }
    add_defaults(vm, &mut values);
    vm.save(&mut ConfigFile::from(values))
}

/// The `cipassword` to store: plain text for Windows, and otherwise an imitation of a salted hash.
pub fn stored_password(password: &str, ostype: Option<&str>) -> String {
    if properties::is_windows(ostype) || password.starts_with('$') {
        return password.into();
    }
    format!("$5${}${}", &uuid()[..8], crate::files::digest_of(password))
}

fn add_defaults(vm: VmHandle, values: &mut ConfigValues) {
    let mut drives = drives::all(values);
    let buses = ["ide", "scsi", "virtio", "sata"];
    drives.retain(|(key, _)| buses.contains(&key_prefix(key)));
    drives
        .sort_by_key(|(key, _)| (buses.iter().position(|bus| *bus == key_prefix(key)), key.len()));
    let first = |wants_cdrom: bool| {
        let found =
            drives.iter().find(|(_, it)| (it.is_cdrom() || it.is_cloudinit()) == wants_cdrom);
        found.map(|(key, _)| key.clone())
    };
    let nic = (0..32).map(|number| format!("net{number}")).find(|key| values.contains_key(key));
    let order: Vec<_> = [first(false), first(true), nic].into_iter().flatten().collect();
    values.entry("boot".into()).or_insert(properties::boot_order(&order));
    values.entry("smbios1".into()).or_insert(format!("uuid={}", uuid()));
    if values.get("vmgenid").is_none_or(|it| it == "1") {
        values.insert("vmgenid".into(), uuid());
    }
    let get = |key| values.get(key).map(String::as_str);
    let pinned = properties::pinned_machine(vm.cluster.release, get("machine"));
    let pinned = pinned.filter(|_| properties::is_windows(get("ostype")));
    values.extend(pinned.map(|machine| ("machine".into(), machine)));
    values.insert("meta".into(), format!("creation-qemu=10.0.0,ctime={}", now()));
}
