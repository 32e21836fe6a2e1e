//! Where the jobs of an inventory will connect to, and which of its variables get in the way.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use pvelink_api::http::segment;
use pvelink_connect::ssh::SshTarget;
use pvelink_model::Invalid;
use pvelink_model::advice::Message;
use pvelink_model::text::excerpt;
use serde_json::Value;

use super::record::{EXTRA_ARGS, has_own_address};
use super::{AwxHost, AwxVariables, InventoryContents, normalize_host, with_port_unless_22};
use crate::Inventory;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    /// Its name in the inventory, or as given to `--host`.
    pub label: String,
    pub address: String,
    pub port: u16,
    /// What ssh looks for in `known_hosts`.
    pub name: String,
    /// The inventory that owns its line in `known_hosts`. Empty for a `--host`.
    pub owner: String,
    /// Whether the user gave it to `--host`. Such a host must answer.
    pub is_named: bool,
}

impl Destination {
    fn new(label: &str, host: &str, port: u16, owner: &str) -> Result<Self, Invalid> {
        let address = normalize_host(host)?;
        let name = if port == 22 { address.clone() } else { format!("[{address}]:{port}") };
        let (label, owner) = (label.to_owned(), owner.to_owned());
        Ok(Self { label, address, port, name, is_named: owner.is_empty(), owner })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoint = with_port_unless_22(&self.address, self.port);
        if self.label.eq_ignore_ascii_case(&self.address) {
            return f.write_str(&endpoint);
        }
        write!(f, "{} ({endpoint})", excerpt(&self.label))
    }
}

#[derive(Default)]
pub struct JobDestinations {
    pub destinations: Vec<Destination>,
    /// For each owner, the names that need a host key, including those that cannot be tried now.
    pub needed: BTreeMap<String, BTreeSet<String>>,
    pub warnings: Vec<Message>,
}

impl JobDestinations {
    pub fn add_host(&mut self, host: &SshTarget) -> Result<(), Invalid> {
        let to = Destination::new(host.host(), host.host(), host.port().unwrap_or(22), "")?;
        self.needed.entry(String::new()).or_default().insert(to.name.clone());
        self.destinations.push(to);
        Ok(())
    }

    pub fn add_inventory(
        &mut self,
        name: &str,
        contents: &InventoryContents,
        guests: Option<&Inventory>,
    ) {
        let owner = segment(&name);
        let mut needed = BTreeSet::new();
        let mut tried: BTreeSet<_> = self.destinations.iter().map(|it| it.name.clone()).collect();
        let guests = guests.iter().flat_map(|it| &it.hosts);
        let guests: BTreeMap<_, _> =
            guests.filter_map(|it| Some((it.identity.as_ref()?.as_str(), it))).collect();
        for host in contents.hosts.values() {
            let to = match destination(contents, host, &owner) {
                Ok(Some(to)) => to,
                Ok(None) => continue,
                Err(why) => {
                    let host = excerpt(&host.name);
                    let text = format!("the host key of {host} cannot be collected: {why}");
                    self.warnings.push(Message::new(text, "name it with --host"));
                    continue;
                }
            };
            needed.insert(to.name.clone());
            // A key is pinned to a guest's identity only at an address that it has just confirmed.
            let is_confirmed = guests.get(to.name.as_str()).is_some_and(|guest| {
                guest.problem.is_none()
                    && (guest.address.is_some_and(|it| it.to_string() == to.address)
                        || has_own_address(host))
            });
            let has_address = host.vmid().is_none() || host.variables.contains_key("ansible_host");
            let may_try = to.name != host.instance_id || is_confirmed;
            if host.enabled && has_address && may_try && tried.insert(to.name.clone()) {
                self.destinations.push(to);
            }
        }
        self.needed.insert(owner, needed);
        self.warn_of_variables(name, contents);
    }

    fn warn_of_variables(&mut self, name: &str, contents: &InventoryContents) {
        let shared = || contents.groups.values().map(|it| &it.vars).chain([&contents.variables]);
        let all = || shared().chain(contents.hosts.values().map(|it| &it.variables));
        let mut warn = |what: &str, hint: &str| {
            let text = format!("the inventory '{}' {what}", excerpt(name));
            self.warnings.push(Message::new(text, hint));
        };
        if all().any(|it| it.contains_key("ansible_ssh_common_args")) {
            warn(
                "sets ansible_ssh_common_args, which the credential replaces",
                "move what is still needed to each host's ansible_ssh_extra_args",
            );
        }
        let weakens_check = |args: &str| {
            ssh_option(args, "stricthostkeychecking")
                .is_some_and(|it| !["yes", "true"].contains(&&*it))
                || ssh_option(args, "userknownhostsfile").is_some()
        };
        if all().filter_map(|it| it.get("ansible_ssh_args")?.as_str()).any(weakens_check) {
            warn(
                "overrides the check of host keys in ansible_ssh_args",
                "remove StrictHostKeyChecking and UserKnownHostsFile there",
            );
        }
        let has_guests = contents.hosts.values().any(|host| host.vmid().is_some());
        let hidden = EXTRA_ARGS.iter().find(|name| shared().any(|it| it.contains_key(**name)));
        if let Some(variable) = hidden.filter(|_| has_guests) {
            let why = "which does not reach guests: each has its own";
            warn(&format!("sets {variable} for a group, {why}"), "add the options to those");
        }
    }
}

/// `None` for a host that is not reached by SSH.
fn destination(
    contents: &InventoryContents,
    host: &AwxHost,
    owner: &str,
) -> Result<Option<Destination>, Invalid> {
    let layers = variable_layers(contents, host);
    // Of two names for one setting, Ansible prefers the longer.
    let get = |names: &[&str]| {
        let value = names.iter().find_map(|name| layers.iter().find_map(|it| it.get(*name)))?;
        // An inventory plugin's text comes wrapped, so that it is not taken for a template.
        Some(match value.get("__ansible_unsafe").unwrap_or(value) {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        })
    };
    let connection = get(&["ansible_connection"]).unwrap_or("ssh".into());
    if !["ssh", "smart", "ansible.builtin.ssh"].contains(&connection.as_str()) {
        return Ok(None);
    }
    let port = get(&["ansible_ssh_port", "ansible_port"]).unwrap_or("22".into());
    let port =
        port.parse().ok().filter(|it| *it != 0).ok_or_else(|| Invalid::new(&port, "a port"))?;
    let endpoint = get(&["ansible_ssh_host", "ansible_host"]).unwrap_or(host.name.clone());
    let mut destination = Destination::new(&host.name, &endpoint, port, owner)?;
    if let Some(alias) = get(&EXTRA_ARGS[..1]).and_then(|args| ssh_option(&args, "hostkeyalias")) {
        destination.name = normalize_host(&alias)?;
    }
    Ok(Some(destination))
}

/// The host's variables, then its groups' from the nearest up, then the inventory's.
fn variable_layers<'a>(
    contents: &'a InventoryContents,
    host: &'a AwxHost,
) -> Vec<&'a AwxVariables> {
    let groups = || contents.groups.iter().rev();
    let mut ancestors: Vec<_> = groups().filter(|(_, it)| it.hosts.contains(&host.name)).collect();
    let mut next = 0;
    while let Some(&(child, _)) = ancestors.get(next) {
        for parent in groups().filter(|(_, it)| it.children.contains(child)) {
            if !ancestors.iter().any(|(name, _)| *name == parent.0) {
                ancestors.push(parent);
            }
        }
        next += 1;
    }
    let ancestors = ancestors.into_iter().map(|(_, group)| &group.vars);
    [&host.variables].into_iter().chain(ancestors).chain([&contents.variables]).collect()
}

/// The first value of an option among ssh's arguments, in lower case.
fn ssh_option(arguments: &str, name: &str) -> Option<String> {
    let arguments = arguments.to_ascii_lowercase();
    let mut words = arguments.split_once(name)?.1.split([' ', '=', '\'', '"']);
    words.find(|word| !word.is_empty()).map(str::to_owned)
}
