//! Removes what `setup` made for a service account, and nothing else.

use std::collections::BTreeMap;

use pvelink_model::protocol::AdminRequest;

use super::key_file::{self, DesiredKeys};
use super::nodes::ClusterNodes;
use super::store::SecretOwner;
use super::{AccessError, AccessState, AccountName, AdminSession, Rights, SecretStore, plan};

impl AdminSession<'_> {
    pub async fn remove(&self, name: &AccountName, store: &SecretStore) -> Result<(), AccessError> {
        let (state, cluster) =
            tokio::try_join!(AccessState::read(&self.node), ClusterNodes::connect(&self.node))?;
        let account = state.account(name);
        // Keys are recognised by their own comments, so they go even if the user is gone.
        self.remove_keys(&cluster, name, name.key_prefix()).await?;
        if let Some(account) = &account {
            let (steps, kept) = plan::removal(&state, account);
            self.apply(steps).await?;
            for what in kept {
                self.reporter.warning(what.into());
            }
        }
        let owner = SecretOwner { name, account: account.as_ref(), ca: &cluster.ca };
        for source in store.delete_secrets(&owner, self.dry_run).await? {
            self.report_change(&format!("delete the secrets in {source}"))?;
        }
        Ok(())
    }

    /// Removes the keys whose comments have `prefix`, and the node program if no key needs it.
    pub(super) async fn remove_keys(
        &self,
        cluster: &ClusterNodes,
        name: &AccountName,
        prefix: String,
    ) -> Result<(), AccessError> {
        let files = cluster.key_files().await?;
        let none =
            DesiredKeys { prefix, scope: name.scope(&Rights::default()), keys: BTreeMap::new() };
        self.set_keys(cluster, &none).await?;
        let others_need_program = files.iter().any(|file| {
            let ours = key_file::edit(file, &none).remove;
            file.lines()
                .any(|line| key_file::needs_program(line) && !ours.iter().any(|own| own == line))
        });
        if others_need_program {
            return Ok(());
        }
        let request = AdminRequest::Uninstall { dry_run: self.dry_run };
        self.on_every_node(cluster, request, "remove the node program").await
    }
}
