//! The end of a run of `setup`: the secrets go to their places, and older ones are retired.

use pvelink_api::ApiToken;
use pvelink_connect::Access;
use pvelink_connect::ssh::SshKey;

use super::nodes::{ClusterNodes, ContactResolver};
use super::{
    AccessError, AccessStep, AccountName, AdminSession, IssuedToken, OldTokens, SecretStore,
    ServiceAccount, SetupOptions,
};

impl AdminSession<'_> {
    /// All that a service account needs to reach the cluster.
    pub(super) async fn build_access(
        &self,
        options: &SetupOptions,
        account: Option<&ServiceAccount>,
        store: &SecretStore,
        cluster: &ClusterNodes,
        (token, key): (ApiToken, SshKey),
    ) -> Result<Access, AccessError> {
        let (earlier, saved_ca) = store.saved_nodes_and_ca(&options.name, account, &cluster.ca);
        let mut ca = saved_ca.unwrap_or_else(|| cluster.ca.clone());
        if let Some(more) = options.ca.as_ref().filter(|more| !ca.includes(more)) {
            ca = [ca.pem(), more.pem()].concat().parse().expect("two bundles make a bundle");
        }
        let route = match &self.ssh {
            Some(ssh) => Some(ssh.route().await?),
            None => None,
        };
        let config = self
            .ssh
            .as_ref()
            .and_then(|ssh| ssh.config.as_ref())
            .filter(|_| route.as_ref().is_some_and(|route| route.proxied));
        let ssh_config = config.and_then(|path| std::path::absolute(path).ok());
        let nodes = cluster
            .contacts(&ContactResolver {
                ssh: self.ssh.as_ref(),
                route,
                api: options.api.as_ref(),
                earlier: &earlier,
            })
            .await?;
        Ok(Access { token, key, ca, nodes, ssh_config })
    }

    pub(super) async fn save_secrets(
        &self,
        name: &AccountName,
        access: &Access,
        issued: &IssuedToken,
        store: &SecretStore,
    ) -> Result<(), AccessError> {
        if !store.outdated(name, access).is_empty() {
            self.note_change();
        }
        let Err(error) = store.save(name, access, self.reporter).await else {
            return store.remove_fallback(access);
        };
        let kept = if issued.locations.is_empty() {
            store.save_fallback(access).map_or_else(
                || "Nothing relies on the new token yet. Running this again replaces it.".to_owned(),
                |profile| format!("The new secrets are safe in the profile '{profile}'. Running this again moves them."),
            )
        } else {
            format!("The secrets are still in: {}", issued.locations_text())
        };
        Err(AccessError::SaveFailed { cause: error.to_string(), kept })
    }

    /// Notes on the token where its secret is. From then on no run takes it for abandoned.
    pub(super) async fn record_locations(
        &self,
        name: &AccountName,
        issued: &mut IssuedToken,
        store: &SecretStore,
    ) -> Result<(), AccessError> {
        let before = issued.locations.len();
        issued.locations.extend(store.locations(name));
        let step = AccessStep::ModifyToken {
            user: name.user(),
            token: issued.name.clone(),
            comment: issued.comment(),
        };
        self.apply(Vec::from_iter((issued.locations.len() > before).then_some(step)))
            .await
            .map(drop)
    }

    /// Picks the older tokens that go, and tells of those that stay.
    pub(super) fn tokens_to_revoke(
        &self,
        options: &SetupOptions,
        older: impl Iterator<Item = IssuedToken>,
        current: &IssuedToken,
    ) -> Vec<IssuedToken> {
        let (revoked, kept): (Vec<_>, Vec<_>) = older.partition(|token| match options.old {
            OldTokens::DropReplaced => token.is_replaced_by(current),
            OldTokens::Keep => false,
            OldTokens::Drop => true,
        });
        for token in kept {
            self.reporter.warning(&format!(
                "the older token {} and its key still work\nThey were put in: {}\nfix: once nothing uses them: pvelink setup {}--name {} --drop-old",
                options.name.token(&token.name),
                token.locations_text(),
                self.ssh.as_ref().map(|ssh| format!("{} ", ssh.target)).unwrap_or_default(),
                options.name,
            ));
        }
        revoked
    }

    pub(super) fn warn_of_missing_secrets(
        &self,
        options: &SetupOptions,
        issued: &IssuedToken,
        has_key: bool,
    ) {
        if !has_key {
            self.reporter.warning("the service account's key is gone from authorized_keys\nfix: add --rotate to make a new one");
        } else if options.old != OldTokens::Drop {
            self.reporter.warning(&format!(
                "nothing is exported: Proxmox shows a secret only once\nIt was put in: {}\nfix: add --rotate to export a new token and key",
                issued.locations_text()
            ));
        }
    }
}
