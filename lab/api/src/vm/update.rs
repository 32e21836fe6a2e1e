//! Updates a VM's config. Changes are written as pending one at a time, so a request that fails
//! half-way leaves its earlier changes behind.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::drives::{self, DriveValue};
use super::{create, key_prefix, options, pending, properties};
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult, die};
use crate::faults::InjectedFaultKind;
use crate::files::guest::{ConfigFile, ConfigValues, main_property, property};
use crate::locks::lock_mutex;
use crate::params::{boolean, count, text};

const ANY_CONFIG: &[&str] = &[
    "VM.Config.Disk",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.HWType",
    "VM.Config.Options",
    "VM.Config.Cloudinit",
];

pub fn endpoints() -> Vec<ApiEndpoint> {
    let params = [
        text("delete"),
        text("revert"),
        text("digest").length(0, 40),
        boolean("force").requires("delete"),
        boolean("skiplock"),
    ];
    let endpoints = [
        ApiEndpoint::new("PUT /nodes/{node}/qemu/{vmid}/config", update_sync),
        ApiEndpoint::new("POST /nodes/{node}/qemu/{vmid}/config", update_async)
            .params([count("background_delay")]),
    ];
    let complete = |endpoint: ApiEndpoint| ApiEndpoint {
        verify: options::verify,
        ..endpoint.rule(AccessRule::AnyPrivilege("/vms/{vmid}", ANY_CONFIG)).params(params.clone())
    };
    endpoints.map(complete).into()
}

fn update_sync(call: &HandlerCall) -> PveResult<Value> {
    let (values, file) = (check_request(call)?, call.vm().lock_file());
    // Only release 9 checks the config before it takes the lock.
    if call.cluster.for_release(false, true) {
        check_config(call, &values)?;
    }
    let Some(_lock) = call.cluster.lock(&file, call.has_fault(InjectedFaultKind::LockTimeout))
    else {
        die!("can't lock file '{file}' - got timeout");
    };
    update(call, values).map(|()| Value::Null)
}

fn update_async(call: &HandlerCall) -> PveResult<Value> {
    let values = check_request(call)?;
    check_config(call, &values)?;
    let upid = call.fork_worker("qmconfig", |call, task| {
        let _lock = task.lock(&call.vm().lock_file())?;
        let shown =
            call.params.iter().filter(|(key, _)| !super::is_one_of(key, "digest node vmid"));
        let shown = shown.map(|(key, value)| {
            format!("-{key} {}", if key == "cipassword" { "<hidden>" } else { value })
        });
        task.log(format!("update VM {}: {}", call.vm().vmid, shown.collect::<Vec<_>>().join(" ")));
        update(call, values)
    });
    let task = lock_mutex(&call.cluster.tasks)[upid.as_str().unwrap_or_default()].clone();
    let deadline =
        Instant::now() + Duration::from_secs(call.number("background_delay").unwrap_or(0));
    while Instant::now() < deadline {
        match task.exit_status.get() {
            Some(status) if status == "OK" || status.starts_with("WARNINGS") => {
                return Ok(Value::Null);
            }
            Some(status) => die!("failed to update VM {}: {status}", call.vm().vmid),
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    }
    Ok(upid)
}

fn check_request(call: &HandlerCall) -> PveResult<ConfigValues> {
    call.require_root_for_flag("skiplock")?;
    let values = options::from_request(call)?;
    if values.is_empty() && call.text("delete").is_empty() && call.text("revert").is_empty() {
        die!("no options specified");
    }
    for list in ["revert", "delete"] {
        for key in call.list(list) {
            if values.contains_key(key) {
                let why = format!("you can't use '-{key}' and -{list} {key}' at the same time");
                return Err(PveError::parameter("delete", why));
            } else if !options::exists(key) {
                return Err(PveError::parameter(list, format!("unknown option '{key}'")));
            }
        }
    }
    call.list("delete")
        .chain(values.keys().map(String::as_str))
        .try_for_each(|key| call.require_key(key))?;
    call.require_storages(&values)?;
    call.require_bridges(&values)?;
    Ok(values)
}

fn check_config(call: &HandlerCall, values: &ConfigValues) -> PveResult<ConfigFile> {
    let config = call.vm().load()?;
    call.check_digest(&config)?;
    call.check_lock(&config)?;
    let pending = config.section(pending::SECTION);
    let effective = |key| {
        let value = [values, &pending, &config.values].into_iter().find_map(|it| it.get(key))?;
        main_property(value, "current")?.parse::<u64>().ok()
    };
    let is_touched = values.contains_key("memory") || values.contains_key("balloon");
    if is_touched && effective("balloon") > effective("memory").or(Some(512)) {
        die!("balloon value too large (must be smaller than assigned memory)");
    }
    Ok(config)
}

fn update(call: &HandlerCall, mut values: ConfigValues) -> PveResult<()> {
    let (vm, mut config) = (call.vm(), check_config(call, &values)?);
    let mut deleted: Vec<_> = call.list("delete").collect();
    for key in call.list("revert") {
        match config.get(key) {
            Some(current) => drop(values.insert(key.into(), current.into())),
            None => deleted.push(key),
        }
    }
    let mut order = properties::boot_devices(config.get("boot").unwrap_or_default());
    for key in &deleted {
        delete(call, &mut config, key, &mut order)?;
        vm.save(&mut config)?;
    }
    for (key, value) in &values {
        if config.section(pending::SECTION).get(key) == Some(value) {
            continue;
        }
        let value = prepare(call, &mut config, key, value)?;
        let is_new_medium = drives::is_drive(key) && DriveValue::parse(&value).is_cdrom();
        if is_new_medium
            && !order.is_empty()
            && !order.contains(key)
            && !values.contains_key("boot")
        {
            order.push(key.clone());
            config.set_pending("boot", properties::boot_order(&order));
        }
        config.set_pending(key, value);
        vm.save(&mut config)?;
    }
    let touched = deleted.into_iter().chain(values.keys().map(String::as_str)).collect();
    vm.apply_or_hotplug(&mut config, &touched)
}

fn delete(
    call: &HandlerCall,
    config: &mut ConfigFile,
    key: &str,
    order: &mut Vec<String>,
) -> PveResult<()> {
    let (vm, pending_value) = (call.vm(), config.section_mut(pending::SECTION).remove(key));
    let Some(value) = config.get(key).map(String::from).or(pending_value.clone()) else {
        return Ok(());
    };
    if order.iter().any(|it| it == key) {
        order.retain(|it| it != key);
        config.set_pending("boot", properties::boot_order(order));
    }
    if key_prefix(key) == "unused" {
        config.check_protection(&format!("can't remove unused disk '{value}'"))?;
        call.require_on_vm(&["VM.Config.Disk"])?;
        if vm.owns(&value) {
            call.require_space(DriveValue::parse(&value).storage())?;
            vm.free(&value)?;
        }
        config.values.remove(key);
        return Ok(());
    } else if key == "tags" {
        call.require_on_vm(&["VM.Config.Options"])?;
    } else if drives::is_drive(key) {
        config.check_protection(&format!("can't remove drive '{key}'"))?;
        call.require_drive(&DriveValue::parse(&value))?;
        pending_value
            .iter()
            .try_for_each(|drive| vm.mark_unused(config, &DriveValue::parse(drive)))?;
    }
    call.require_device(key, &value, "delete")?;
    call.require_bridge(key, &value)?;
    config.delete_pending(key, call.is_set("force"));
    Ok(())
}

/// Runs the checks that depend on the key's old value, and returns the value to store.
fn prepare(
    call: &HandlerCall,
    config: &mut ConfigFile,
    key: &str,
    value: &str,
) -> PveResult<String> {
    let old = config.get(key).map(String::from);
    if let Some(old) = &old {
        call.require_device(key, old, "modify")?;
        call.require_bridge(key, old)?;
    }
    call.require_device(key, value, "modify")?;
    Ok(match key {
        _ if drives::is_drive(key) => prepare_drive(call, config, key, value)?,
        "tags" => {
            call.require_on_vm(&["VM.Config.Options"])?;
            properties::normalize_tags(value)
        }
        "cipassword" => create::stored_password(value, config.get("ostype")),
        "vmgenid" if value == "1" => crate::auth::uuid(),
        "ostype" if properties::is_windows(Some(value)) && call.get("machine").is_none() => {
            let pinned = properties::pinned_machine(call.cluster.release, config.get("machine"));
            if let Some(machine) = pinned.filter(|_| !call.list("delete").any(|it| it == "machine"))
            {
                config.set_pending("machine", machine);
            }
            value.into()
        }
        "boot" if property(value, "order").is_some() => {
            let (devices, pending) =
                (properties::boot_devices(value), config.section(pending::SECTION));
            for device in &devices {
                let exists = [&config.values, &pending, &call.params]
                    .iter()
                    .any(|it| it.contains_key(device));
                if !exists || call.list("delete").any(|it| it == device) {
                    die!("invalid bootorder: device '{device}' does not exist'");
                }
            }
            if config.get("bootdisk").is_some() {
                config.delete_pending("bootdisk", false);
            }
            properties::boot_order(&devices)
        }
        _ => value.into(),
    })
}

fn prepare_drive(
    call: &HandlerCall,
    config: &mut ConfigFile,
    key: &str,
    value: &str,
) -> PveResult<String> {
    let (vm, drive, pending) =
        (call.vm(), DriveValue::parse(value), config.section(pending::SECTION));
    if let Some(old) = config.get(key) {
        call.require_drive(&DriveValue::parse(old))?;
        let version = |it| property(it, "version").unwrap_or("v1.2");
        if key == "tpmstate0"
            && DriveValue::parse(old).file == drive.file
            && version(old) != version(value)
        {
            die!("cannot change TPM state version after creation");
        }
    }
    call.require_drive(&drive)?;
    if let Some(pending_value) = pending.get(key) {
        vm.mark_unused(config, &DriveValue::parse(pending_value))?;
    }
    let others = config.values.clone().into_iter().chain(pending).collect();
    Ok(vm.resolve_drive(key, drive, &others)?.to_string())
}
