//! An inventory as AWX holds it, and the changes that can be made to it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use pvelink_model::Vmid;
use pvelink_model::text::{excerpt, listed};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{AwxClient, AwxError, AwxId};

/// The description of every object that sync creates. A group with another one belongs to a user.
pub const MADE_BY: &str = "Made by pvelink awx sync";

pub type AwxVariables = Map<String, Value>;

/// Hosts and groups are keyed by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InventoryContents {
    pub variables: AwxVariables,
    pub hosts: BTreeMap<String, AwxHost>,
    pub groups: BTreeMap<String, AwxGroup>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct AwxHost {
    pub id: AwxId,
    pub name: String,
    pub enabled: bool,
    /// For a host that sync created: the guest's identity, or `pvelink-VMID` until that is known.
    pub instance_id: String,
    #[serde(skip)]
    pub variables: AwxVariables,
}

impl AwxHost {
    /// `None` for a host that a person or an inventory source made.
    pub fn vmid(&self) -> Option<Vmid> {
        self.instance_id.strip_prefix("pvelink-")?.split('-').next()?.parse().ok()
    }

    pub fn text(&self, variable: &str) -> Option<&str> {
        self.variables.get(variable)?.as_str()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AwxGroup {
    pub id: AwxId,
    pub description: String,
    pub vars: AwxVariables,
    pub hosts: BTreeSet<String>,
    pub children: BTreeSet<String>,
}

impl InventoryContents {
    pub async fn read(awx: &AwxClient, inventory: AwxId) -> Result<Self, AwxError> {
        #[derive(Deserialize)]
        struct AwxScript {
            #[serde(rename = "_meta")]
            meta: AwxScriptMeta,
            #[serde(flatten)]
            groups: BTreeMap<String, AwxGroup>,
        }
        #[derive(Deserialize)]
        struct AwxScriptMeta {
            hostvars: BTreeMap<String, AwxVariables>,
        }
        #[derive(Deserialize)]
        struct ListedGroup {
            id: AwxId,
            name: String,
            description: String,
        }
        // The lists have the ids. Only the script has members, and variables parsed from YAML.
        let (path, order) = (format!("inventories/{inventory}"), [("order_by", "id")]);
        let hosts: Vec<AwxHost> = awx.list(&format!("{path}/hosts/"), &order).await?;
        let groups: Vec<ListedGroup> = awx.list(&format!("{path}/groups/"), &order).await?;
        let mut script: AwxScript = awx.get(&format!("{path}/script/?hostvars=1&all=1")).await?;
        let hosts = hosts.into_iter().filter_map(|host| {
            let variables = script.meta.hostvars.remove(&host.name)?;
            Some((host.name.clone(), AwxHost { variables, ..host }))
        });
        let hosts = hosts.collect();
        let variables = script.groups.remove("all").unwrap_or_default().vars;
        let groups = groups.into_iter().map(|ListedGroup { id, name, description }| {
            let group = script.groups.remove(&name).unwrap_or_default();
            (name, AwxGroup { id, description, ..group })
        });
        Ok(Self { variables, hosts, groups: groups.collect() })
    }

    /// Applies `edit` to this copy, as AWX will apply it to the real inventory.
    pub fn edit(&mut self, edit: &InventoryEdit) {
        match edit {
            InventoryEdit::Remove(names) => {
                self.hosts.retain(|name, _| !names.contains(name));
                for group in self.groups.values_mut() {
                    group.hosts.retain(|name| !names.contains(name));
                }
            }
            InventoryEdit::Update { from, to } => {
                self.hosts.remove(&from.name);
                self.hosts.insert(to.name.clone(), to.clone());
                for group in self.groups.values_mut().filter(|_| from.name != to.name) {
                    if group.hosts.remove(&from.name) {
                        group.hosts.insert(to.name.clone());
                    }
                }
            }
            InventoryEdit::Add(hosts) => {
                self.hosts.extend(hosts.iter().map(|it| (it.name.clone(), it.clone())));
            }
            InventoryEdit::AddGroup(name) => {
                let group = AwxGroup { description: MADE_BY.to_owned(), ..AwxGroup::default() };
                self.groups.insert(name.clone(), group);
            }
            InventoryEdit::Join { group, hosts } => {
                self.groups.entry(group.clone()).or_default().hosts.extend(hosts.iter().cloned());
            }
            InventoryEdit::Leave { group, hosts } => {
                let group = self.groups.entry(group.clone()).or_default();
                group.hosts.retain(|name| !hosts.contains(name));
            }
            InventoryEdit::RemoveGroup(name) => drop(self.groups.remove(name)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum InventoryEdit {
    #[display("{}", _0.iter().map(|name| format!("- host {name}")).join("\n"))]
    Remove(BTreeSet<String>),
    #[display("~ host {}: {}", from.name, differences(from, to))]
    Update { from: AwxHost, to: AwxHost },
    #[display("{}", _0.iter().map(|it| format!("+ host {}: {}", it.name, address(it))).join("\n"))]
    Add(Vec<AwxHost>),
    #[display("+ group {_0}")]
    AddGroup(String),
    #[display("~ group {group}: with {}", listed(hosts))]
    Join { group: String, hosts: BTreeSet<String> },
    #[display("~ group {group}: without {}", listed(hosts))]
    Leave { group: String, hosts: BTreeSet<String> },
    #[display("- group {_0}")]
    RemoveGroup(String),
}

fn address(host: &AwxHost) -> String {
    excerpt(host.text("ansible_host").unwrap_or("no address"))
}

fn differences(from: &AwxHost, to: &AwxHost) -> String {
    let names: BTreeSet<_> = from.variables.keys().chain(to.variables.keys()).collect();
    let differs = |name: &&String| from.variables.get(*name) != to.variables.get(*name);
    let variables = names.into_iter().filter(differs).map(|name| match name.as_str() {
        "ansible_host" => format!("{} -> {}", address(from), address(to)),
        _ => name.clone(),
    });
    let renamed = (from.name != to.name).then(|| format!("named {}", to.name));
    let rebuilt = (from.instance_id != to.instance_id).then(|| "new identity".into());
    listed(renamed.into_iter().chain(rebuilt).chain(variables))
}
