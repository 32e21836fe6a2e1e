//! What sync writes into one host, and how it tells that from what people wrote.

use std::collections::BTreeSet;

use pvelink_api::http::segment;
use pvelink_model::text::listed;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::contents::{Entry, Variables};
use super::pairing::{is_same_guest, nameless};
use super::{Cluster, Guests};
use crate::Host;

/// The variable that holds a [`Record`].
const RECORD: &str = "pvelink_sync";
/// The credential replaces `ansible_ssh_common_args`, so a host's own options go in these.
pub const EXTRA_ARGS: [&str; 3] =
    ["ansible_ssh_extra_args", "ansible_sftp_extra_args", "ansible_scp_extra_args"];
const ALIAS_OPTION: &str = "-oHostKeyAlias=";

/// What sync has given a host. All else on it is a person's.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// The selectors of the run that added it, encoded so that they hold no Jinja.
    pub selection: String,
    #[serde(default)]
    pub cluster: Cluster,
    variables: BTreeSet<String>,
    groups: BTreeSet<String>,
}

impl Record {
    pub fn of(entry: &Entry) -> Option<Self> {
        Self::deserialize(entry.variables.get(RECORD)?).ok()
    }
}

/// The groups that sync has put the host in.
pub fn groups(entry: &Entry) -> BTreeSet<String> {
    Record::of(entry).unwrap_or_default().groups
}

/// Whether a person has set the host's `ansible_host`.
pub fn has_own_address(entry: &Entry) -> bool {
    Record::of(entry).is_some_and(|record| !record.variables.contains("ansible_host"))
}

/// The host that a guest should have, made from the `old` one if there is one.
pub fn entry(
    host: &Host,
    name: &str,
    old: Option<&Entry>,
    guests: &Guests,
    has_jump: bool,
    warnings: &mut Vec<String>,
) -> Entry {
    let blank = Entry { enabled: true, ..Entry::default() };
    let mut new = Entry { name: name.to_owned(), ..old.unwrap_or(&blank).clone() };
    match &host.identity {
        Some(identity) => new.instance_id = identity.to_string(),
        None if is_same_guest(host, &new) => {}
        None => new.instance_id = nameless(host),
    }

    let before = Record::of(&new);
    let selection = before.as_ref().map_or(segment(&guests.selection), |it| it.selection.clone());
    // Marks that still fit stay, so that a new node or another login rewrites no host.
    let cluster = before.as_ref().map(|it| &it.cluster).filter(|it| it.may_be(guests.cluster));
    let cluster = cluster.unwrap_or(guests.cluster).clone();
    let mut record =
        Record { selection, cluster, groups: host.groups.clone(), ..Record::default() };
    // With no record, there is no telling ours from a person's, and Proxmox knows better.
    let ours = before.map_or_else(
        || {
            host.variables
                .keys()
                .map(|it| (*it).to_owned())
                .chain(["ansible_host".into()])
                .collect()
        },
        |record| record.variables,
    );
    new.variables.retain(|name, _| !ours.contains(name));
    let mut overruled = Vec::new();
    for (&variable, value) in &host.variables {
        let value = json!(value);
        if let Some(theirs) = new.variables.get(variable) {
            overruled.extend((*theirs != value).then_some(variable));
        } else {
            new.variables.insert(variable.to_owned(), value);
            record.variables.insert(variable.to_owned());
        }
    }
    if !overruled.is_empty() {
        let overruled = listed(overruled);
        warnings.push(format!("{name} keeps what was set by hand, though it differs: {overruled}"));
    }
    if has_jump && new.instance_id != nameless(host) {
        set_alias(&mut new.variables, &new.instance_id);
    }
    new.variables.insert(RECORD.to_owned(), json!(record));
    new
}

/// Has ssh look the host key up by the guest's identity. A new lease then changes no host key, and
/// a job whose address is out of date fails, even where another guest has that address now.
fn set_alias(variables: &mut Variables, identity: &str) {
    let option = format!("{ALIAS_OPTION}{identity}");
    for name in EXTRA_ARGS {
        if let Value::String(text) = variables.entry(name).or_insert_with(|| "".into()) {
            let ours = format!("{ALIAS_OPTION}pvelink-");
            *text = match text.split_whitespace().find(|word| word.starts_with(&ours)) {
                Some(old) => text.replace(old, &option),
                // Last, because of two values ssh takes the first.
                None => format!("{text} {option}").trim_start().to_owned(),
            };
        }
    }
}
