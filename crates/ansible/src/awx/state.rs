//! Reads the AWX objects that a sync may change or depends on.

use pvelink_model::text::{excerpt, listed};
use serde::Deserialize;
use serde_json::Value;

use super::credential_type::TYPE_NAME;
use super::{AwxClient, AwxError, AwxId, InventoryContents, JumpOptions, SyncOptions};

#[derive(Deserialize)]
pub struct NamedObject {
    pub id: AwxId,
    pub name: String,
}

#[derive(Deserialize)]
pub struct CredentialType {
    pub id: AwxId,
    pub injectors: Value,
}

#[derive(Deserialize)]
pub struct Credential {
    pub id: AwxId,
    pub name: String,
    #[serde(rename = "credential_type")]
    pub type_id: AwxId,
    /// `ssh` for a Machine credential.
    pub kind: Option<String>,
    #[serde(default)]
    inputs: Value,
}

impl Credential {
    pub fn input(&self, id: &str) -> &str {
        self.inputs[id].as_str().unwrap_or_default()
    }
}

#[derive(Deserialize)]
pub struct JobTemplate {
    pub id: AwxId,
    pub name: String,
    pub inventory: Option<AwxId>,
    pub extra_vars: String,
    organization: Option<AwxId>,
    #[serde(skip)]
    pub credentials: Vec<Credential>,
}

#[derive(Deserialize)]
pub struct AwxInventory {
    pub id: AwxId,
    pub name: String,
    /// Empty for a regular inventory. Smart and constructed ones hold no hosts of their own.
    pub kind: String,
    #[serde(skip)]
    pub contents: InventoryContents,
}

#[derive(Deserialize)]
pub struct InstanceGroup {
    pub id: AwxId,
    pub is_container_group: bool,
    pub pod_spec_override: String,
}

#[derive(Default)]
pub struct AwxState {
    pub organization: AwxId,
    pub inventory: Option<AwxInventory>,
    pub credential_type: Option<CredentialType>,
    pub credential: Option<Credential>,
    pub templates: Vec<JobTemplate>,
    /// The job templates' inventories, except `inventory`.
    pub other_inventories: Vec<AwxInventory>,
    pub container_group: Option<InstanceGroup>,
    /// The instance groups of `inventory`, in the order that AWX tries them.
    pub instance_groups: Vec<NamedObject>,
}

impl AwxState {
    pub async fn read(awx: &AwxClient, options: &SyncOptions) -> Result<Self, AwxError> {
        let organization = find_organization(awx, options.organization.as_deref()).await?;
        let mut state = Self { organization, ..Self::default() };
        if let Some(name) = &options.inventory {
            let filters = [("name", name.as_str()), ("organization", &organization.to_string())];
            state.inventory = awx.list("inventories/", &filters).await?.pop();
        }
        if let Some(jump) = &options.jump {
            state.read_jump_objects(awx, jump).await?;
        }
        for inventory in state.inventory.iter_mut().chain(&mut state.other_inventories) {
            inventory.contents = InventoryContents::read(awx, inventory.id).await?;
        }
        Ok(state)
    }

    async fn read_jump_objects(
        &mut self,
        awx: &AwxClient,
        jump: &JumpOptions,
    ) -> Result<(), AwxError> {
        let filters = [("name", TYPE_NAME), ("kind", "cloud")];
        self.credential_type = awx.list("credential_types/", &filters).await?.pop();
        if let Some(kind) = &self.credential_type {
            let filters = [
                ("name", jump.credential.as_str()),
                ("credential_type", &kind.id.to_string()),
                ("organization", &self.organization.to_string()),
            ];
            self.credential = awx.list("credentials/", &filters).await?.pop();
        }
        for name in &jump.job_templates {
            let template = find_template(awx, name, self.organization).await?;
            let mut read = self.inventory.iter().chain(&self.other_inventories);
            if let Some(id) = template.inventory.filter(|id| !read.any(|it| it.id == *id)) {
                self.other_inventories.push(awx.get(&format!("inventories/{id}/")).await?);
            }
            self.templates.push(template);
        }
        if let Some(group) = &jump.container_group {
            let filters = [("name", group.name())];
            self.container_group = awx.list("instance_groups/", &filters).await?.pop();
            if let Some(AwxInventory { id, .. }) = &self.inventory {
                let path = format!("inventories/{id}/instance_groups/");
                self.instance_groups = awx.list(&path, &[]).await?;
            }
        }
        Ok(())
    }
}

/// Without a name, takes the only organization, or else `Default`.
async fn find_organization(awx: &AwxClient, name: Option<&str>) -> Result<AwxId, AwxError> {
    let all: Vec<NamedObject> = awx.list("organizations/", &[]).await?;
    let name = match (name, &all[..]) {
        (None, [only]) => return Ok(only.id),
        (name, _) => name.unwrap_or("Default"),
    };
    all.iter().find(|it| it.name == name).map(|it| it.id).ok_or_else(|| {
        let hint = if all.is_empty() {
            "make the user an administrator of an organization".to_owned()
        } else {
            let names = listed(all.iter().take(20).map(|it| excerpt(&it.name)));
            format!("give --organization one of: {names}")
        };
        AwxError::Missing { kind: "organization", name: name.to_owned(), hint: hint.into() }
    })
}

async fn find_template(
    awx: &AwxClient,
    name: &str,
    organization: AwxId,
) -> Result<JobTemplate, AwxError> {
    let mut found: Vec<JobTemplate> = awx.list("job_templates/", &[("name", name)]).await?;
    // A template of the same name in another organization must not get this jump key.
    found.retain(|it| it.organization.is_none_or(|own| own == organization));
    if found.len() > 1 {
        let what = format!("several job templates are named '{}'", excerpt(name));
        return Err(AwxError::Conflict { what, hint: "rename one in AWX" });
    }
    let mut template =
        found.pop().ok_or_else(|| AwxError::not_in_organization("job template", name))?;
    let path = format!("job_templates/{}/credentials/", template.id);
    template.credentials = awx.list(&path, &[]).await?;
    Ok(template)
}
