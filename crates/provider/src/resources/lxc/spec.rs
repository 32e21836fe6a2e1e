//! From a plan to what is asked of the container: only where it differs from the state, so that an
//! update touches nothing that the plan does not show.

use pvelink_cluster::guest::lxc::setting::{is_host_path, is_mount};
use pvelink_cluster::guest::lxc::{
    ContainerIdentity, ContainerOrigin, ContainerSpec, DesiredMount, MountBacking, setting,
};
use pvelink_cluster::guest::{Ha, Parts};
use pvelink_model::text::without_bom;
use pvelink_tfplugin::{Diagnostic, Mode, Value};

use super::Lxc;
use super::blocks::{Item, encode, items};
use super::table::CONTAINER;
use crate::resources::guest::Guest;
use crate::resources::guest::field::{Unset, is_derived, parsed};

pub struct Asked {
    pub spec: ContainerSpec,
    /// `spec` lists every mount point, changed or not.
    pub changes_mounts: bool,
}

impl Asked {
    pub fn is_nothing(&self) -> bool {
        let ContainerSpec { settings, removed, node, pool, ha, running, .. } = &self.spec;
        let is_placed = node.is_none() && pool.is_none() && ha.is_none() && running.is_none();
        is_placed && settings.is_empty() && removed.is_empty() && !self.changes_mounts
    }
}

pub fn asked(planned: &Value, prior: &Value) -> Asked {
    let (mut spec, mut changes_mounts) = (ContainerSpec::default(), false);
    let declared = items(planned);
    for item in &declared {
        let stored = item.stored_in(prior);
        for (key, part, text) in differences(item, stored) {
            spec.settings.entry(key).or_default().insert(part.to_owned(), text);
        }
        if is_mount(&item.key) {
            let options = spec.settings.remove(&item.key).unwrap_or_default();
            let is_changed = stored.is_none() || !options.is_empty();
            let mount = mount(item, stored, prior, options);
            let stays = match &mount.backing {
                MountBacking::Storage(_) => {
                    stored.is_some_and(|it| it["storage"] == item.value["storage"])
                }
                other => *other == MountBacking::Unchanged,
            };
            changes_mounts |= is_changed || !stays;
            spec.mounts.insert(item.key.clone(), mount);
        }
    }
    let stored = items(prior).into_iter().map(|item| item.key);
    spec.removed = stored.filter(|key| declared.iter().all(|item| item.key != *key)).collect();
    changes_mounts |= spec.removed.iter().any(|key| is_mount(key));

    let ha = |value: &Value| {
        let state = parsed::<String>(&value["hastate"])?.replace("enabled", "started");
        Some(Ha { state, group: parsed(&value["hagroup"]) })
    };
    let pool = |value: &Value| parsed(&value["pool"]);
    spec.ha = Some(ha(planned)).filter(|wanted| *wanted != ha(prior));
    spec.pool = Some(pool(planned)).filter(|wanted| *wanted != pool(prior));
    spec.running = Some(CONTAINER.is_on(planned, "start"))
        .filter(|starts| *starts != CONTAINER.is_on(prior, "start"));
    // The HA manager would start it a moment later, too late for its address.
    if spec.ha.iter().flatten().any(|ha| ha.state == "started") {
        spec.running = Some(true);
    }
    let node = identity(prior).ok().map(|identity| identity.path.node);
    spec.node = parsed(&planned["target_node"]).filter(|wanted| Some(wanted) != node.as_ref());
    spec.may_reboot = CONTAINER.is_on(planned, "automatic_reboot");
    spec.bwlimit = parsed(&planned["bwlimit"]);
    Asked { spec, changes_mounts }
}

fn differences(item: &Item, stored: Option<&Value>) -> Vec<(String, &'static str, String)> {
    let difference = |field| {
        let ((key, part), value) = (item.target(field)?, item.get(field));
        let is_asked = match stored {
            _ if is_derived(key) || is_derived(part) || value.is_unknown() => false,
            Some(stored) => stored[field.name.as_str()] != *value,
            // A NIC that is declared does not stay in its template's VLAN.
            None if field.unset == Unset::Inherit => !value.is_null() || field.is_computed(),
            None => !value.is_null() || field.unset != Unset::Keep,
        };
        is_asked.then(|| (key.to_owned(), part, encode(field, value)))
    };
    item.group.fields.iter().filter(|it| it.mode != Mode::Computed).filter_map(difference).collect()
}

fn mount(item: &Item, stored: Option<&Value>, prior: &Value, mut options: Parts) -> DesiredMount {
    let text = |name: &str| parsed::<String>(&item.value[name]);
    // The plan has the stored volume wherever that is to stay as it is.
    let named = text("volume").or(text("storage").filter(|storage| is_host_path(storage)));
    let backing = match (named.clone(), parsed(&item.value["storage"])) {
        (Some(volume), _) if stored.is_none_or(|it| it["volume"].as_str() != Some(&volume)) => {
            MountBacking::Named(volume)
        }
        (None, Some(storage)) => MountBacking::Storage(storage),
        _ => MountBacking::Unchanged,
    };
    let size = text("size").and_then(|size| setting::parse_size(&size));
    // For a folder of the host, the size is only a label.
    let is_labelled = options.remove("size").is_some() && named.is_some_and(|it| is_host_path(&it));
    options.extend(size.filter(|_| is_labelled).map(|size| ("size".to_owned(), size.to_string())));
    let has_its_name = |it: &Item| text("key").is_some() && it.value["key"] == item.value["key"];
    let previous_key = items(prior).into_iter().find(has_its_name).map(|it| it.key);
    DesiredMount { backing, size, path: text("mp"), previous_key, options }
}

pub fn origin(value: &Value) -> ContainerOrigin {
    let text = |name: &str| parsed::<String>(&value[name]);
    let flag = |name: &str| CONTAINER.is_on(value, name).then(|| "1".to_owned());
    let source = text("clone").map(|source| source.trim().to_owned());
    let options = if source.is_some() {
        let full = value["full"].as_bool().or(text("clone_storage").map(|_| true));
        vec![
            ("full", full.map(|full| u8::from(full).to_string())),
            ("storage", text("clone_storage").filter(|_| full == Some(true))),
        ]
    } else {
        let lines =
            |keys: String| without_bom(&keys).lines().flat_map(|key| [key.trim(), "\n"]).collect();
        vec![
            ("ostemplate", text("ostemplate")),
            ("password", text("password")),
            ("ssh-public-keys", text("ssh_public_keys").map(lines)),
            ("restore", flag("restore")),
            ("unique", flag("restore").and(flag("unique"))),
            ("ignore-unpack-errors", flag("ignore_unpack_errors")),
        ]
    };
    let options = options.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text?)));
    ContainerOrigin { vmid: parsed(&value["vmid"]), source, options: options.collect() }
}

/// It is kept in the state, since Terraform drops a tainted resource's private data. A state of
/// Telmate's has the same in its own attributes.
pub fn identity(state: &Value) -> Result<ContainerIdentity, Diagnostic> {
    let path = Lxc::stored_path(state)?;
    if !state["known_by"].is_null() {
        return Ok(ContainerIdentity {
            path,
            identifiers: state["known_by"].items().iter().filter_map(parsed).collect(),
        });
    }
    let macs = state["network"].items().iter().filter_map(|nic| nic["hwaddr"].as_str());
    let hostname = state["hostname"].as_str().filter(|name| !name.is_empty());
    Ok(ContainerIdentity::new(path, macs.filter(|mac| !mac.is_empty()), hostname))
}
