//! The endpoints that are specific to inventories: the script, the bulk calls and group removal.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use crate::AwxServer;
use crate::routes::{AwxResult, QueryParams, field_error, html};
use crate::store::{AwxModel, id, merged, text};

/// Parses variables written as JSON, or as YAML that has only `name: value` lines.
pub fn parse_variables(text: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(text).ok().or_else(|| {
        let lines = text.lines().filter(|it| !["", "---"].contains(it) && !it.starts_with('#'));
        let pair = |line: &str| {
            let (name, value) = line.split_once(": ").filter(|(_, it)| !it.starts_with('!'))?;
            Some((name.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
        };
        lines.map(pair).collect()
    })
}

fn variables(object: &Value) -> Value {
    parse_variables(text(object, "variables")).unwrap_or_default().into()
}

fn names(objects: &[&Value]) -> Value {
    let mut names: Vec<_> = objects.iter().map(|object| text(object, "name")).collect();
    names.sort_unstable();
    names.into()
}

/// Builds an object without the empty lists and maps, which AWX omits from the script.
fn without_empty<const N: usize>(parts: [(&str, Value); N]) -> Map<String, Value> {
    let parts = parts.into_iter().filter(|(_, part)| *part != json!([]) && *part != json!({}));
    parts.map(|(name, part)| (name.to_owned(), part)).collect()
}

impl AwxServer {
    fn members(&self, group: &Value, relation: &str) -> Vec<&Value> {
        let plural = if relation == "hosts" { "hosts" } else { "groups" };
        self.store.linked(&format!("groups/{}/{relation}", id(group)), plural)
    }

    pub fn script(&self, inventory: u64, query: &QueryParams) -> Value {
        let is_listed = |host: &&Value| query.contains_key("all") || host["enabled"] == true;
        let mut hosts = self.store.in_inventory("hosts", inventory);
        hosts.retain(is_listed);
        let (groups, mut grouped) = (self.store.in_inventory("groups", inventory), BTreeSet::new());
        let mut script = json!({});
        for group in &groups {
            let mut members = self.members(group, "hosts");
            members.retain(is_listed);
            grouped.extend(members.iter().map(|member| id(member)));
            let children = names(&self.members(group, "children"));
            let entry = without_empty([
                ("hosts", names(&members)),
                ("children", children),
                ("vars", variables(group)),
            ]);
            if !entry.is_empty() {
                script[text(group, "name")] = entry.into();
            }
        }
        let own = self.store.get("inventories", inventory).map(variables).unwrap_or_default();
        script["all"] = without_empty([("vars", own), ("children", names(&groups))]).into();
        let ungrouped: Vec<_> =
            hosts.iter().copied().filter(|it| !grouped.contains(&id(it))).collect();
        script["all"]["hosts"] = names(&ungrouped);
        if query.contains_key("hostvars") {
            script["_meta"] = json!({"hostvars": {}});
            for host in hosts {
                let mut variables = variables(host);
                for word in ["host", "tower"].iter().filter(|_| query.contains_key("towervars")) {
                    variables[format!("remote_{word}_enabled")] =
                        host["enabled"].to_string().into();
                    variables[format!("remote_{word}_id")] = id(host).into();
                }
                script["_meta"]["hostvars"][text(host, "name")] = variables;
            }
        }
        script
    }

    /// Removes a group, and those of its hosts and child groups that belong to no other group.
    pub fn remove_group(&mut self, group: &Value) {
        let members = ["hosts", "children"].map(|relation| {
            (relation, self.members(group, relation).into_iter().cloned().collect::<Vec<_>>())
        });
        self.store.remove("groups", id(group));
        for (relation, members) in members {
            for member in members {
                if self.store.all("groups").any(|it| self.members(it, relation).contains(&&member))
                {
                    continue;
                }
                match relation {
                    "hosts" => drop(self.store.remove("hosts", id(&member))),
                    _ => self.remove_group(&member),
                }
            }
        }
    }

    pub fn bulk(&mut self, call: &str, body: &Value) -> AwxResult {
        let (max_created, max_deleted) = self.switches.bulk_limits.ok_or(html(404))?;
        let hosts = body["hosts"].as_array().map(Vec::as_slice).unwrap_or_default();
        match call {
            "bulk" => Ok((
                200,
                json!({"BULK_JOB_MAX_LAUNCH": 100, "BULK_HOST_MAX_CREATE": max_created, "BULK_HOST_MAX_DELETE": max_deleted}),
            )),
            _ if hosts.is_empty() => Err(field_error("hosts", "This list may not be empty.")),
            "host_create" if hosts.len() > max_created => Err(field_error(
                "__all__",
                "Number of hosts exceeds system setting BULK_HOST_MAX_CREATE",
            )),
            "host_create" => {
                self.create_hosts(body["inventory"].as_u64().unwrap_or_default(), hosts)
            }
            "host_delete" if hosts.len() > max_deleted => Err(field_error(
                "ERROR",
                "Number of hosts exceeds system setting BULK_HOST_MAX_DELETE",
            )),
            "host_delete" => self.remove_hosts(hosts),
            _ => Err(html(404)),
        }
    }

    fn create_hosts(&mut self, inventory: u64, hosts: &[Value]) -> AwxResult {
        let mut counts = BTreeMap::<&str, usize>::new();
        for host in self.store.in_inventory("hosts", inventory).into_iter().chain(hosts) {
            *counts.entry(text(host, "name")).or_default() += 1;
        }
        let duplicates = hosts.iter().filter(|host| counts[text(host, "name")] > 1);
        let duplicates: Vec<_> =
            duplicates.map(|host| format!("'{}'", text(host, "name"))).collect();
        if !duplicates.is_empty() {
            let message = "Hostnames must be unique in an inventory. Duplicates found:";
            return Err(field_error("__all__", &format!("{message} [{}]", duplicates.join(", "))));
        }
        let kind = AwxModel::of("hosts").expect("it is listed");
        let (url, mut made) = (format!("/api/v2/inventories/{inventory}/"), Vec::new());
        let blank = merged(&kind.blank(), &json!({"inventory": inventory}));
        for host in hosts {
            let (_, mut host) = self.write(kind, &blank, host)?;
            host["inventory"] = url.as_str().into();
            host.as_object_mut().and_then(|fields| fields.remove("type"));
            made.push(host);
        }
        Ok((201, json!({"url": url, "hosts": made})))
    }

    fn remove_hosts(&mut self, ids: &[Value]) -> AwxResult {
        let ids = ids.iter().map(|id| id.as_u64().unwrap_or_default());
        if let Some(id) = ids.clone().find(|id| self.store.get("hosts", *id).is_none()) {
            let message = "Hosts do not exist or you lack permission to delete it";
            return Err((400, json!({"hosts": {id.to_string(): message}})));
        }
        let removed = ids.filter_map(|id| self.store.remove("hosts", id)).map(|host| {
            (id(&host).to_string(), format!("The host {} was deleted", text(&host, "name")).into())
        });
        Ok((201, json!({"hosts": removed.collect::<Map<_, _>>()})))
    }
}
