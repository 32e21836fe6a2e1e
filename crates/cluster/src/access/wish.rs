//! What a run of `setup` is asked for, and which rights and which token that comes to.

use pvelink_api::{ApiUrl, Ca, PveVersion};
use pvelink_connect::ssh::SshKey;

use super::store::Held;
use super::{
    Administrator, Error, Extra, Grant, Holder, Issued, Name, Rights, State, Store, state,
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

/// Which token the run is about.
pub(super) enum Current {
    New(Issued, SshKey),
    Held(Held),
    /// Its secrets are elsewhere, so only the cluster's side is seen to.
    Elsewhere(Issued),
}

impl Current {
    pub fn choose(wish: &Wish, holder: Option<&Holder>, store: &Store) -> Result<Self, Error> {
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
                let issued = Issued::after(tokens, fastrand::u32(..));
                let key = SshKey::generate(&wish.name.key_comment(&issued.name));
                Ok(Self::New(issued, key))
            }
        }
    }

    pub fn issued(&self) -> &Issued {
        match self {
            Self::New(issued, _) | Self::Held(Held { issued, .. }) | Self::Elsewhere(issued) => {
                issued
            }
        }
    }

    pub fn key(&self) -> Option<&SshKey> {
        match self {
            Self::New(_, key) | Self::Held(Held { key, .. }) => Some(key),
            Self::Elsewhere(_) => None,
        }
    }
}

impl Administrator<'_> {
    /// The holder's rights from now on, checked against the cluster, and the roles that they take.
    pub(super) async fn settle_rights(
        &self,
        wish: &Wish,
        holder: Option<&Holder>,
        version: &PveVersion,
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
}
