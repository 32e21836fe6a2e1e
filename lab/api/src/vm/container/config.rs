//! Updates a container's config. Every change is first stored as pending, and only some can be
//! applied to a running container.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{ContainerHandle, PENDING, options, print_mount, print_nic};
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::endpoints::guests;
use crate::error::{PveError, PveResult, die};
use crate::faults::InjectedFaultKind::LockTimeout;
use crate::files::guest::{ConfigFile, GuestType};
use crate::files::{join, split_list};
use crate::params::{ParamFormat, list, text};
use crate::vm::drives::{self, DriveValue};
use crate::vm::{is_one_of, key_prefix, properties};

const HOTPLUGGABLE: &str = "cores cpulimit cpuunits description hookscript hostname lock memory net onboot \
    protection startup swap tags";

pub fn endpoints() -> Vec<ApiEndpoint> {
    let privileges = &[
        "VM.Config.Disk",
        "VM.Config.CPU",
        "VM.Config.Memory",
        "VM.Config.Network",
        "VM.Config.Options",
    ];
    let write = ApiEndpoint::new("PUT /nodes/{node}/lxc/{vmid}/config", update)
        .rule(AccessRule::AnyPrivilege("/vms/{vmid}", privileges))
        .params([list("delete", ParamFormat::ConfigId), text("digest").length(0, 40)]);
    vec![
        ApiEndpoint { verify: options::verify, ..write },
        ApiEndpoint::new("GET /nodes/{node}/lxc/{vmid}/pending", pending).rule(guests::AUDIT),
    ]
}

/// The new value of each key. `None` deletes the key.
type PendingChanges = BTreeMap<String, Option<String>>;

fn take_pending(config: &mut ConfigFile) -> PendingChanges {
    let mut values = std::mem::take(config.section_mut(PENDING));
    let deleted = values.remove("delete").unwrap_or_default();
    let deleted = split_list(&deleted).map(|key| (key.to_owned(), None));
    deleted.chain(values.into_iter().map(|(key, value)| (key, Some(value)))).collect()
}

fn pending(call: &HandlerCall) -> PveResult<Value> {
    let mut config = call.container().load()?;
    let shown = |key: &str, value: &str| guests::show(GuestType::Lxc, key, value);
    let mut entries =
        BTreeMap::from([("digest".into(), json!({"key": "digest", "value": config.digest}))]);
    entries.extend(
        config
            .values
            .iter()
            .map(|(key, it)| (key.clone(), json!({"key": key, "value": shown(key, it)}))),
    );
    for (key, new) in take_pending(&mut config) {
        let (field, value) = new.map_or(("delete", json!(1)), |new| ("pending", shown(&key, &new)));
        entries.entry(key.clone()).or_insert(json!({"key": key}))[field] = value;
    }
    Ok(entries.into_values().collect())
}

fn update(call: &HandlerCall) -> PveResult<Value> {
    let (container, vmid) = (call.container(), call.vm().vmid);
    let deleted = call.list("delete").map(|key| (key.to_owned(), None));
    let requested: PendingChanges = deleted
        .chain(options::from_request(call).into_iter().map(|(key, it)| (key, Some(it))))
        .collect();
    if requested.is_empty() {
        die!("no options specified");
    }
    let Some(_lock) = call.cluster.lock(&container.lock_file(), call.has_fault(LockTimeout)) else {
        die!("can't lock file '{}' - got timeout", container.lock_file());
    };
    let mut config = container.load_unlocked()?;
    call.check_container_digest(&config)?;
    for (key, new) in &requested {
        call.require_container_key(&config.values, key, new.as_deref())?;
        match (key.as_str(), new) {
            ("memory" | "rootfs" | "ostype", None) => {
                die!("unable to delete required option '{key}'")
            }
            ("unprivileged", _) => die!("unable to modify read-only option: '{key}'"),
            (_, None) if drives::is_drive(key) => {
                config.check_protection(&format!("can't remove CT {vmid} drive '{key}'"))?;
            }
            (_, Some(mount)) if drives::is_drive(key) => {
                config.check_protection(&format!("can't update CT {vmid} drive '{key}'"))?;
                let mount = Some(DriveValue::parse(mount)).filter(DriveValue::is_stored);
                mount.map_or(Ok(()), |mount| call.check_rootdir(mount.storage()))?;
            }
            _ => {}
        }
    }
    let is_running = call.vm().is_running();
    let changes_nics = is_running && requested.keys().any(|key| key_prefix(key) == "net");
    let mut still_pending = take_pending(&mut config);
    for (key, new) in requested {
        still_pending.remove(&key);
        let is_new_mount = key_prefix(&key) == "mp" && config.get(&key).is_none();
        if config.values.get(&key) == new.as_ref() {
            continue;
        }
        if !is_running || is_new_mount || is_one_of(key_prefix(&key), HOTPLUGGABLE) {
            container.apply(&mut config, &key, new).map_err(|why| {
                PveError::parameter(&key, format!("unable to apply pending change {key} : {why}"))
            })?;
        } else {
            still_pending.insert(key, new);
        }
    }
    let deleted = join(still_pending.iter().filter(|(_, new)| new.is_none()).map(|(key, _)| key));
    let section = config.section_mut(PENDING);
    section.extend(still_pending.into_iter().filter_map(|(key, new)| Some((key, new?))));
    section.extend((!deleted.is_empty()).then(|| ("delete".into(), deleted)));
    container.save(&mut config)?;
    if changes_nics {
        call.cluster.backend.update_nics(&call.node, vmid)?;
    }
    Ok(Value::Null)
}

impl HandlerCall {
    pub(super) fn check_container_digest(&self, config: &ConfigFile) -> PveResult<()> {
        if self.get("digest").is_some_and(|digest| digest != config.digest) {
            die!("detected modified configuration - file changed by other user? Try again.");
        }
        Ok(())
    }
}

impl ContainerHandle<'_> {
    pub fn apply_pending(self, config: &mut ConfigFile) -> PveResult<()> {
        self.0.register_volumes(&config.values);
        let changes = take_pending(config);
        if changes.is_empty() {
            return Ok(());
        }
        changes.into_iter().try_for_each(|(key, new)| self.apply(config, &key, new))?;
        self.save(config)
    }

    /// Applies one change. A mount point gets its new volume, and the old volume becomes unused.
    pub(super) fn apply(
        self,
        config: &mut ConfigFile,
        key: &str,
        new: Option<String>,
    ) -> PveResult<()> {
        let new = new.map(|value| match key_prefix(key) {
            "net" => Ok(print_nic(properties::parse(&value, ""))),
            "tags" => Ok(properties::normalize_tags(&value)),
            "mp" | "rootfs" => match DriveValue::parse(&value) {
                mount if mount.is_stored() => {
                    self.0.resolve_drive(key, mount, &[].into()).map(print_mount)
                }
                bound => Ok(print_mount(bound)),
            },
            _ => Ok(value),
        });
        let old = match new.transpose()? {
            Some(value) => config.values.insert(key.into(), value),
            None => config.values.remove(key),
        };
        old.filter(|_| key_prefix(key) == "mp")
            .map_or(Ok(()), |old| self.0.mark_unused(config, &DriveValue::parse(&old)))
    }
}
