//! Taking back what `setup` made for a service account, and nothing else.

use std::collections::BTreeMap;

use pvelink_model::protocol::AdminRequest;

use super::nodes::ClusterNodes;
use super::{AccessError, AccessState, AccountName, AdminSession, Rights, SecretStore, keys, plan};

impl AdminSession<'_> {
    pub async fn remove(&self, name: &AccountName, store: &SecretStore) -> Result<(), AccessError> {
        let (state, survey) =
            tokio::try_join!(AccessState::read(&self.node), ClusterNodes::take(&self.node))?;
        let account = state.account(name);
        // Keys are recognised by themselves, so they go even if the user was deleted by hand.
        self.remove_keys(&survey, name, &name.key_mark()).await?;
        if let Some(account) = &account {
            let (steps, staying) = plan::removal(&state, account);
            self.apply(steps).await?;
            for what in staying {
                self.report.warning(&what);
            }
        }
        for source in store.forget(name, account.as_ref(), &survey.ca, self.dry_run).await? {
            self.announce(&format!("delete the secrets in {source}"))?;
        }
        Ok(())
    }

    /// Removes the keys that have `mark`, and with the last of all keys the node program.
    pub(super) async fn remove_keys(
        &self,
        survey: &ClusterNodes,
        name: &AccountName,
        mark: &str,
    ) -> Result<(), AccessError> {
        let files = Self::key_files(survey).await?;
        let (scope, none) = (name.scope(&Rights::default()), BTreeMap::new());
        self.set_keys(survey, mark, &scope, &none).await?;
        let others_need_program = files.iter().any(|file| {
            let ours = keys::edit(file, mark, &scope, &none).remove;
            file.lines()
                .any(|line| keys::needs_program(line) && !ours.iter().any(|own| own == line))
        });
        if others_need_program {
            return Ok(());
        }
        let request = AdminRequest::Uninstall { dry_run: self.dry_run };
        self.on_every_node(survey, request, "remove the node program").await
    }
}
