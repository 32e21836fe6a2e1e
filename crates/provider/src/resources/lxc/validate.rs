//! Mistakes in a configuration. What Telmate's provider takes and ignores is only a warning, so
//! that a project can move over as it is.

use std::collections::BTreeSet;

use pvelink_cluster::guest::lxc::setting::is_host_path;
use pvelink_tfplugin::{Diagnostic, Value};

use super::blocks::{Item, items};
use crate::resources::guest::checks::fault;
use crate::resources::guest::field::{Field, is_set, is_zero};

pub fn validate(config: &Value) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let mut keys = BTreeSet::new();
    for item in items(config) {
        let problem = |field: &Field| {
            let value = Some(item.get(field)).filter(|value| is_set(value))?;
            Some(
                Diagnostic::error(fault(field, value, !item.key.is_empty())?)
                    .at(item.path_of(&field.name)),
            )
        };
        found.extend(item.group.fields.iter().filter_map(problem));
        if item.group.name == "mountpoint" {
            let is_twice = !item.value["slot"].is_unknown() && !keys.insert(item.key.clone());
            found.extend(mount_point(&item, is_twice));
        }
    }
    let is_unset = |name: &str| is_zero(&config[name]);
    let (is_clone, not_for_a_clone) = (is_set(&config["clone"]), "a clone is a copy of its source");
    let idle = [
        ("force", true, "a guest that has the vmid is never overwritten"),
        ("ostemplate", is_clone, not_for_a_clone),
        ("password", is_clone, not_for_a_clone),
        ("ssh_public_keys", is_clone, not_for_a_clone),
        ("restore", is_clone, not_for_a_clone),
        ("ignore_unpack_errors", is_clone, not_for_a_clone),
        ("unique", is_unset("restore"), "it needs restore"),
        ("full", is_unset("clone"), "this is no clone"),
        ("clone_storage", is_unset("clone"), "this is no clone"),
        (
            "clone_storage",
            config["full"] == false.into(),
            "a linked clone stays on its template's storage",
        ),
        ("hagroup", is_unset("hastate"), "it needs hastate"),
        ("start", is_set(&config["template"]), "a template cannot run"),
    ];
    for (name, _, why) in
        idle.into_iter().filter(|(name, is_idle, _)| *is_idle && is_set(&config[*name]))
    {
        found.push(
            Diagnostic::warning(format!("{name} has no effect: {why}\nfix: remove it")).at(name),
        );
    }
    found
}

fn mount_point(item: &Item, is_twice: bool) -> Option<Diagnostic> {
    let (key, value) = (&item.key, item.value);
    let is_bound =
        value["storage"].is_unknown() || value["storage"].as_str().is_some_and(is_host_path);
    let is_unsized = is_zero(&value["storage"]) || !is_bound && is_zero(&value["size"]);
    let diagnostic = if is_twice {
        Diagnostic::error(format!(
            "{key} is declared twice\nfix: give each mount point its own slot"
        ))
    } else if is_zero(&value["key"]) || is_zero(&value["mp"]) {
        Diagnostic::error(format!("the key or the path of {key} is empty\nfix: give both a value"))
    } else if is_zero(&value["volume"]) && is_unsized {
        Diagnostic::error(format!("{key} needs a storage and a size, or a volume\nfix: add them"))
    } else if is_set(&value["file"]) {
        Diagnostic::warning("file has no effect: it is only read\nfix: name the volume in volume")
    } else {
        return None;
    };
    Some(diagnostic.at(item.path.clone()))
}
