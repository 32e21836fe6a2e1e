//! Carrying a plan out.

use std::collections::{BTreeMap, BTreeSet};

use pvelink_api::http::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::client::{Client, Id};
use super::contents::{Edit, Entry, MADE_BY};
use super::credential_type::credential_type;
use super::key::JumpKey;
use super::plan::Change;
use super::survey::{Named, Survey};
use super::{Error, Report};

/// AWX's default limit on a bulk call that makes hosts. The one on removing them is higher.
const BATCH: usize = 100;

/// Knows the id of each thing from when it exists. A plan makes things before it uses them.
pub struct Applier<'a> {
    awx: &'a Client,
    report: &'a dyn Report,
    key: Option<&'a JumpKey>,
    organization: Id,
    credential_type: Option<Id>,
    credential: Option<Id>,
    container_group: Option<Id>,
    inventory: Id,
    hosts: BTreeMap<String, Id>,
    groups: BTreeMap<String, Id>,
}

impl<'a> Applier<'a> {
    pub fn new(
        awx: &'a Client,
        survey: &Survey,
        key: Option<&'a JumpKey>,
        report: &'a dyn Report,
    ) -> Self {
        let contents = survey.inventory.iter().map(|it| &it.contents);
        let (hosts, groups) =
            (contents.clone().flat_map(|it| &it.hosts), contents.flat_map(|it| &it.groups));
        Self {
            awx,
            report,
            key,
            organization: survey.organization,
            credential_type: survey.credential_type.as_ref().map(|it| it.id),
            credential: survey.credential.as_ref().map(|it| it.id),
            container_group: survey.container_group.as_ref().map(|it| it.id),
            inventory: survey.inventory.as_ref().map_or(0, |it| it.id),
            hosts: hosts.map(|(name, host)| (name.clone(), host.id)).collect(),
            groups: groups.map(|(name, group)| (name.clone(), group.id)).collect(),
        }
    }

    pub async fn apply(&mut self, change: &Change) -> Result<(), Error> {
        let awx = self.awx;
        match change {
            Change::CredentialType { id: None } => {
                let id = awx.create("credential_types/", &credential_type()).await?;
                self.credential_type = Some(id);
            }
            Change::CredentialType { id: Some(id) } => {
                let body = json!({"injectors": credential_type()["injectors"]});
                awx.patch(&format!("credential_types/{id}/"), &body).await?;
            }
            Change::Credential { id, name, inputs, .. } => {
                // AWX replaces all inputs at once, so the key always goes along.
                let key = self.key.map(|key| ("jump_key", key.text().to_owned()));
                let inputs = inputs.iter().cloned().chain(key);
                let inputs: Map<_, _> = inputs.map(|(id, text)| (id.into(), text.into())).collect();
                if let Some(id) = id {
                    awx.patch(&format!("credentials/{id}/"), &json!({"inputs": inputs})).await?;
                } else {
                    let mut body = self.new_object(name);
                    body["credential_type"] = json!(self.credential_type);
                    body["inputs"] = inputs.into();
                    self.credential = Some(awx.create("credentials/", &body).await?);
                }
            }
            Change::AddInventory(name) => {
                self.inventory = awx.create("inventories/", &self.new_object(name)).await?;
            }
            Change::Inventory(edit) => self.edit(edit).await?,
            Change::Attach { template, .. } => {
                let path = format!("job_templates/{template}/credentials/");
                awx.post(&path, &json!({"id": self.credential})).await?;
            }
            Change::ContainerGroup { id: None, group } => {
                let body = json!({"name": group.name(), "is_container_group": true,
                                  "pod_spec_override": group.pod()});
                self.container_group = Some(awx.create("instance_groups/", &body).await?);
            }
            Change::ContainerGroup { id: Some(id), group } => {
                let body = json!({"pod_spec_override": group.pod()});
                awx.patch(&format!("instance_groups/{id}/"), &body).await?;
            }
            Change::RunInContainerGroup { .. } => {
                let path = format!("inventories/{}/instance_groups/", self.inventory);
                awx.post(&path, &json!({"id": self.container_group})).await?;
            }
        }
        Ok(())
    }

    fn new_object(&self, name: &str) -> Value {
        json!({"name": name, "description": MADE_BY, "organization": self.organization})
    }

    async fn edit(&mut self, edit: &Edit) -> Result<(), Error> {
        match edit {
            Edit::Remove(names) => {
                let ids: Vec<Id> = names.iter().filter_map(|it| self.hosts.remove(it)).collect();
                self.remove(&ids).await?;
            }
            Edit::Update { from, to } => {
                self.awx.patch(&format!("hosts/{}/", from.id), &fields(to)).await?;
                self.hosts.remove(&from.name);
                self.hosts.insert(to.name.clone(), from.id);
            }
            Edit::Add(hosts) => self.add(hosts).await?,
            Edit::AddGroup(name) => {
                let path = format!("inventories/{}/groups/", self.inventory);
                let body = json!({"name": name, "description": MADE_BY});
                self.groups.insert(name.clone(), self.awx.create(&path, &body).await?);
            }
            Edit::Join { group, hosts } => self.relate(group, hosts, json!({})).await?,
            Edit::Leave { group, hosts } => {
                self.relate(group, hosts, json!({"disassociate": true})).await?;
            }
            Edit::RemoveGroup(name) => {
                self.awx.delete(&format!("groups/{}/", self.groups[name])).await?;
            }
        }
        Ok(())
    }

    async fn add(&mut self, mut hosts: &[Entry]) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Created {
            hosts: Vec<Named>,
        }
        let described = |host: &Entry| {
            let mut fields = fields(host);
            fields["description"] = MADE_BY.into();
            fields
        };
        let mut size = BATCH;
        while size > 0 && !hosts.is_empty() {
            let (batch, rest) = hosts.split_at(size.min(hosts.len()));
            let body = json!({"inventory": self.inventory,
                              "hosts": batch.iter().map(described).collect::<Vec<_>>()});
            match self.awx.send(Method::POST, "bulk/host_create/", Some(&body)).await {
                Ok(Created { hosts: made }) => {
                    self.hosts.extend(made.into_iter().map(|it| (it.name, it.id)));
                    hosts = rest;
                }
                Err(error) => size = smaller(batch.len(), error)?,
            }
        }
        for host in hosts {
            let path = format!("inventories/{}/hosts/", self.inventory);
            self.hosts.insert(host.name.clone(), self.awx.create(&path, &described(host)).await?);
        }
        Ok(())
    }

    async fn remove(&self, mut ids: &[Id]) -> Result<(), Error> {
        let mut size = BATCH;
        while size > 0 && !ids.is_empty() {
            let (batch, rest) = ids.split_at(size.min(ids.len()));
            match self.awx.post("bulk/host_delete/", &json!({"hosts": batch})).await {
                Ok(()) => ids = rest,
                Err(error) => size = smaller(batch.len(), error)?,
            }
        }
        for id in ids {
            self.awx.delete(&format!("hosts/{id}/")).await?;
        }
        Ok(())
    }

    /// AWX has no bulk call for this.
    async fn relate(
        &self,
        group: &str,
        hosts: &BTreeSet<String>,
        mut body: Value,
    ) -> Result<(), Error> {
        let path = format!("groups/{}/hosts/", self.groups[group]);
        for (done, host) in hosts.iter().enumerate() {
            self.report.progress(&format!("updating {group} ({} of {})", done + 1, hosts.len()));
            body["id"] = json!(self.hosts.get(host));
            self.awx.post(&path, &body).await?;
        }
        Ok(())
    }
}

/// `enabled` is not among them: that is a person's to say.
fn fields(host: &Entry) -> Value {
    let variables = format!("{:#}", json!(host.variables));
    json!({"name": host.name, "instance_id": host.instance_id, "variables": variables})
}

/// The size to try after a batch was refused, or 0 for single calls. The limit may have been
/// lowered, and only a system administrator can read it. A proxy may limit a request's size.
fn smaller(size: usize, error: Error) -> Result<usize, Error> {
    match error {
        Error::Refused { status: 400, said, .. } if said.contains("BULK_HOST_MAX") => Ok(size / 2),
        Error::Refused { status: 413, .. } => Ok(size / 2),
        // One host that is gone already fails the whole batch.
        Error::Refused { status: 400, said, .. } if said.contains("Hosts do not exist") => Ok(0),
        // An older AWX has no bulk calls.
        Error::Refused { status: 404, .. } => Ok(0),
        other => Err(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_batch_is_split_only_where_that_can_help() {
        let after = |status, said: &str| {
            smaller(100, Error::Refused { request: String::new(), status, said: said.into() }).ok()
        };
        assert_eq!(after(413, "Request Entity Too Large"), Some(50));
        assert_eq!(
            after(400, "7: Hosts do not exist or you lack permission to delete it"),
            Some(0)
        );
        assert_eq!(after(400, "Hostnames must be unique in an inventory."), None);
    }
}
