//! Stores a VM's pending changes, and hot-plugs or applies them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::drives::{self, DriveValue};
use super::properties::{parse, parse_nic};
use super::{VmHandle, is_one_of, key_prefix};
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::endpoints::{guests, power};
use crate::error::{PveError, PveResult, die};
use crate::files::guest::{ConfigFile, ConfigValues, GuestType, property};
use crate::files::{join, split_list};
use crate::locks::lock_mutex;

pub const SECTION: &str = "PENDING";
/// The config section that holds the old values of cloud-init keys that have changed since the
/// drive was generated.
const OLD_CLOUDINIT: &str = "special:cloudinit";

const CLOUDINIT: &str =
    "cicustom cipassword citype ciupgrade ciuser nameserver searchdomain sshkeys";
const ALWAYS_HOTPLUGGABLE: &str = "cpulimit cpuunits description hookscript ipconfig lock migrate_downtime \
    migrate_speed name onboot protection shares startup tags vmstatestorage";

pub fn endpoints() -> Vec<ApiEndpoint> {
    vec![
        ApiEndpoint::new("GET /nodes/{node}/qemu/{vmid}/pending", list).rule(guests::AUDIT),
        ApiEndpoint::new("GET /nodes/{node}/qemu/{vmid}/cloudinit", list_cloudinit)
            .rule(guests::AUDIT),
        ApiEndpoint::new("PUT /nodes/{node}/qemu/{vmid}/cloudinit", regenerate)
            .rule(AccessRule::AnyPrivilege("/vms/{vmid}", &["VM.Config.Cloudinit"])),
    ]
}

impl ConfigFile {
    /// The keys to delete, and whether each one's disk is to be destroyed.
    fn deletions(&self) -> BTreeMap<String, bool> {
        let list = self.section(SECTION).remove("delete").unwrap_or_default();
        split_list(&list)
            .map(|it| (it.trim_start_matches('!').into(), it.starts_with('!')))
            .collect()
    }

    fn set_deletion(&mut self, key: &str, force: Option<bool>) {
        let mut deletions = self.deletions();
        deletions.remove(key);
        deletions.extend(force.map(|force| (key.into(), force)));
        let list = join(
            deletions.iter().map(|(key, force)| format!("{}{key}", if *force { "!" } else { "" })),
        );
        let pending = self.section_mut(SECTION);
        pending.remove("delete");
        pending.extend((!list.is_empty()).then(|| ("delete".into(), list)));
    }

    /// Stores a pending change, unless the key already has that value.
    pub(super) fn set_pending(&mut self, key: &str, value: String) {
        self.set_deletion(key, None);
        self.section_mut(SECTION).remove(key);
        if self.get(key) != Some(&value) {
            self.section_mut(SECTION).insert(key.into(), value);
        }
    }

    pub(super) fn delete_pending(&mut self, key: &str, force: bool) {
        self.set_deletion(key, self.get(key).map(|_| force));
    }

    /// The pending changes. Deletions come first, with the value `None`.
    fn changes(&self) -> Vec<(String, Option<String>)> {
        let values = self.section(SECTION).into_iter().filter(|(key, _)| key != "delete");
        let deletions = self.deletions().into_keys().map(|key| (key, None));
        deletions.chain(values.map(|(key, value)| (key, Some(value)))).collect()
    }

    fn record_cloudinit_change(&mut self, key: &str, new: Option<&str>) {
        if !is_one_of(key, CLOUDINIT) && !is_one_of(key_prefix(key), "ipconfig name net") {
            return;
        }
        let old = self.get(key).map(String::from);
        let recorded = self.section_mut(OLD_CLOUDINIT);
        let added = recorded.remove("added").unwrap_or_default();
        let mut added: BTreeSet<_> = split_list(&added).collect();
        match (recorded.get(key), old) {
            (Some(first), _) if Some(first.as_str()) == new => drop(recorded.remove(key)),
            (Some(_), _) => {}
            (None, _) if added.contains(key) => added.retain(|it| *it != key || new.is_some()),
            (None, Some(old)) => drop(recorded.insert(key.into(), old)),
            (None, None) => added.extend(new.map(|_| key)),
        }
        recorded.extend((!added.is_empty()).then(|| ("added".into(), join(added))));
    }
}

impl VmHandle<'_> {
    fn apply(self, config: &mut ConfigFile, key: &str, new: Option<String>) -> PveResult<()> {
        let is_forced = config.deletions().get(key) == Some(&true);
        let old = config.values.remove(key).filter(|_| drives::is_drive(key));
        match old.map(|old| DriveValue::parse(&old)) {
            Some(old)
                if new.as_ref().is_some_and(|new| DriveValue::parse(new).file == old.file) => {}
            Some(old) if is_forced && old.is_stored() && self.owns(&old.file) => {
                self.free(&old.file)?;
            }
            Some(old) => self.mark_unused(config, &old)?,
            None => {}
        }
        config.set_deletion(key, None);
        config.section_mut(SECTION).remove(key);
        config.values.extend(new.map(|value| (key.into(), value)));
        Ok(())
    }

    /// Applies all pending changes to a stopped VM.
    pub fn apply_pending(self, config: &mut ConfigFile) -> PveResult<()> {
        let changes = config.changes();
        self.register_volumes(&config.values);
        changes.iter().try_for_each(|(key, new)| self.apply(config, key, new.clone()))?;
        if changes.is_empty() { Ok(()) } else { self.save(config) }
    }

    /// Applies what can be applied, after a request has `touched` some keys.
    pub(super) fn apply_or_hotplug(
        self,
        config: &mut ConfigFile,
        touched: &BTreeSet<&str>,
    ) -> PveResult<()> {
        if !self.is_running() {
            return self.apply_pending(config);
        }
        let (before, mut errors) = (ConfigFile::from(config.values.clone()), BTreeMap::new());
        for (key, new) in config.changes().into_iter().filter(|(key, _)| touched.contains(&**key)) {
            match self.can_hotplug(&before, &key, new.as_deref()) {
                Ok(true) if new.is_none() && self.refuses_unplug(&key) => {
                    let why = format!("hotplug problem - error on hot-unplugging device '{key}'");
                    errors.insert(key, why);
                }
                Ok(true) => {
                    config.record_cloudinit_change(&key, new.as_deref());
                    self.apply(config, &key, new)?;
                }
                Ok(false) => {}
                Err(why) => drop(errors.insert(key, format!("hotplug problem - {why}"))),
            }
        }
        self.save(config)?;
        if nic_connections(&before) != nic_connections(config) {
            self.cluster.backend.update_nics(self.node, self.vmid)?;
        }
        if errors.is_empty() { Ok(()) } else { Err(PveError::parameters(errors)) }
    }

    /// Whether the guest refuses to release the PCI device `key`.
    fn refuses_unplug(self, key: &str) -> bool {
        is_one_of(key_prefix(key), "virtio net")
            && lock_mutex(&self.cluster.runtime).ignoring_shutdown.contains(&self.vmid)
    }

    fn can_hotplug(self, config: &ConfigFile, key: &str, new: Option<&str>) -> PveResult<bool> {
        let features = config.get("hotplug").filter(|it| *it != "1").unwrap_or("network,disk,usb");
        let (has, old) = (|feature| split_list(features).any(|it| it == feature), config.get(key));
        Ok(match key_prefix(key) {
            name if is_one_of(name, ALWAYS_HOTPLUGGABLE) || is_one_of(name, CLOUDINIT) => true,
            "hotplug" => {
                ![old, new].iter().flatten().any(|it| it.contains("cpu") || it.contains("memory"))
            }
            "tablet" => has("usb"),
            "usb" => {
                has("usb")
                    && config.get("ostype").is_some_and(|it| is_one_of(it, "l26 win8 win10 win11"))
            }
            "vcpus" => has("cpu"),
            "memory" => has("memory"),
            "balloon" => (old == Some("0")) == (new == Some("0")),
            "agent" => old.zip(new).is_some_and(|(old, new)| {
                have_same_values(
                    &parse(old, "enabled"),
                    &parse(new, "enabled"),
                    "enabled freeze-fs-on-backup type",
                )
            }),
            "net" => {
                let is_same_card = old.zip(new).is_some_and(|(old, new)| {
                    let are_bridged = [old, new].iter().all(|it| property(it, "bridge").is_some());
                    are_bridged
                        && have_same_values(
                            &parse_nic(old),
                            &parse_nic(new),
                            "macaddr model mtu queues",
                        )
                });
                let can = is_same_card || has("network");
                if let Some(bridge) = new.and_then(|it| property(it, "bridge")).filter(|_| can)
                    && !power::has_bridge(self.cluster, self.node, bridge)?
                {
                    die!("bridge '{bridge}' does not exist");
                }
                can
            }
            "ide" | "sata" | "scsi" | "virtio" => {
                let can_plug = has("disk") && is_one_of(key_prefix(key), "scsi virtio");
                let Some((old, new)) =
                    old.zip(new).map(|(a, b)| (DriveValue::parse(a), DriveValue::parse(b)))
                else {
                    return Ok(can_plug);
                };
                let is_medium = |drive: &DriveValue| drive.is_cdrom() || drive.is_cloudinit();
                if is_medium(&old) != is_medium(&new) {
                    die!("unable to change media type");
                }
                let fixed = "aio cache discard iothread product queues ro ssd vendor";
                is_medium(&old)
                    || if old.file == new.file {
                        have_same_values(&old.options, &new.options, fixed)
                    } else {
                        can_plug
                    }
            }
            _ => false,
        })
    }

    /// Regenerates the cloud-init drive. Returns false if the VM has none.
    pub fn generate_cloudinit(self, config: &mut ConfigFile) -> PveResult<bool> {
        if !drives::all(&config.values).iter().any(|(_, drive)| drive.is_cloudinit()) {
            return Ok(false);
        }
        let snippets = parse(config.get("cicustom").unwrap_or_default(), "");
        snippets.values().try_for_each(|snippet| self.volume(snippet).map(drop))?;
        if !std::mem::take(config.section_mut(OLD_CLOUDINIT)).is_empty() {
            self.save(config)?;
        }
        Ok(true)
    }

    /// Fails if QEMU could not start with this config.
    pub fn check_hardware(self, config: &ConfigFile) -> PveResult<()> {
        for (_, drive) in drives::all(&config.values) {
            if drive.file.contains(':') && !drive.is_cloudinit() {
                self.volume(&drive.file)?;
            }
        }
        let most = config.number("sockets").unwrap_or(1) * config.number("cores").unwrap_or(1);
        if config.number("vcpus").is_some_and(|vcpus| vcpus > most) {
            die!("start failed: QEMU exited with code 1");
        }
        if config.get("hotplug").is_some_and(|it| it.contains("memory"))
            && config.number("numa") != Some(1)
        {
            die!("NUMA needs to be enabled for memory hotplug");
        }
        Ok(())
    }
}

fn have_same_values(a: &ConfigValues, b: &ConfigValues, keys: &str) -> bool {
    keys.split(' ').all(|key| a.get(key) == b.get(key))
}

/// The NIC settings that the backend needs in order to connect the taps.
fn nic_connections(config: &ConfigFile) -> Vec<(u32, ConfigValues)> {
    let connection = |(index, nic)| {
        let mut nic = parse_nic(nic);
        nic.retain(|key, value| {
            is_one_of(key, "bridge firewall link_down macaddr tag") && value != "0"
        });
        (index, nic)
    };
    config.numbered("net").map(connection).collect()
}

fn shown(key: &str, value: &str) -> Value {
    guests::show(GuestType::Qemu, key, value)
}

fn list(call: &HandlerCall) -> PveResult<Value> {
    let config = call.vm().load()?;
    let mut entries = BTreeMap::from([("digest".into(), json!({"value": config.digest}))]);
    entries.extend(
        config.values.iter().map(|(key, it)| (key.clone(), json!({"value": shown(key, it)}))),
    );
    for (key, new) in config.changes() {
        let is_forced = config.deletions().get(&key) == Some(&true);
        let (field, value) = match new {
            Some(new) => ("pending", shown(&key, &new)),
            None => ("delete", json!(1 + u8::from(is_forced))),
        };
        entries.entry(key).or_default()[field] = value;
    }
    let keyed = |(key, mut entry): (String, Value)| {
        entry["key"] = key.into();
        entry
    };
    Ok(entries.into_iter().map(keyed).collect())
}

/// A changed `ipconfigN` is not listed, unless it is new or gone.
fn list_cloudinit(call: &HandlerCall) -> PveResult<Value> {
    let config = call.vm().load()?;
    let mut old = config.section(OLD_CLOUDINIT);
    let added = old.remove("added").unwrap_or_default();
    let entry = |(key, value): (&String, &String)| {
        let value = shown(key, value);
        match old.get(key) {
            _ if split_list(&added).any(|it| it == key) => {
                Some(json!({"key": key, "pending": value}))
            }
            _ if !is_one_of(key, CLOUDINIT) || value == 0 => None,
            Some(old) => Some(json!({"key": key, "value": shown(key, old), "pending": value})),
            None => Some(json!({"key": key, "value": value})),
        }
    };
    let deleted = old.keys().filter(|key| config.get(key).is_none());
    Ok(config
        .values
        .iter()
        .filter_map(entry)
        .chain(deleted.map(|key| json!({"key": key, "delete": 1})))
        .collect())
}

fn regenerate(call: &HandlerCall) -> PveResult<Value> {
    let (vm, file) = (call.vm(), call.vm().lock_file());
    let Some(_lock) = call.cluster.lock(&file, false) else {
        die!("can't lock file '{file}' - got timeout");
    };
    let mut config = vm.load()?;
    call.check_lock(&config)?;
    vm.generate_cloudinit(&mut config).map(|_| Value::Null)
}
