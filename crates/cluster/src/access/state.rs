//! The cluster's users, roles and ACLs, as an administrator's login reads them.

use pvelink_api::access::{AclEntry, Permissions, RoleEntry, UserEntry};
use pvelink_api::{PoolEntry, PveVersion, StorageEntry};
use pvelink_connect::NodeClient;
use pvelink_model::protocol::{AdminRequest, NodeReply, PveshMethod};
use serde::de::DeserializeOwned;

use super::{AccessError, AccessStep, AccountName, ServiceAccount};

#[derive(Clone, Debug, Default)]
pub struct AccessState {
    pub users: Vec<UserEntry>,
    pub roles: Vec<RoleEntry>,
    pub acls: Vec<AclEntry>,
}

impl AccessState {
    pub async fn read(node: &NodeClient) -> Result<Self, AccessError> {
        let (users, roles, acls) = tokio::try_join!(
            get(node, "/access/users", &[("full", "1")]),
            get(node, "/access/roles", &[]),
            get(node, "/access/acl", &[]),
        )?;
        Ok(Self { users, roles, acls })
    }

    /// For a diagnosis, which can do without.
    pub(crate) async fn read_if_possible(administrator: Option<&NodeClient>) -> Option<Self> {
        Self::read(administrator?).await.inspect_err(|error| tracing::info!("{error}")).ok()
    }

    pub fn user(&self, id: &str) -> Option<&UserEntry> {
        self.users.iter().find(|user| user.id == id)
    }

    pub fn account(&self, name: &AccountName) -> Option<ServiceAccount> {
        self.user(&name.user()).and_then(ServiceAccount::of_user)
    }

    /// Keeps the ACLs in step with what has been done, for the next plan of the same run.
    pub(super) fn track_acls(&mut self, steps: &[AccessStep]) {
        for step in steps {
            match step {
                AccessStep::AddAcl(added) => self.acls.extend(added.iter().cloned()),
                AccessStep::DeleteAcl(deleted) => self.acls.retain(|acl| !deleted.contains(acl)),
                _ => {}
            }
        }
    }

    /// In order of name.
    pub fn accounts(&self) -> Vec<ServiceAccount> {
        let mut accounts: Vec<_> = self.users.iter().filter_map(ServiceAccount::of_user).collect();
        accounts.sort_by(|a, b| a.name.cmp(&b.name));
        accounts
    }
}

pub(crate) async fn permissions_of(
    node: &NodeClient,
    user: &str,
) -> Result<Permissions, AccessError> {
    get(node, "/access/permissions", &[("userid", user)]).await
}

pub(super) async fn version(node: &NodeClient) -> Result<PveVersion, AccessError> {
    get(node, "/version", &[]).await
}

pub(super) async fn pools(node: &NodeClient) -> Result<Vec<PoolEntry>, AccessError> {
    get(node, "/pools", &[]).await
}

/// The ids of the storages that hold files which pvelink may put there.
pub(super) async fn file_storages(node: &NodeClient) -> Result<Vec<String>, AccessError> {
    let mut storages: Vec<StorageEntry> = get(node, "/storage", &[]).await?;
    storages.retain(|storage| {
        ["iso", "import", "snippets"].iter().any(|kind| storage.content.contains(*kind))
    });
    Ok(storages.into_iter().map(|storage| storage.id).collect())
}

pub(super) async fn get<T: DeserializeOwned>(
    node: &NodeClient,
    path: &str,
    params: &[(&str, &str)],
) -> Result<T, AccessError> {
    let params =
        params.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
    decode(
        &text(
            node,
            AdminRequest::Pvesh { method: PveshMethod::Get, path: path.to_owned(), params },
        )
        .await?,
        path,
    )
}

/// The error does not quote the text, which may hold a secret.
pub(super) fn decode<T: DeserializeOwned>(text: &str, path: &str) -> Result<T, AccessError> {
    serde_json::from_str(text).map_err(|_| AccessError::Unreadable(path.to_owned()))
}

pub(super) async fn text(
    node: &NodeClient,
    request: AdminRequest,
) -> Result<String, pvelink_connect::ConnectError> {
    match node.admin(request).await? {
        NodeReply::Text(text) => Ok(text),
        _ => Err(node.outdated()),
    }
}

pub(super) async fn changed(
    node: &NodeClient,
    request: AdminRequest,
) -> Result<bool, pvelink_connect::ConnectError> {
    match node.admin(request).await? {
        NodeReply::Changed(changed) => Ok(changed),
        _ => Err(node.outdated()),
    }
}
