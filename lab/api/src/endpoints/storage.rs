//! Storages, as `storage.cfg` defines them.

use serde_json::{Value, json};

use super::Object;
use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Failure, Result, die};
use crate::files::sections::{Section, Sections};
use crate::files::{join, split_list};
use crate::params::{Format, boolean, list, standard, text};

const FILE: &str = "storage.cfg";
pub const SIZE: u64 = 100 << 30;
pub const USED: u64 = SIZE / 4;

pub fn endpoints() -> Vec<Endpoint> {
    let content = list("content", Format::Content);
    vec![
        Endpoint::new("GET /storage", index).rule(Rule::Anyone).params([text("type")]),
        Endpoint::new("GET /storage/{storage}", read)
            .rule(Rule::Holds("/storage/{storage}", &["Datastore.Allocate"])),
        Endpoint::new("PUT /storage/{storage}", update)
            .rule(Rule::Holds("/storage", &["Datastore.Allocate"]))
            .params([
                content.clone(),
                boolean("disable"),
                list("nodes", Format::Node),
                boolean("shared"),
            ]),
        Endpoint::new("GET /nodes/{node}/storage", on_node)
            .rule(Rule::Anyone)
            .protected()
            .params([content, boolean("enabled"), standard("storage")]),
    ]
}

pub fn config(call: &Call) -> Result<Sections> {
    Ok(Sections::read(&call.cluster.folder, FILE)?)
}

pub fn is_enabled(section: &Section, node: &str) -> bool {
    section.get("disable") != "1" && section.is_on(node)
}

fn may_see(call: &Call, section: &Section) -> bool {
    call.may(&format!("/storage/{}", section.id), &["Datastore.Audit", "Datastore.AllocateSpace"])
}

fn missing(id: &str) -> Failure {
    Failure::new(500, format!("storage '{id}' does not exist"))
}

fn index(call: &Call) -> Result<Value> {
    let config = config(call)?;
    let listed =
        config.sections.iter().filter(|it| may_see(call, it) && call.wants("type", &it.kind));
    Ok(listed.map(|section| config.show(section, "storage")).collect())
}

fn read(call: &Call) -> Result<Value> {
    let (config, id) = (config(call)?, call.text("storage"));
    Ok(config.show(config.find(id).ok_or_else(|| missing(id))?, "storage"))
}

fn update(call: &Call) -> Result<Value> {
    let id = call.text("storage");
    let attempt = || {
        let _lock = call.lock_file(FILE)?;
        let mut config = config(call)?;
        let section =
            config.sections.iter_mut().find(|it| it.id == id).ok_or_else(|| missing(id))?;
        for key in ["disable", "nodes", "shared"] {
            section.values.extend(call.get(key).map(|value| (key.into(), value.into())));
        }
        if call.get("content").is_some() {
            // What a storage cannot hold is dropped, and the call still succeeds.
            let holds_files =
                !["lvm", "lvmthin", "rbd", "zfspool"].contains(&section.kind.as_str());
            let fits = |kind: &&str| holds_files || ["images", "rootdir"].contains(kind);
            let content =
                join(call.list("content").filter(fits).collect::<std::collections::BTreeSet<_>>());
            if content.is_empty() && !holds_files {
                die!("storage does not support content type 'none'");
            }
            section
                .values
                .insert("content".into(), if content.is_empty() { "none".into() } else { content });
        }
        let reply = json!({"storage": id, "type": section.kind});
        config.write(&call.cluster.folder, FILE)?;
        Ok(reply)
    };
    attempt().map_err(|failure: Failure| failure.during("update storage failed"))
}

fn on_node(call: &Call) -> Result<Value> {
    let mut sections = config(call)?.sections;
    if call.get("content").is_some() {
        sections.retain(|it| {
            is_enabled(it, &call.node)
                && split_list(it.get("content")).any(|has| call.list("content").any(|it| it == has))
        });
    }
    sections.retain(|section| call.wants("storage", &section.id));
    if call.get("storage").is_some() && sections.is_empty() {
        return Err(Failure::parameter("storage", "No such storage."));
    }
    sections
        .retain(|it| may_see(call, it) && !(call.is_set("enabled") && it.get("disable") == "1"));
    let entry = |section: &Section| {
        let enabled = is_enabled(section, &call.node);
        let (total, used) = if enabled { (SIZE, USED) } else { (0, 0) };
        let entry = json!({
            "storage": section.id, "type": section.kind, "content": section.get("content"),
            "shared": u8::from(section.get("shared") == "1"),
            "enabled": u8::from(enabled), "active": u8::from(enabled),
            "total": total, "used": used, "avail": total - used,
        });
        entry.with("used_fraction", enabled.then_some(0.25))
    };
    Ok(sections.iter().map(entry).collect())
}
