//! The arguments of `proxmox_template`, which are the options of `pvelink template create`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use pvelink_cluster::template::{ExtraSetting, Recipe, TemplateNodes, TemplateSettings};
use pvelink_tfplugin::{Attribute, Block, Diagnostic, Mode, Type, Value};

use super::{given, needed};

/// The arguments whose change replaces the template.
pub const FIXED: [&str; 8] =
    ["name", "image", "checksum", "vmid", "storage", "disk_size", "uefi", "cloud_init"];

pub fn schema() -> Block {
    use Type::{Bool, Number, String};
    let arguments = [
        ("checksum", String, "The image's checksum, or the URL or path of a list such as `SHA256SUMS` or `CHECKSUM`.".into()),
        ("nodes", Type::set(String), "The nodes that get a copy, or `[\"all\"]`. By default, the first by name.".into()),
        ("vmid", Number, "The vmid of the first copy. The others get the next that are free.".into()),
        ("storage", String, "The storage for its disks. By default `local-lvm`, `local-zfs`, or the first that fits.".into()),
        ("image_storage", String, "The storage that holds the image until it is imported. By default `local`, or the first that fits.".into()),
        ("pool", String, "The pool to put it in.".into()),
        ("disk_size", String, "Grow the disk to this, such as `20G`.".into()),
        ("cpu", String, format!("The CPU type. Default: `{}`.", TemplateSettings::CPU)),
        ("cores", Number, format!("The number of cores. Default: {}.", TemplateSettings::CORES)),
        ("memory", Number, format!("The memory, in MiB. Default: {}.", TemplateSettings::MEMORY)),
        ("scsihw", String, format!("The SCSI controller. Default: `{}`.", TemplateSettings::SCSIHW)),
        ("bridge", String, format!("The bridge of its NIC. Default: `{}`.", TemplateSettings::BRIDGE)),
        ("vlan", Number, "The VLAN of its NIC.".into()),
        ("uefi", Bool, "Boot with UEFI, in place of a BIOS. Default: false.".into()),
        ("serial", Bool, "Give it a serial console, in place of a screen. Default: true.".into()),
        ("settings", Type::map(String), "Any other keys of its config, such as `{ machine = \"q35\" }`. An empty value leaves the key out.".into()),
        ("cloud_init", String, format!("The slot of the cloud-init drive, or `none`. Default: `{}`.", Recipe::CLOUD_INIT)),
        ("ciuser", String, "The user to log in as. By default, the image's own.".into()),
        ("sshkeys", String, "That user's public SSH keys, one a line.".into()),
        ("agent", Bool, "Add a snippet that installs the QEMU guest agent at a clone's first boot. Default: false.".into()),
        ("snippet_storage", String, "The storage for that snippet. By default a shared one, or the first that fits.".into()),
    ];
    let about = format!(
        "A template from a cloud image. A change of `{}` replaces it, which is refused while it has linked clones. Import it by its name.",
        FIXED.join("`, `")
    );
    let password = Attribute::new(String, Mode::Optional, "That user's password, or its hash.");
    let found = |kind, description| Attribute::new(kind, Mode::Computed, description);
    let optional = |block: Block, (name, kind, description): (&str, Type, std::string::String)| {
        block.attribute(name, Attribute::new(kind, Mode::Optional, description))
    };
    (arguments.into_iter().fold(Block::new(about), optional))
        .attribute("name", Attribute::new(String, Mode::Required, "Its name, for a VM's `clone`."))
        .attribute("image", Attribute::new(String, Mode::Required, "A URL, a file or a volume. A qcow2, raw or vmdk image, which may be packed with xz, zstd or gzip."))
        .attribute("cipassword", Attribute { sensitive: true, ..password })
        .attribute("id", found(String, "Its name."))
        .attribute("vmids", found(Type::map(Number), "The vmid of each node's copy."))
        .attribute("uuids", found(Type::map(String), "The SMBIOS UUID of each copy, by vmid. A guest with another is never touched."))
        .attribute("agent_snippet", found(String, "The id of the agent's snippet."))
        .attribute("drift", found(Type::list(String), "The keys that have been changed outside Terraform, and that an apply sets back."))
}

/// What is still unknown counts as unset.
pub fn recipe(value: &Value) -> Result<Recipe, Diagnostic> {
    let usual = || Recipe::CLOUD_INIT.parse().ok();
    let recipe = Recipe {
        settings: settings(value)?,
        checksum: given(value, "checksum", str::parse)?,
        nodes: placement(value)?,
        vmid: given(value, "vmid", str::parse)?,
        storage: given(value, "storage", str::parse)?,
        image_storage: given(value, "image_storage", str::parse)?,
        disk_size: given(value, "disk_size", str::parse)?,
        uefi: value["uefi"].as_bool().unwrap_or(false),
        cloud_init: given(value, "cloud_init", Recipe::cloud_init_slot)?.unwrap_or_else(usual),
        name: needed(value, "name", str::parse)?,
        image: needed(value, "image", str::parse)?,
    };
    recipe.check(value["agent"] == Value::Bool(true))?;
    Ok(recipe)
}

pub fn placement(value: &Value) -> Result<TemplateNodes, Diagnostic> {
    if value["nodes"] == Value::List(Vec::new()) {
        let message = "`nodes` is empty\nfix: name a node, or leave it out for the first";
        return Err(Diagnostic::error(message).at("nodes"));
    }
    let names = value["nodes"].items().iter().filter_map(Value::as_str).map(str::parse);
    let names = names.collect::<Result<_, _>>();
    names
        .map(TemplateNodes::new)
        .map_err(|why| Diagnostic::error(format!("`nodes`: {why}")).at("nodes"))
}

pub fn settings(value: &Value) -> Result<TemplateSettings, Diagnostic> {
    let text = |name| given(value, name, String::from_str);
    let more =
        value["settings"].entries().filter_map(|(key, it)| Some(format!("{key}={}", it.as_str()?)));
    let more = more.map(|text| text.parse::<ExtraSetting>()).collect::<Result<_, _>>();
    Ok(TemplateSettings {
        cpu: text("cpu")?,
        cores: given(value, "cores", within(1..=8192))?,
        memory: given(value, "memory", within(16..=u32::MAX))?,
        scsihw: text("scsihw")?,
        bridge: given(value, "bridge", TemplateSettings::bridge_name)?,
        vlan: given(value, "vlan", within(1..=4094))?,
        no_serial: value["serial"] == Value::Bool(false),
        ciuser: text("ciuser")?,
        cipassword: text("cipassword")?,
        sshkeys: given(value, "sshkeys", TemplateSettings::public_keys)?,
        agent: text("agent_snippet")?,
        pool: given(value, "pool", str::parse)?,
        more: more.map_err(|why| Diagnostic::error(format!("`settings`: {why}")).at("settings"))?,
    })
}

fn within<T: FromStr + PartialOrd + std::fmt::Display>(
    range: RangeInclusive<T>,
) -> impl FnOnce(&str) -> Result<T, String> {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number
            .ok_or_else(|| format!("give a whole number from {} to {}", range.start(), range.end()))
    }
}

/// Whether the step from `prior` to `config` in one of [`FIXED`] asks for another template.
pub fn replaces(name: &str, prior: &Value, config: &Value) -> bool {
    let parsed = (recipe(prior), recipe(config));
    let (Ok(old), Ok(new), false) = (parsed.0, parsed.1, config[name].is_unknown()) else {
        // An import cannot tell what the template was made from.
        return prior[name] != config[name] && (name == "name" || !prior["image"].is_null());
    };
    let is_pinned = matches!(new.checksum, Some(pvelink_cluster::files::ChecksumSource::Given(_)));
    match name {
        // Another mirror, or another folder, has the same bytes.
        "image" => old.image != new.image && !(is_pinned && old.checksum == new.checksum),
        "checksum" => new.checksum.is_some() && old.checksum != new.checksum,
        "vmid" => new.vmid.is_some_and(|vmid| {
            old.vmid != new.vmid && prior["uuids"][vmid.to_string().as_str()].is_null()
        }),
        "disk_size" => old.disk_size != new.disk_size,
        "uefi" => old.uefi != new.uefi,
        "cloud_init" => old.cloud_init != new.cloud_init,
        _ => prior[name] != config[name],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_change_that_means_another_disk_replaces_a_template() {
        let sum = "a".repeat(64);
        let prior = json!({"name": "t", "image": "a.img", "checksum": sum, "disk_size": "2G", "uuids": {"100": "u"}});
        let replaced = |prior: &serde_json::Value, name: &str, value: serde_json::Value| {
            let mut config = prior.clone();
            config[name] = value;
            replaces(name, &prior.clone().into(), &config.into())
        };
        for (name, value, expected) in [
            ("image", json!("https://example.org/b.img"), false),
            ("checksum", json!(format!("SHA256:{sum}")), false),
            ("checksum", json!(null), false),
            ("checksum", json!("b".repeat(64)), true),
            ("disk_size", json!("2048M"), false),
            ("disk_size", json!("3G"), true),
            ("uefi", json!(false), false),
            ("cloud_init", json!("ide2"), false),
            ("vmid", json!(100), false),
            ("vmid", json!(101), true),
            ("name", json!("u"), true),
        ] {
            assert_eq!(replaced(&prior, name, value.clone()), expected, "{name} = {value}");
        }
        assert!(replaced(&json!({"name": "t", "image": "a.img"}), "image", json!("b.img")));
        assert!(!replaced(&json!({"name": "t"}), "image", json!("b.img")));
    }
}
