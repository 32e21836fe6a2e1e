//! One run of `setup`: look, decide, grant, prove, save, and only then retire what is old.

use std::collections::BTreeMap;

use pvelink_api::ApiToken;
use pvelink_connect::ssh::SshKey;
use serde::Deserialize;

use super::plan::{self, Wanted};
use super::survey::Survey;
use super::wish::Current;
use super::{Administrator, Error, Name, Rights, State, Store, Wish, keys, proof, state};

pub struct Outcome {
    pub token: String,
    pub rights: Rights,
    /// Whether the destinations now hold the secrets.
    pub has_secrets: bool,
}

impl Administrator<'_> {
    pub async fn set_up(&self, wish: &Wish, store: &Store) -> Result<Outcome, Error> {
        let name = &wish.name;
        let (version, mut state, survey) = tokio::try_join!(
            state::version(&self.node),
            State::read(&self.node),
            Survey::take(&self.node)
        )?;
        check_user(&state, name)?;
        let holder = state.holder(name);
        let (rights, grants) = self.settle_rights(wish, holder.as_ref(), &version, &state).await?;
        let current = Current::choose(wish, holder.as_ref(), store)?;
        let has_secrets = current.key().is_some();
        if has_secrets && !wish.overwrite {
            store.check_room(name, holder.as_ref(), &survey.ca)?;
        }
        let mut issued = current.issued().clone();

        // A token whose secret nobody has is what an interrupted run leaves.
        let tokens = holder.iter().flat_map(|holder| holder.tokens.clone());
        let (abandoned, kept): (Vec<_>, Vec<_>) =
            tokens.partition(|token| token.places.is_empty() && *token != issued);
        let steps = plan::revoke(&state, name, &abandoned);
        state.note_acls(&steps);
        self.apply(steps).await?;
        let new = matches!(current, Current::New(..)).then_some(&issued);
        let steps = plan::grant(
            &state,
            &Wanted { name, rights: &rights, grants: &grants, kept: &kept, new },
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
            (Current::Elsewhere(_), _) => {
                self.warn_of_unseen_secrets(wish, &issued, public.contains_key(&issued.name));
                None
            }
            (Current::Held(held), _) => Some((held.token, held.key)),
            (Current::New(_, key), Some(made)) => Some((read_token(&made)?, key)),
            (Current::New(..), None) => {
                self.announce(&format!(
                    "prove the token and the key, and put them in: {}",
                    store.places(name).join("; ")
                ))?;
                self.record(name, &mut issued, store).await?;
                None
            }
        };
        if let Some(secrets) = secrets {
            let access = self.access(wish, holder.as_ref(), store, &survey, secrets).await?;
            if self.dry_run {
                store
                    .outdated(name, &access)
                    .iter()
                    .try_for_each(|source| self.announce(&format!("update {source}")))?;
            } else {
                let nodes: Vec<_> = survey.reached().map(|node| node.name().clone()).collect();
                proof::prove(&access, &grants, &scope, &nodes, self.program).await?;
                self.hand_out(name, &access, &issued, store).await?;
            }
            self.record(name, &mut issued, store).await?;
        }

        let older = kept.into_iter().filter(|token| token.generation < issued.generation);
        let retired = self.retire(wish, older, &issued);
        if !retired.is_empty() {
            public.retain(|token, _| retired.iter().all(|retired| retired.name != *token));
            self.set_keys(&survey, &mark, &scope, &public).await?;
            self.apply(plan::revoke(&state, name, &retired)).await?;
        }
        Ok(Outcome { token: name.token(&issued.name), rights, has_secrets })
    }
}

fn check_user(state: &State, name: &Name) -> Result<(), Error> {
    plan::check_ownership(state, name)?;
    // Somebody did that on purpose, and it is not ours to undo.
    match state.user(&name.user()) {
        Some(user) if user.is_locked_out() => Err(Error::Disabled(user.id.clone())),
        _ => Ok(()),
    }
}

fn read_token(made: &str) -> Result<ApiToken, Error> {
    #[derive(Deserialize)]
    struct Made {
        #[serde(rename = "full-tokenid")]
        id: pvelink_api::TokenId,
        value: String,
    }
    state::decode(made, "the new token")
        .map(|Made { id, value }| ApiToken { id, secret: value.into() })
}
