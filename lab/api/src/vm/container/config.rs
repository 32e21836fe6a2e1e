//! Writing a container's config. Every change is pending first, and a running one takes only some.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Container, PENDING, options, print_mount, print_nic};
use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::endpoints::guests;
use crate::failure::{Failure, Result, die};
use crate::faults::Kind::LockTimeout;
use crate::files::guest::{Config, Kind};
use crate::files::{join, split_list};
use crate::params::{Format, list, text};
use crate::vm::drives::{self, Drive};
use crate::vm::{family, is_among, properties};

const HOT: &str = "cores cpulimit cpuunits description hookscript hostname lock memory net onboot \
    protection startup swap tags";

pub fn endpoints() -> Vec<Endpoint> {
    let privileges = &[
        "VM.Config.Disk",
        "VM.Config.CPU",
        "VM.Config.Memory",
        "VM.Config.Network",
        "VM.Config.Options",
    ];
    let write = Endpoint::new("PUT /nodes/{node}/lxc/{vmid}/config", update)
        .rule(Rule::Holds("/vms/{vmid}", privileges))
        .params([list("delete", Format::ConfigId), text("digest").length(0, 40)]);
    vec![
        Endpoint { verify: options::verify, ..write },
        Endpoint::new("GET /nodes/{node}/lxc/{vmid}/pending", pending).rule(guests::AUDIT),
    ]
}

/// By key. A deletion has no value.
type Changes = BTreeMap<String, Option<String>>;

fn take_pending(config: &mut Config) -> Changes {
    let mut values = std::mem::take(config.section_mut(PENDING));
    let deleted = values.remove("delete").unwrap_or_default();
    let deleted = split_list(&deleted).map(|key| (key.to_owned(), None));
    deleted.chain(values.into_iter().map(|(key, value)| (key, Some(value)))).collect()
}

fn pending(call: &Call) -> Result<Value> {
    let mut config = call.container().load()?;
    let shown = |key: &str, value: &str| guests::show(Kind::Lxc, key, value);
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

fn update(call: &Call) -> Result<Value> {
    let (container, vmid) = (call.container(), call.vm().vmid);
    let deleted = call.list("delete").map(|key| (key.to_owned(), None));
    let asked: Changes =
        deleted.chain(options::given(call).into_iter().map(|(key, it)| (key, Some(it)))).collect();
    if asked.is_empty() {
        die!("no options specified");
    }
    let Some(_lock) = call.cluster.lock(&container.lock_file(), call.suffers(LockTimeout)) else {
        die!("can't lock file '{}' - got timeout", container.lock_file());
    };
    let mut config = container.load_unlocked()?;
    call.check_container_digest(&config)?;
    for (key, new) in &asked {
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
                let mount = Some(Drive::parse(mount)).filter(Drive::is_stored);
                mount.map_or(Ok(()), |mount| call.check_rootdir(mount.storage()))?;
            }
            _ => {}
        }
    }
    let is_running = call.vm().is_running();
    let rewires = is_running && asked.keys().any(|key| family(key) == "net");
    let mut waiting = take_pending(&mut config);
    for (key, new) in asked {
        waiting.remove(&key);
        let is_new_mount = family(&key) == "mp" && config.get(&key).is_none();
        if config.values.get(&key) == new.as_ref() {
            continue;
        }
        if !is_running || is_new_mount || is_among(family(&key), HOT) {
            container.apply(&mut config, &key, new).map_err(|why| {
                Failure::parameter(&key, format!("unable to apply pending change {key} : {why}"))
            })?;
        } else {
            waiting.insert(key, new);
        }
    }
    let deleted = join(waiting.iter().filter(|(_, new)| new.is_none()).map(|(key, _)| key));
    let section = config.section_mut(PENDING);
    section.extend(waiting.into_iter().filter_map(|(key, new)| Some((key, new?))));
    section.extend((!deleted.is_empty()).then(|| ("delete".into(), deleted)));
    container.save(&mut config)?;
    if rewires {
        call.cluster.host.update_nics(&call.node, vmid)?;
    }
    Ok(Value::Null)
}

impl Call {
    pub(super) fn check_container_digest(&self, config: &Config) -> Result<()> {
        if self.get("digest").is_some_and(|digest| digest != config.digest) {
            die!("detected modified configuration - file changed by other user? Try again.");
        }
        Ok(())
    }
}

impl Container<'_> {
    pub fn apply_pending(self, config: &mut Config) -> Result<()> {
        self.0.adopt_volumes(&config.values);
        let changes = take_pending(config);
        if changes.is_empty() {
            return Ok(());
        }
        changes.into_iter().try_for_each(|(key, new)| self.apply(config, &key, new))?;
        self.save(config)
    }

    /// Makes the volume that a mount point asks for. The one that it held becomes unused.
    pub(super) fn apply(self, config: &mut Config, key: &str, new: Option<String>) -> Result<()> {
        let new = new.map(|value| match family(key) {
            "net" => Ok(print_nic(properties::parse(&value, ""))),
            "tags" => Ok(properties::tidy_tags(&value)),
            "mp" | "rootfs" => match Drive::parse(&value) {
                mount if mount.is_stored() => {
                    self.0.realize(key, mount, &[].into()).map(print_mount)
                }
                bound => Ok(print_mount(bound)),
            },
            _ => Ok(value),
        });
        let old = match new.transpose()? {
            Some(value) => config.values.insert(key.into(), value),
            None => config.values.remove(key),
        };
        old.filter(|_| family(key) == "mp")
            .map_or(Ok(()), |old| self.0.park(config, &Drive::parse(&old)))
    }
}
