//! An inventory as a script prints it, and as a static file.

use std::collections::BTreeMap;
use std::fmt::Write;

use pvelink_ssh::JumpChain;
use serde::Serialize;

use super::hosts::KIND_GROUPS;
use super::variable::yaml_string;
use super::{Inventory, Variable};

type VariableMap = BTreeMap<&'static str, Variable>;

#[derive(Serialize)]
struct ScriptOutput<'a> {
    /// Without this, Ansible would run the script again for each host.
    #[serde(rename = "_meta")]
    meta: ScriptMeta<'a>,
    #[serde(flatten)]
    groups: BTreeMap<&'a str, ScriptGroup<'a>>,
}

#[derive(Serialize)]
struct ScriptMeta<'a> {
    hostvars: BTreeMap<&'a str, &'a VariableMap>,
}

#[derive(Serialize)]
struct ScriptGroup<'a> {
    /// Written even if empty, because Ansible reads a group of `{}` as a host with that name.
    hosts: Vec<&'a str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    vars: VariableMap,
}

/// The jump host is set on groups, so that `group_vars` can override it. It is not set on `all`,
/// where it would also apply to the hosts of other inventories.
fn group_variables(group: &str, jump: Option<&JumpChain>) -> VariableMap {
    let option = |jump| ("ansible_ssh_common_args", Variable::Text(format!("-o ProxyJump={jump}")));
    jump.filter(|_| KIND_GROUPS.contains(&group)).map(option).into_iter().collect()
}

impl Inventory {
    /// What `--list` prints, as JSON.
    pub fn script(&self, jump: Option<&JumpChain>) -> impl Serialize {
        let hostvars = self.hosts.iter().map(|host| (host.name.as_str(), &host.variables));
        let groups = self
            .groups()
            .into_iter()
            .map(|(name, hosts)| (name, ScriptGroup { hosts, vars: group_variables(name, jump) }));
        ScriptOutput { meta: ScriptMeta { hostvars: hostvars.collect() }, groups: groups.collect() }
    }

    pub fn yaml(&self, jump: Option<&JumpChain>) -> String {
        let mut yaml = String::from("# Made by `pvelink inventory`.\nall:\n  hosts:\n");
        let mut line = |depth: usize, key: &str, value: Option<&Variable>| {
            let value = value.map(|value| format!(" {}", value.yaml())).unwrap_or_default();
            let _ = writeln!(yaml, "{}{key}:{value}", "  ".repeat(depth));
        };
        for host in &self.hosts {
            line(2, &yaml_string(&host.name), None);
            host.variables.iter().for_each(|(name, value)| line(3, name, Some(value)));
        }
        line(1, "children", None);
        for (group, hosts) in self.groups() {
            line(2, group, None);
            line(3, "hosts", None);
            for host in hosts {
                line(4, &yaml_string(host), None);
            }
            let variables = group_variables(group, jump);
            if !variables.is_empty() {
                line(3, "vars", None);
                for (name, value) in &variables {
                    line(4, name, Some(value));
                }
            }
        }
        yaml
    }
}
