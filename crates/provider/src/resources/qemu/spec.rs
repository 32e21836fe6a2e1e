//! From Terraform's values to what is wanted of the VM.

use std::collections::BTreeMap;

use pvelink_cluster::vm::setting::{Parts, Wish, family};
use pvelink_cluster::vm::{Disk, Drive, Ha, Identity, Origin, Power, Proof, Reboot, Source, Spec};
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
pub fn spec(value: &Value) -> Spec {
    let mut spec = Spec::default();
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
        Some("running") => Power::Running,
        Some("stopped") => Power::Stopped,
        _ => Power::StartedOnce,
    };
    for (key, parts) in keys {
        if let (Ok(slot), Some(kind)) = (key.parse(), kinds.get(&key)) {
            spec.drives.insert(slot, drive(slot, *kind, parts).unwrap_or(Drive::Ignored));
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
        _ if VM.is_on(value, "automatic_reboot") => Reboot::Allowed,
        Some("error") => Reboot::Refused,
        _ => Reboot::Later,
    };
    spec
}

fn declared<'a>(item: &'a Item) -> impl Iterator<Item = (String, &'static str, String)> + 'a {
    let fields = item.mapped().filter(|(field, _)| declares(field, item.get(field)));
    fields.map(|(field, (key, part))| (key, part, field.encode(item.get(field))))
}

fn wish(key: &str, mut parts: Parts) -> Wish {
    if let Some(whole) = parts.remove("") {
        return Wish::Whole(whole);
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
    if matches!(family(key), "usb" | "hostpci") {
        let is_spice = family(key) == "usb" && !parts.contains_key("mapping");
        parts
            .entry("host".to_owned())
            .or_insert_with(|| if is_spice { "spice" } else { "" }.into());
        parts.entry("mapping".to_owned()).or_default();
    }
    Wish::Parts(parts)
}

fn drive(slot: Slot, kind: Kind, mut parts: Parts) -> Option<Drive> {
    // These only report which volume it is.
    parts.retain(|part, _| part != "@volume" && part != "@file");
    let mut take = |part: &str| parts.remove(part).filter(|text| !text.is_empty());
    Some(match kind {
        Kind::Disk => {
            let (storage, format) = (take("@storage")?.parse().ok()?, take("format"));
            let size = if slot.is_firmware() { None } else { Some(take("size")?.parse().ok()?) };
            Drive::Disk(Disk { storage, size, format, options: parts })
        }
        Kind::Passthrough => {
            let (file, _) = (take("file")?, take("size"));
            Drive::Passthrough { file, options: parts }
        }
        Kind::Cdrom if take("@host").is_some_and(|host| host == "1") => {
            Drive::Cdrom("cdrom".into())
        }
        Kind::Cdrom => Drive::Cdrom(take("@iso").unwrap_or_else(|| "none".into())),
        Kind::CloudInit => Drive::CloudInit(take("@storage")?.parse().ok()?),
        Kind::Ignored | Kind::Setting => Drive::Ignored,
    })
}

pub fn origin(value: &Value) -> Origin {
    let by_name = parsed(&value["clone"]).map(Source::Name);
    Origin {
        vmid: parsed(&value["vmid"]),
        source: parsed(&value["clone_id"]).map(Source::Vmid).or(by_name),
        linked: !VM.is_on(value, "full_clone"),
        namesakes: VM.is_on(value, "force_create"),
    }
}

/// The proof is kept in the state, since Terraform drops a tainted resource's private data.
pub fn identity(state: &Value) -> Result<Identity, Diagnostic> {
    let mark = parsed(&state["description"]).filter(|text: &String| Proof::is_mark(text));
    let proof = parsed(&state["smbios"][0]["uuid"]).map(Proof::Uuid).or(mark.map(Proof::Mark));
    let path = VmQemu::stored_path(state)?;
    Ok(Identity { path, proof: proof.unwrap_or(Proof::None) })
}
