//! The changes that a sync can make, and the planning of those for the jump host.

use std::fmt;

use pvelink_model::advice::Message;
use pvelink_model::text::{excerpt, listed};

use super::client::AwxId;
use super::contents::InventoryEdit;
use super::credential_type::{TYPE_NAME, credential_type};
use super::jump::HostPatterns;
use super::known_hosts::KnownHosts;
use super::kubernetes::ContainerGroup;
use super::state::{AwxState, JobTemplate};
use super::{AwxError, JumpOptions};

/// An `id` of `None` means that the object is created.
pub enum AwxChange {
    CredentialType {
        id: Option<AwxId>,
    },
    /// `inputs` has all but the jump key. `differs` names the inputs that change.
    Credential {
        id: Option<AwxId>,
        name: String,
        inputs: CredentialInputs,
        differs: Vec<&'static str>,
    },
    AddInventory(String),
    Inventory(InventoryEdit),
    Attach {
        template: AwxId,
        name: String,
    },
    ContainerGroup {
        id: Option<AwxId>,
        group: ContainerGroup,
    },
    RunInContainerGroup {
        inventory: String,
    },
}

pub type CredentialInputs = [(&'static str, String); 5];

impl fmt::Display for AwxChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = |id: &Option<AwxId>| if id.is_some() { '~' } else { '+' };
        match self {
            Self::CredentialType { id } => write!(f, "{} credential type '{TYPE_NAME}'", sign(id)),
            Self::Credential { id: None, name, .. } => write!(f, "+ credential '{name}'"),
            Self::Credential { name, differs, .. } => {
                write!(f, "~ credential '{name}': {}", listed(differs))
            }
            Self::AddInventory(name) => write!(f, "+ inventory '{name}'"),
            Self::Inventory(edit) => edit.fmt(f),
            Self::Attach { name, .. } => write!(f, "~ job template '{name}': with the credential"),
            Self::ContainerGroup { id, group } => {
                write!(f, "{} container group '{}'", sign(id), group.name())
            }
            Self::RunInContainerGroup { inventory } => {
                write!(f, "~ inventory '{inventory}': runs in the container group")
            }
        }
    }
}

pub fn credential(
    options: &JumpOptions,
    state: &AwxState,
    targets: &HostPatterns,
    known: &KnownHosts,
) -> Vec<AwxChange> {
    let mut changes = Vec::new();
    let kind = state.credential_type.as_ref();
    if kind.is_none_or(|it| it.injectors != credential_type()["injectors"]) {
        changes.push(AwxChange::CredentialType { id: kind.map(|it| it.id) });
    }
    let inputs = [
        ("jump_host", options.host.host.clone()),
        ("jump_port", options.host.port.to_string()),
        ("jump_user", options.host.user.clone()),
        ("known_hosts", known.to_string()),
        ("targets", targets.0.clone()),
    ];
    let mut differs = Vec::new();
    if let Some(old) = &state.credential {
        let old_known = KnownHosts::parse(old.input("known_hosts"));
        let is_same = |id: &str, text: &str| match id {
            "known_hosts" => old_known == *known,
            _ => old.input(id) == text,
        };
        differs.extend(inputs.iter().filter(|(id, text)| !is_same(id, text)).map(|(id, _)| *id));
        if old_known.jump_key != known.jump_key || old.input("jump_key").is_empty() {
            differs.push("jump_key");
        }
        if differs.is_empty() {
            return changes;
        }
    }
    let (id, name) = (state.credential.as_ref().map(|it| it.id), options.credential.clone());
    changes.push(AwxChange::Credential { id, name, inputs, differs });
    changes
}

/// `pushed` is the name of the inventory that guests go to.
pub fn templates(
    state: &AwxState,
    pushed: Option<&str>,
    warnings: &mut Vec<Message>,
) -> Result<Vec<AwxChange>, AwxError> {
    let mut changes = Vec::new();
    for JobTemplate { id, name, inventory, extra_vars, credentials, .. } in &state.templates {
        let template = format!("the job template '{}'", excerpt(name));
        let kind = state.credential_type.as_ref().map(|it| it.id);
        match credentials.iter().find(|it| Some(it.type_id) == kind) {
            None => changes.push(AwxChange::Attach { template: *id, name: name.clone() }),
            Some(own) if state.credential.as_ref().is_some_and(|it| it.id == own.id) => {}
            Some(other) => {
                return Err(AwxError::Conflict {
                    what: format!(
                        "{template} has the jump credential '{}', and can have only one",
                        excerpt(&other.name)
                    ),
                    hint: "remove it from the template in AWX, or update it by giving its name to --credential",
                });
            }
        }
        let mut warn = |what: &str, hint: &str| {
            warnings.push(Message::new(format!("{template} {what}"), hint));
        };
        if !credentials.iter().any(|it| it.kind.as_deref() == Some("ssh")) {
            warn(
                "has no Machine credential\nThe jump key opens only the jump host.",
                "add one with the user and the key or password of the hosts",
            );
        }
        for variable in ["ansible_ssh_common_args", "ansible_ssh_host_key_checking"] {
            if extra_vars.contains(variable) {
                let what = format!("sets {variable}, which overrides the credential's");
                warn(&what, "remove it from the template's variables");
            }
        }
        let uses_it = state.inventory.as_ref().is_some_and(|it| Some(it.id) == *inventory);
        if let Some(pushed) = pushed.filter(|_| !uses_it).map(excerpt) {
            let what = format!("does not use the inventory '{pushed}', which the guests go to");
            warn(&what, "choose that one in the template, or give its own to --inventory");
        }
    }
    Ok(changes)
}

pub fn container_group(
    group: &ContainerGroup,
    inventory: Option<&str>,
    state: &AwxState,
    warnings: &mut Vec<Message>,
) -> Result<Vec<AwxChange>, AwxError> {
    let write = |id| AwxChange::ContainerGroup { id, group: group.clone() };
    let old = state.container_group.as_ref();
    let mut changes = match old.map(|it| (it, it.pod_spec_override.trim())) {
        None => vec![write(None)],
        Some((old, pod)) if !old.is_container_group || !group.is_mounted_by(pod) => {
            return Err(AwxError::Conflict {
                what: format!("AWX has an instance group '{}' that is not pvelink's", group.name()),
                hint: "give --container-group another name",
            });
        }
        Some((old, pod)) if group.wrote(pod) && pod != group.pod().trim() => {
            vec![write(Some(old.id))]
        }
        // It is up to date, or a user has customized it.
        Some(_) => Vec::new(),
    };
    let Some(inventory) = inventory else { return Ok(changes) };
    if !state.instance_groups.iter().any(|it| it.name == group.name()) {
        changes.push(AwxChange::RunInContainerGroup { inventory: inventory.to_owned() });
    }
    if let Some(first) = state.instance_groups.first().filter(|it| it.name != group.name()) {
        let first = excerpt(&first.name);
        warnings.push(Message::new(
            format!(
                "the inventory runs its commands in '{first}' first, whose pods lack the Secret"
            ),
            format!("put '{}' first among its instance groups", group.name()),
        ));
    }
    Ok(changes)
}
