//! Sends a plan's changes to AWX.

use std::collections::{BTreeMap, BTreeSet};

use pvelink_api::http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::credential_type::credential_type;
use super::plan::{AwxChange, CredentialInputs};
use super::state::{AwxState, NamedObject};
use super::{AwxClient, AwxError, AwxHost, AwxId, InventoryEdit, JumpKey, MADE_BY, SyncReporter};

/// AWX's default limit for creating hosts in bulk. Its limit for deleting them is higher.
const BATCH_SIZE: usize = 100;

/// Records the id of each object that it creates, for the later changes that refer to it.
pub struct ChangeApplier<'a> {
    awx: &'a AwxClient,
    report: &'a dyn SyncReporter,
    key: Option<&'a JumpKey>,
    organization: AwxId,
    credential_type: Option<AwxId>,
    credential: Option<AwxId>,
    container_group: Option<AwxId>,
    inventory: AwxId,
    hosts: BTreeMap<String, AwxId>,
    groups: BTreeMap<String, AwxId>,
}

impl<'a> ChangeApplier<'a> {
    pub fn new(
        awx: &'a AwxClient,
        state: &AwxState,
        key: Option<&'a JumpKey>,
        report: &'a dyn SyncReporter,
    ) -> Self {
        let contents = state.inventory.iter().map(|it| &it.contents);
        let hosts = contents.clone().flat_map(|it| &it.hosts);
        let groups = contents.flat_map(|it| &it.groups);
        Self {
            awx,
            report,
            key,
            organization: state.organization,
            credential_type: state.credential_type.as_ref().map(|it| it.id),
            credential: state.credential.as_ref().map(|it| it.id),
            container_group: state.container_group.as_ref().map(|it| it.id),
            inventory: state.inventory.as_ref().map_or(0, |it| it.id),
            hosts: hosts.map(|(name, host)| (name.clone(), host.id)).collect(),
            groups: groups.map(|(name, group)| (name.clone(), group.id)).collect(),
        }
    }

    pub async fn apply(&mut self, change: &AwxChange) -> Result<(), AwxError> {
        let awx = self.awx;
        match change {
            AwxChange::CredentialType { id: None } => {
                let id = awx.create("credential_types/", &credential_type()).await?;
                self.credential_type = Some(id);
            }
            AwxChange::CredentialType { id: Some(id) } => {
                let body = json!({"injectors": credential_type()["injectors"]});
                awx.patch(&format!("credential_types/{id}/"), &body).await?;
            }
            AwxChange::AddCredential { name, inputs } => {
                let mut body = self.new_object(name);
                body["credential_type"] = json!(self.credential_type);
                body["inputs"] = self.with_key(inputs);
                self.credential = Some(awx.create("credentials/", &body).await?);
            }
            AwxChange::UpdateCredential { id, inputs, .. } => {
                let body = json!({"inputs": self.with_key(inputs)});
                awx.patch(&format!("credentials/{id}/"), &body).await?;
            }
            AwxChange::AddInventory(name) => {
                self.inventory = awx.create("inventories/", &self.new_object(name)).await?;
            }
            AwxChange::Inventory(edit) => self.edit(edit).await?,
            AwxChange::Attach { template, .. } => {
                let path = format!("job_templates/{template}/credentials/");
                awx.post(&path, &json!({"id": self.credential})).await?;
            }
            AwxChange::ContainerGroup { id: None, group } => {
                let body = json!({"name": group.name(), "is_container_group": true,
                                  "pod_spec_override": group.pod()});
                self.container_group = Some(awx.create("instance_groups/", &body).await?);
            }
            AwxChange::ContainerGroup { id: Some(id), group } => {
                let body = json!({"pod_spec_override": group.pod()});
                awx.patch(&format!("instance_groups/{id}/"), &body).await?;
            }
            AwxChange::RunInContainerGroup { .. } => {
                let path = format!("inventories/{}/instance_groups/", self.inventory);
                awx.post(&path, &json!({"id": self.container_group})).await?;
            }
        }
        Ok(())
    }

    /// AWX replaces all inputs at once, so the key always goes along.
    fn with_key(&self, inputs: &CredentialInputs) -> Value {
        let key = self.key.map(|key| ("jump_key", key.text().to_owned()));
        inputs.iter().cloned().chain(key).collect()
    }

    fn new_object(&self, name: &str) -> Value {
        json!({"name": name, "description": MADE_BY, "organization": self.organization})
    }

    async fn edit(&mut self, edit: &InventoryEdit) -> Result<(), AwxError> {
        match edit {
            InventoryEdit::Remove(names) => {
                let ids: Vec<AwxId> = names.iter().filter_map(|it| self.hosts.remove(it)).collect();
                self.remove(&ids).await?;
            }
            InventoryEdit::Update { from, to } => {
                self.awx.patch(&format!("hosts/{}/", from.id), &host_fields(to)).await?;
                self.hosts.remove(&from.name);
                self.hosts.insert(to.name.clone(), from.id);
            }
            InventoryEdit::Add(hosts) => self.add(hosts).await?,
            InventoryEdit::AddGroup(name) => {
                let path = format!("inventories/{}/groups/", self.inventory);
                let body = json!({"name": name, "description": MADE_BY});
                self.groups.insert(name.clone(), self.awx.create(&path, &body).await?);
            }
            InventoryEdit::Join { group, hosts } => {
                self.post_memberships(group, hosts, json!({})).await?;
            }
            InventoryEdit::Leave { group, hosts } => {
                self.post_memberships(group, hosts, json!({"disassociate": true})).await?;
            }
            InventoryEdit::RemoveGroup(name) => {
                self.awx.delete(&format!("groups/{}/", self.groups[name])).await?;
            }
        }
        Ok(())
    }

    async fn add(&mut self, mut hosts: &[AwxHost]) -> Result<(), AwxError> {
        #[derive(Deserialize)]
        struct CreatedHosts {
            hosts: Vec<NamedObject>,
        }
        let described = |host: &AwxHost| {
            let mut fields = host_fields(host);
            fields["description"] = MADE_BY.into();
            fields
        };
        let mut size = BATCH_SIZE;
        while size > 0 && !hosts.is_empty() {
            let (batch, rest) = hosts.split_at(size.min(hosts.len()));
            let body = json!({"inventory": self.inventory,
                              "hosts": batch.iter().map(described).collect::<Vec<_>>()});
            match self.awx.send(Method::POST, "bulk/host_create/", Some(&body)).await {
                Ok(CreatedHosts { hosts: made }) => {
                    self.hosts.extend(made.into_iter().map(|it| (it.name, it.id)));
                    hosts = rest;
                }
                Err(error) => size = next_batch_size(batch.len(), error)?,
            }
        }
        for host in hosts {
            let path = format!("inventories/{}/hosts/", self.inventory);
            self.hosts.insert(host.name.clone(), self.awx.create(&path, &described(host)).await?);
        }
        Ok(())
    }

    async fn remove(&self, mut ids: &[AwxId]) -> Result<(), AwxError> {
        let mut size = BATCH_SIZE;
        while size > 0 && !ids.is_empty() {
            let (batch, rest) = ids.split_at(size.min(ids.len()));
            match self.awx.post("bulk/host_delete/", &json!({"hosts": batch})).await {
                Ok(()) => ids = rest,
                Err(error) => size = next_batch_size(batch.len(), error)?,
            }
        }
        for id in ids {
            self.awx.delete(&format!("hosts/{id}/")).await?;
        }
        Ok(())
    }

    /// AWX has no bulk call for this.
    async fn post_memberships(
        &self,
        group: &str,
        hosts: &BTreeSet<String>,
        mut body: Value,
    ) -> Result<(), AwxError> {
        let path = format!("groups/{}/hosts/", self.groups[group]);
        for (done, host) in hosts.iter().enumerate() {
            self.report.progress(&format!("updating {group} ({} of {})", done + 1, hosts.len()));
            body["id"] = json!(self.hosts.get(host));
            self.awx.post(&path, &body).await?;
        }
        Ok(())
    }
}

/// `enabled` is left out, because users decide that in AWX.
fn host_fields(host: &AwxHost) -> Value {
    let variables = format!("{:#}", json!(host.variables));
    json!({"name": host.name, "instance_id": host.instance_id, "variables": variables})
}

/// The size to try after a batch was refused, or 0 for single calls. The limit may have been
/// lowered, and only a system administrator can read it. A proxy may limit a request's size.
fn next_batch_size(size: usize, error: AwxError) -> Result<usize, AwxError> {
    let AwxError::Refused { status, reason, .. } = &error else { return Err(error) };
    match status {
        400 if reason.contains("BULK_HOST_MAX") => Ok(size / 2),
        413 => Ok(size / 2),
        // One host that is gone already fails the whole batch.
        400 if reason.contains("Hosts do not exist") => Ok(0),
        // An older AWX has no bulk calls.
        404 => Ok(0),
        _ => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_batch_is_split_only_where_that_can_help() {
        let after = |status, reason: &str| {
            let error = AwxError::Refused { request: String::new(), status, reason: reason.into() };
            next_batch_size(100, error).ok()
        };
        assert_eq!(after(413, "Request Entity Too Large"), Some(50));
        assert_eq!(
            after(400, "7: Hosts do not exist or you lack permission to delete it"),
            Some(0)
        );
        assert_eq!(after(400, "Hostnames must be unique in an inventory."), None);
    }
}
