//! The last part of `setup`: saving the secrets, and choosing the older tokens to revoke.

use pvelink_api::ApiToken;
use pvelink_connect::Access;
use pvelink_connect::ssh::SshKey;
use pvelink_model::advice::{Message, SettingHint};

use super::options::SetupRun;
use super::store::SecretOwner;
use super::{AccessError, AccessStep, ClusterNodes, ContactResolver, IssuedToken, OldTokens};

impl SetupRun<'_> {
    /// All that a service account needs to reach the cluster.
    pub(super) async fn build_access(
        &self,
        owner: &SecretOwner<'_>,
        cluster: &ClusterNodes,
        (token, key): (ApiToken, SshKey),
    ) -> Result<Access, AccessError> {
        let Self { session, options, store } = *self;
        let (earlier, saved_ca) = store.saved_nodes_and_ca(owner);
        let mut ca = saved_ca.unwrap_or_else(|| cluster.ca.clone());
        if let Some(more) = options.ca.as_ref().filter(|more| !ca.includes(more)) {
            ca = [ca.pem(), more.pem()].concat().parse().expect("two bundles make a bundle");
        }
        let mut resolver = ContactResolver::new(session.ssh.as_ref()).await?;
        (resolver.api, resolver.earlier) = (options.api.as_ref(), &earlier);
        let is_proxied = resolver.route.as_ref().is_some_and(|route| route.proxied);
        let config =
            session.ssh.as_ref().and_then(|ssh| ssh.config.as_ref()).filter(|_| is_proxied);
        let ssh_config = config.and_then(|path| std::path::absolute(path).ok());
        let nodes = cluster.contacts(&resolver).await?;
        Ok(Access { token, key, ca, nodes, ssh_config })
    }

    pub(super) async fn save_secrets(
        &self,
        access: &Access,
        issued: &IssuedToken,
    ) -> Result<(), AccessError> {
        let (name, store) = (&self.options.name, self.store);
        if !store.outdated(name, access).is_empty() {
            self.session.note_change();
        }
        let Err(error) = store.save(name, access, self.session.reporter).await else {
            return store.remove_fallback(access);
        };
        let where_secrets_are = if issued.locations.is_empty() {
            store.save_fallback(access).map_or_else(
                || "Nothing relies on the new token yet. Running this again replaces it.".to_owned(),
                |profile| format!("The new secrets are safe in the profile '{profile}'. Running this again moves them."),
            )
        } else {
            format!("The secrets are still in: {}", issued.locations_text())
        };
        Err(AccessError::SaveFailed { cause: Box::new(error), where_secrets_are })
    }

    /// Writes into the token's comment where its secret is saved. Without that, the next run would
    /// revoke the token as abandoned.
    pub(super) async fn record_locations(
        &self,
        issued: &mut IssuedToken,
    ) -> Result<(), AccessError> {
        let (name, before) = (&self.options.name, issued.locations.len());
        issued.locations.extend(self.store.locations(name));
        if issued.locations.len() > before {
            let (user, token, comment) = (name.user(), issued.name.clone(), issued.comment());
            self.session.apply(vec![AccessStep::ModifyToken { user, token, comment }]).await?;
        }
        Ok(())
    }

    /// Picks the older tokens to revoke, and warns of those that stay.
    pub(super) fn tokens_to_revoke(
        &self,
        older: impl Iterator<Item = IssuedToken>,
        current: &IssuedToken,
    ) -> Vec<IssuedToken> {
        let (revoked, kept): (Vec<_>, Vec<_>) = older.partition(|token| match self.options.old {
            OldTokens::DropReplaced => token.is_replaced_by(current),
            OldTokens::Keep => false,
            OldTokens::Drop => true,
        });
        let login =
            self.session.ssh.as_ref().map(|ssh| format!("{} ", ssh.target)).unwrap_or_default();
        let name = &self.options.name;
        let hint = format!("once nothing uses them: pvelink setup {login}--name {name} --drop-old");
        for token in kept {
            let (id, locations) = (name.token(&token.name), token.locations_text());
            let text = format!(
                "the older token {id} and its key still work\nThey were put in: {locations}"
            );
            self.session.reporter.warning(Message::new(text, hint.as_str()));
        }
        revoked
    }

    pub(super) fn warn_of_missing_secrets(&self, issued: &IssuedToken, has_key: bool) {
        let text = if !has_key {
            "the service account's key is gone from authorized_keys".to_owned()
        } else if self.options.old != OldTokens::Drop {
            let locations = issued.locations_text();
            format!(
                "nothing is exported: Proxmox shows a secret only once\nIt was put in: {locations}"
            )
        } else {
            return;
        };
        self.session.reporter.warning(Message::new(text, SettingHint::Rotate));
    }
}
