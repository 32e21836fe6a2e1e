//! One run of `setup`: look, decide, grant, prove, save, and only then retire what is old.

use std::collections::BTreeMap;

use pvelink_api::ApiToken;
use pvelink_connect::ssh::SshKey;
use serde::Deserialize;

use super::nodes::ClusterNodes;
use super::options::CurrentToken;
use super::plan::{self, DesiredAccess};
use super::{
    AccessError, AccessState, AccountName, AdminSession, Rights, SecretStore, SetupOptions, keys,
    state, verify,
};

pub struct SetupOutcome {
    pub token: String,
    pub rights: Rights,
    /// Whether the destinations now hold the secrets.
    pub has_secrets: bool,
}

impl AdminSession<'_> {
    pub async fn set_up(
        &self,
        options: &SetupOptions,
        store: &SecretStore,
    ) -> Result<SetupOutcome, AccessError> {
        let name = &options.name;
        let (version, mut state, survey) = tokio::try_join!(
            state::version(&self.node),
            AccessState::read(&self.node),
            ClusterNodes::take(&self.node)
        )?;
        check_user(&state, name)?;
        let account = state.account(name);
        let (rights, grants) =
            self.settle_rights(options, account.as_ref(), &version, &state).await?;
        let current = CurrentToken::choose(options, account.as_ref(), store)?;
        let has_secrets = current.key().is_some();
        if has_secrets && !options.overwrite {
            store.check_room(name, account.as_ref(), &survey.ca)?;
        }
        let mut issued = current.issued().clone();

        // A token whose secret nobody has is what an interrupted run leaves.
        let tokens = account.iter().flat_map(|account| account.tokens.clone());
        let (abandoned, kept): (Vec<_>, Vec<_>) =
            tokens.partition(|token| token.places.is_empty() && *token != issued);
        let steps = plan::revoke(&state, name, &abandoned);
        state.note_acls(&steps);
        self.apply(steps).await?;
        let new = matches!(current, CurrentToken::New(..)).then_some(&issued);
        let steps = plan::grant(
            &state,
            &DesiredAccess { name, rights: &rights, grants: &grants, kept: &kept, new },
        );
        state.note_acls(&steps);
        let made = self.apply(steps).await?;

        self.install_program(&survey).await?;
        let (scope, mark) = (name.scope(&rights), name.key_mark());
        let mut public: BTreeMap<_, _> = Self::key_files(&survey)
            .await?
            .iter()
            .flat_map(|file| keys::found(file, &mark))
            .collect();
        public.retain(|token, _| kept.iter().any(|kept| kept.name == *token));
        public.extend(
            current.key().and_then(SshKey::public).map(|key| (issued.name.clone(), key.key)),
        );
        self.set_keys(&survey, &mark, &scope, &public).await?;

        let secrets = match (current, made) {
            (CurrentToken::Elsewhere(_), _) => {
                self.warn_of_unseen_secrets(options, &issued, public.contains_key(&issued.name));
                None
            }
            (CurrentToken::Held(held), _) => Some((held.token, held.key)),
            (CurrentToken::New(_, key), Some(made)) => Some((read_token(&made)?, key)),
            (CurrentToken::New(..), None) => {
                self.announce(&format!(
                    "prove the token and the key, and put them in: {}",
                    store.places(name).join("; ")
                ))?;
                self.record(name, &mut issued, store).await?;
                None
            }
        };
        if let Some(secrets) = secrets {
            let access = self.access(options, account.as_ref(), store, &survey, secrets).await?;
            if self.dry_run {
                store
                    .outdated(name, &access)
                    .iter()
                    .try_for_each(|source| self.announce(&format!("update {source}")))?;
            } else {
                let nodes: Vec<_> = survey.reached().map(|node| node.name().clone()).collect();
                verify::verify(&access, &grants, &scope, &nodes, self.program).await?;
                self.hand_out(name, &access, &issued, store).await?;
            }
            self.record(name, &mut issued, store).await?;
        }

        let older = kept.into_iter().filter(|token| token.generation < issued.generation);
        let retired = self.retire(options, older, &issued);
        if !retired.is_empty() {
            public.retain(|token, _| retired.iter().all(|retired| retired.name != *token));
            self.set_keys(&survey, &mark, &scope, &public).await?;
            self.apply(plan::revoke(&state, name, &retired)).await?;
        }
        Ok(SetupOutcome { token: name.token(&issued.name), rights, has_secrets })
    }
}

fn check_user(state: &AccessState, name: &AccountName) -> Result<(), AccessError> {
    plan::check_ownership(state, name)?;
    // Somebody did that on purpose, and it is not ours to undo.
    match state.user(&name.user()) {
        Some(user) if user.is_locked_out() => Err(AccessError::Disabled(user.id.clone())),
        _ => Ok(()),
    }
}

fn read_token(made: &str) -> Result<ApiToken, AccessError> {
    #[derive(Deserialize)]
    struct Made {
        #[serde(rename = "full-tokenid")]
        id: pvelink_api::TokenId,
        value: String,
    }
    state::decode(made, "the new token")
        .map(|Made { id, value }| ApiToken { id, secret: value.into() })
}
