//! One run of `setup`: look, decide, grant, prove, save, and only then retire what is old.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use pvelink_api::{ApiUrl, Ca, Token, Version};
use pvelink_connect::Access;
use pvelink_connect::ssh::Key;
use serde::Deserialize;

use super::plan::{self, Wanted};
use super::store::Held;
use super::survey::{Approach, Survey};
use super::{
    Administrator, Error, Extra, Grant, Holder, Issued, Name, Rights, State, Step, Store, keys,
    proof, state,
};

#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub name: Name,
    /// On top of those that the holder has, unless `reset_scope`.
    pub rights: Rights,
    pub reset_scope: bool,
    pub rotate: bool,
    pub old: Old,
    /// Replace other credentials in the profile or in Vault.
    pub overwrite: bool,
    /// The API of the node that is logged in to, if it is not on port 8006 of the same host.
    pub api: Option<ApiUrl>,
    /// Trusted beside the cluster's own.
    pub ca: Option<Ca>,
}

/// What becomes of a holder's older tokens and keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Old {
    /// Each goes once every copy of it has been overwritten.
    #[default]
    DropReplaced,
    Keep,
    Drop,
}

pub struct Outcome {
    pub token: String,
    pub rights: Rights,
    /// Whether the destinations now hold the secrets.
    pub has_secrets: bool,
}

/// Which token the run is about.
enum Current {
    New(Issued, Key),
    Held(Held),
    /// Its secrets are elsewhere, so only the cluster's side is seen to.
    Elsewhere(Issued),
}

impl Current {
    fn choose(wish: &Wish, holder: Option<&Holder>, store: &Store) -> Result<Self, Error> {
        let tokens = holder.map_or(&[][..], |holder| &holder.tokens);
        let handed_out = tokens.iter().rfind(|token| !token.places.is_empty());
        let held = holder.and_then(|holder| store.held(holder));
        // Running an unfinished rotation again finishes it.
        let is_unfinished = held.as_ref().is_some_and(|held| held.issued.places.is_empty());
        match (held, handed_out) {
            (Some(held), _) if is_unfinished => Ok(Self::Held(held)),
            // The secrets at hand may be the very ones to drop.
            (_, Some(token)) if !wish.rotate && wish.old == Old::Drop => {
                Ok(Self::Elsewhere(token.clone()))
            }
            (Some(held), _) if !wish.rotate => Ok(Self::Held(held)),
            (None, Some(token)) if !wish.rotate && store.only_exports() => {
                Ok(Self::Elsewhere(token.clone()))
            }
            (None, Some(token)) if !wish.rotate => {
                Err(Error::NotHere { name: wish.name.clone(), places: token.kept_in() })
            }
            _ => {
                let random = u32::try_from(RandomState::new().hash_one(0) >> 32).expect("32 bits");
                let issued = Issued::after(tokens, random);
                let key = Key::generate(&wish.name.key_comment(&issued.name));
                Ok(Self::New(issued, key))
            }
        }
    }

    fn issued(&self) -> &Issued {
        match self {
            Self::New(issued, _) | Self::Held(Held { issued, .. }) | Self::Elsewhere(issued) => {
                issued
            }
        }
    }

    fn key(&self) -> Option<&Key> {
        match self {
            Self::New(_, key) | Self::Held(Held { key, .. }) => Some(key),
            Self::Elsewhere(_) => None,
        }
    }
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
        public
            .extend(current.key().and_then(Key::public).map(|key| (issued.name.clone(), key.key)));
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

    /// The holder's rights from now on, checked against the cluster, and the roles that they take.
    async fn settle_rights(
        &self,
        wish: &Wish,
        holder: Option<&Holder>,
        version: &Version,
        state: &State,
    ) -> Result<(Rights, Vec<Grant>), Error> {
        // The newest privilege that we grant on Proxmox 8.
        if !state.roles.iter().any(|role| role.privileges.contains("Sys.AccessNetwork")) {
            return Err(Error::TooOld(pvelink_model::text::excerpt(&version.full)));
        }
        let earlier = holder.filter(|_| !wish.reset_scope).map(|holder| holder.rights.clone());
        let mut rights = earlier
            .transpose()
            .map_err(Error::UnknownScope)?
            .unwrap_or_default()
            .updated(&wish.rights);
        if let Some(contradiction) = rights.contradiction(version.major()) {
            return Err(Error::Contradiction(contradiction));
        }
        self.check_pool(rights.pool.as_ref()).await?;
        for vmid in rights.templates.clone() {
            if self.node.guests(Some(vec![vmid])).await?.iter().any(|guest| guest.template) {
                continue;
            }
            if wish.rights.templates.contains(&vmid) {
                return Err(Error::NoTemplate(vmid));
            }
            // Its vmid may go to somebody's VM next.
            self.report
                .warning(&format!("{vmid} is no longer a template, and may no longer be cloned"));
            rights.templates.remove(&vmid);
        }
        for extra in &wish.rights.allow {
            self.report.warning(&format!("--allow {extra} {}", extra.consequence(version.major())));
        }
        let storages = if rights.allow.contains(&Extra::DeleteFiles) {
            state::file_storages(&self.node).await?
        } else {
            Vec::new()
        };
        let grants = rights.grants(version.major(), &storages);
        Ok((rights, grants))
    }

    async fn access(
        &self,
        wish: &Wish,
        holder: Option<&Holder>,
        store: &Store,
        survey: &Survey,
        (token, key): (Token, Key),
    ) -> Result<Access, Error> {
        let (earlier, saved_ca) = store.earlier(&wish.name, holder, &survey.ca);
        let mut ca = saved_ca.unwrap_or_else(|| survey.ca.clone());
        if let Some(more) = wish.ca.as_ref().filter(|more| !ca.includes(more)) {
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
        let nodes = survey
            .contacts(&Approach {
                ssh: self.ssh.as_ref(),
                route,
                api: wish.api.as_ref(),
                earlier: &earlier,
            })
            .await?;
        Ok(Access { token, key, ca, nodes, ssh_config })
    }

    async fn hand_out(
        &self,
        name: &Name,
        access: &Access,
        issued: &Issued,
        store: &Store,
    ) -> Result<(), Error> {
        if !store.outdated(name, access).is_empty() {
            self.note_change();
        }
        let Err(error) = store.save(name, access, self.report).await else {
            return store.end_rescue(access);
        };
        let kept = if issued.places.is_empty() {
            store.rescue(access).map_or_else(
                || "Nothing relies on the new token yet. Running this again replaces it.".to_owned(),
                |profile| format!("The new secrets are safe in the profile '{profile}'. Running this again moves them."),
            )
        } else {
            format!("The secrets are still in: {}", issued.kept_in())
        };
        Err(Error::Unsaved { cause: error.to_string(), kept })
    }

    /// Notes on the token where its secret is. From then on no run takes it for abandoned.
    async fn record(&self, name: &Name, issued: &mut Issued, store: &Store) -> Result<(), Error> {
        let before = issued.places.len();
        issued.places.extend(store.places(name));
        let step = Step::ModifyToken {
            user: name.user(),
            token: issued.name.clone(),
            comment: issued.comment(),
        };
        self.apply(Vec::from_iter((issued.places.len() > before).then_some(step))).await.map(drop)
    }

    /// Picks the older tokens that go, and tells of those that stay.
    fn retire(
        &self,
        wish: &Wish,
        older: impl Iterator<Item = Issued>,
        current: &Issued,
    ) -> Vec<Issued> {
        let (retired, staying): (Vec<_>, Vec<_>) = older.partition(|token| match wish.old {
            Old::DropReplaced => token.is_replaced_by(current),
            Old::Keep => false,
            Old::Drop => true,
        });
        for token in staying {
            self.report.warning(&format!(
                "the older token {} and its key still work\nThey were put in: {}\nfix: once nothing uses them: pvelink setup {}--name {} --drop-old",
                wish.name.token(&token.name),
                token.kept_in(),
                self.ssh.as_ref().map(|ssh| format!("{} ", ssh.target)).unwrap_or_default(),
                wish.name,
            ));
        }
        retired
    }

    fn warn_of_unseen_secrets(&self, wish: &Wish, issued: &Issued, has_key: bool) {
        if !has_key {
            self.report.warning("the holder's key is gone from authorized_keys\nfix: add --rotate to make a new one");
        } else if wish.old != Old::Drop {
            self.report.warning(&format!(
                "nothing is exported: Proxmox shows a secret only once\nIt was put in: {}\nfix: add --rotate to export a new token and key",
                issued.kept_in()
            ));
        }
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

fn read_token(made: &str) -> Result<Token, Error> {
    #[derive(Deserialize)]
    struct Made {
        #[serde(rename = "full-tokenid")]
        id: pvelink_api::TokenId,
        value: String,
    }
    state::decode(made, "the new token")
        .map(|Made { id, value }| Token { id, secret: value.into() })
}
