//! From Terraform's values to what is wanted of the VM.

use std::collections::BTreeMap;

use pvelink_cluster::guest::qemu::{
    DesiredDisk, DesiredDrive, DesiredPower, DesiredValue, IdentifiedBy, RebootPolicy, VmIdentity,
    VmOrigin, VmSpec,
};
use pvelink_cluster::guest::{CloneSource, Ha, Parts, is_mark, key_family};
use pvelink_cluster::snippet::is_only_agent;
use pvelink_model::Slot;
use pvelink_tfplugin::{Diagnostic, Mode, Value};

use super::VmQemu;
use super::table::VM;
use super::walk::{Item, items};
use crate::resources::guest::Guest;
use crate::resources::guest::field::{Field, Unset, is_derived, parsed};
use crate::resources::guest::group::Kind;

/// Whether `value` of `field` asks for anything.
pub fn declares(field: &Field, value: &Value) -> bool {
    match field.unset {
        _ if field.mode == Mode::Computed || field.is_computed() && value.is_unknown() => false,
        Unset::Default(_) | Unset::Clear => true,
        Unset::Inherit | Unset::Keep | Unset::Alternative => !field.is_unset(value),
    }
}

/// What a plan or a state says. An unknown value is one that no VM has; a drive with one is ignored.
pub fn spec(value: &Value) -> VmSpec {
    // A clone keeps the snippet that installs its agent, unless it has snippets of its own.
    let mut spec = VmSpec { keep_cicustom: Some(is_only_agent), ..VmSpec::default() };
    let mut keys = BTreeMap::<String, Parts>::new();
    let mut kinds = BTreeMap::new();
    for item in items(value) {
        if let Some((key, kind)) = &item.device {
            keys.entry(key.clone()).or_default();
            kinds.insert(key.clone(), *kind);
        }
        for (key, part, text) in declared(&item) {
            keys.entry(key).or_default().insert(part.to_owned(), text);
        }
    }
    let mut take = |key: &str| keys.remove(key)?.remove("").filter(|text| !text.is_empty());
    spec.pool = take("@pool").and_then(|pool| pool.parse().ok());
    let group = take("@ha-group");
    spec.ha =
        take("@ha-state").map(|state| Ha { state: state.replace("enabled", "started"), group });
    spec.power = match take("@power").as_deref() {
        Some("running") => DesiredPower::Running,
        Some("stopped") => DesiredPower::Stopped,
        _ => DesiredPower::StartedOnce,
    };
    for (key, parts) in keys {
        if let (Ok(slot), Some(kind)) = (key.parse(), kinds.get(&key)) {
            spec.drives.insert(slot, drive(slot, *kind, parts).unwrap_or(DesiredDrive::Ignored));
        } else {
            let wish = wish(&key, parts);
            spec.settings.insert(key, wish);
        }
    }
    spec.storage = parsed(&value["storage"]);
    spec.cloud_init = parsed(&value["cloudinit_cdrom_storage"]);
    let nodes = value["target_nodes"].items().iter().chain([&value["target_node"]]);
    spec.nodes = nodes.filter_map(parsed).collect();
    spec.reboot = match value["automatic_reboot_severity"].as_str() {
        _ if VM.is_on(value, "automatic_reboot") => RebootPolicy::Allowed,
        Some("error") => RebootPolicy::Refused,
        _ => RebootPolicy::Later,
    };
    spec
}

fn declared<'a>(item: &'a Item) -> impl Iterator<Item = (String, &'static str, String)> + 'a {
    let fields = item.mapped().filter(|(field, _)| declares(field, item.get(field)));
    fields.map(|(field, (key, part))| (key, part, field.encode(item.get(field))))
}

fn wish(key: &str, mut parts: Parts) -> DesiredValue {
    if let Some(whole) = parts.remove("") {
        return DesiredValue::Whole(whole);
    }
    if key == "cpu" && parts.keys().any(|part| is_derived(part)) {
        let flags =
            parts.iter().filter_map(|(part, state)| match (part.strip_prefix('@')?, &**state) {
                (_, "") => None,
                (flag, "off") => Some(format!("-{flag}")),
                (flag, _) => Some(format!("+{flag}")),
            });
        let flags = flags.collect::<Vec<_>>().join(";");
        parts.retain(|part, _| !is_derived(part));
        parts.insert("flags".to_owned(), flags);
    }
    // A device of the host is named in one of two ways, and the other must go.
    if matches!(key_family(key), "usb" | "hostpci") {
        let is_spice = key_family(key) == "usb" && !parts.contains_key("mapping");
        parts
            .entry("host".to_owned())
            .or_insert_with(|| if is_spice { "spice" } else { "" }.into());
        parts.entry("mapping".to_owned()).or_default();
    }
    DesiredValue::Parts(parts)
}

fn drive(slot: Slot, kind: Kind, mut parts: Parts) -> Option<DesiredDrive> {
    // These only report which volume it is.
    parts.retain(|part, _| part != "@volume" && part != "@file");
    let mut take = |part: &str| parts.remove(part).filter(|text| !text.is_empty());
    Some(match kind {
        Kind::Disk => {
            let (storage, format) = (take("@storage")?.parse().ok()?, take("format"));
            let size = if slot.is_firmware() { None } else { Some(take("size")?.parse().ok()?) };
            DesiredDrive::Disk(DesiredDisk { storage, size, format, options: parts })
        }
        Kind::Passthrough => {
            let (file, _) = (take("file")?, take("size"));
            DesiredDrive::Passthrough { file, options: parts }
        }
        Kind::Cdrom if take("@host").is_some_and(|host| host == "1") => {
            DesiredDrive::Cdrom("cdrom".into())
        }
        Kind::Cdrom => DesiredDrive::Cdrom(take("@iso").unwrap_or_else(|| "none".into())),
        Kind::CloudInit => DesiredDrive::CloudInit(take("@storage")?.parse().ok()?),
        Kind::Ignored | Kind::Setting => DesiredDrive::Ignored,
    })
}

pub fn origin(value: &Value) -> VmOrigin {
    let by_name = parsed(&value["clone"]).map(CloneSource::Name);
    VmOrigin {
        vmid: parsed(&value["vmid"]),
        source: parsed(&value["clone_id"]).map(CloneSource::Vmid).or(by_name),
        linked: !VM.is_on(value, "full_clone"),
        expects_same_name: VM.is_on(value, "force_create"),
    }
}

/// The proof is kept in the state, since Terraform drops a tainted resource's private data.
pub fn identity(state: &Value) -> Result<VmIdentity, Diagnostic> {
    let mark = parsed(&state["description"]).filter(|text: &String| is_mark(text));
    let proof = parsed(&state["smbios"][0]["uuid"])
        .map(IdentifiedBy::Uuid)
        .or(mark.map(IdentifiedBy::Mark));
    let path = VmQemu::stored_path(state)?;
    Ok(VmIdentity { path, by: proof.unwrap_or(IdentifiedBy::Vmid) })
}
