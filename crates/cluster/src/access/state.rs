//! The cluster's users, roles and ACLs, as an administrator's login reads them.

use pvelink_api::access::{AclEntry, Permissions, RoleEntry, UserEntry};
use pvelink_connect::NodeClient;

use super::{AccessError, AccessStep, AccountName, ServiceAccount, pvesh};

#[derive(Clone, Debug, Default)]
pub struct AccessState {
    pub users: Vec<UserEntry>,
    pub roles: Vec<RoleEntry>,
    pub acls: Vec<AclEntry>,
}

impl AccessState {
    pub async fn read(node: &NodeClient) -> Result<Self, AccessError> {
        let (users, roles, acls) = tokio::try_join!(
            pvesh::get(node, "/access/users", &[("full", "1")]),
            pvesh::get(node, "/access/roles", &[]),
            pvesh::get(node, "/access/acl", &[]),
        )?;
        Ok(Self { users, roles, acls })
    }

    /// For `doctor`, which also works without it. `None` unless `node` is an administrator's login.
    pub(crate) async fn read_if_possible(node: Option<&NodeClient>) -> Option<Self> {
        let administrator = node.filter(|node| node.greeting().scope.is_none())?;
        Self::read(administrator).await.inspect_err(|error| tracing::info!("{error}")).ok()
    }

    pub fn user(&self, id: &str) -> Option<&UserEntry> {
        self.users.iter().find(|user| user.id == id)
    }

    pub fn account(&self, name: &AccountName) -> Option<ServiceAccount> {
        self.user(&name.user()).and_then(ServiceAccount::of_user)
    }

    /// Applies the ACL changes in `steps` to this state, for the next plan of the same run.
    pub(super) fn track_acls(&mut self, steps: &[AccessStep]) {
        for step in steps {
            match step {
                AccessStep::AddAcl(added) => self.acls.extend(added.iter().cloned()),
                AccessStep::DeleteAcl(deleted) => self.acls.retain(|acl| !deleted.contains(acl)),
                _ => {}
            }
        }
    }
}

pub(crate) async fn permissions_of(
    node: &NodeClient,
    user: &str,
) -> Result<Permissions, AccessError> {
    pvesh::get(node, "/access/permissions", &[("userid", user)]).await
}
