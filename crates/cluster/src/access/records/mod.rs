//! Roles, users, tokens, ACLs and pools, one at a time and through the API.
//!
//! An [`AccessRecord`] says how one kind is read and written. [`create`], [`update`] and [`delete`]
//! add the rules for all kinds: an existing object is never taken over, and after a lost reply the
//! object is read again.

mod acl;
mod pool;
mod role;
mod token;
mod user;

use std::fmt::Display;
use std::str::FromStr;

use pvelink_api::{ApiCall, ApiError, Client, Credentials, LoginId, RefusalCause};
use pvelink_model::advice::Advice;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

pub use acl::{AclId, AclPath, AclRecord, AclSubject};
pub use pool::PoolRecord;
pub use role::{Privilege, RoleName, RoleRecord};
pub use token::TokenRecord;
pub use user::{GroupName, UserRecord};

/// How often a change is sent if its replies keep getting lost.
const MAX_ATTEMPTS: u32 = 3;

#[derive(Debug, thiserror::Error, Advice)]
pub enum RecordError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("it exists already")]
    AlreadyExists,
    #[error("it is root@pam, or the login that is making this change")]
    WouldLockOut,
    #[error("no token may change a password")]
    #[hint("log in with a user and a password for this change")]
    PasswordByToken,
    #[error("Proxmox hides the ACLs of {path} from {login}")]
    #[hint("grant it Sys.Audit on /access, or Permissions.Modify on {path}")]
    Hidden { path: AclPath, login: LoginId },
}

#[expect(async_fn_in_trait, reason = "no caller needs the future to be Send")]
pub trait AccessRecord: PartialEq + Sized {
    type Id: Display + FromStr<Err: Display>;

    /// Whether the reply to its creation holds a secret that Proxmox never shows again.
    const HAS_SECRET: bool = false;

    fn id(&self) -> &Self::Id;

    async fn read(api: &Client, id: &Self::Id) -> Result<Option<Self>, RecordError>;

    fn creation(&self) -> ApiCall;

    /// The calls that turn `before`, which differs, into this.
    fn changes(&self, before: &Self, login: &Credentials) -> Result<Vec<ApiCall>, RecordError>;

    fn deletion(id: &Self::Id) -> ApiCall;

    /// Whether deleting it would lock out root or `login`.
    fn would_lock_out(_id: &Self::Id, _login: &LoginId) -> bool {
        false
    }
}

/// Returns the secret, if the record has one. Two creations of one record must not overlap.
pub async fn create<R: AccessRecord>(
    api: &Client,
    wanted: &R,
) -> Result<Option<String>, RecordError> {
    #[derive(Deserialize)]
    struct CreationReply {
        value: String,
    }
    // Check first: Proxmox accepts an ACL that exists already, and after a lost reply it must be
    // clear that this call made the record.
    if R::read(api, wanted.id()).await?.is_some() {
        return Err(RecordError::AlreadyExists);
    }
    let mut attempts = 0;
    loop {
        attempts += 1;
        let error = match api.call::<Option<CreationReply>>(wanted.creation()).await {
            Ok(reply) => return Ok(reply.map(|reply| reply.value)),
            Err(error) => error,
        };
        match error.cause() {
            Some(RefusalCause::Exists) if attempts == 1 => return Err(RecordError::AlreadyExists),
            // An earlier attempt has succeeded after all.
            Some(RefusalCause::Exists) => {}
            _ if matches!(error, ApiError::OutcomeUnknown { .. }) => {}
            _ => return Err(error.into()),
        }
        match R::read(api, wanted.id()).await? {
            Some(_) if !R::HAS_SECRET => return Ok(None),
            // Its secret was lost with the reply, so nobody can be using it.
            Some(_) => delete::<R>(api, wanted.id()).await?,
            None => {}
        }
        if attempts == MAX_ATTEMPTS {
            return Err(error.into());
        }
    }
}

/// What [`update`] would send.
pub fn changes<R: AccessRecord>(
    api: &Client,
    before: &R,
    wanted: &R,
) -> Result<Vec<ApiCall>, RecordError> {
    if wanted == before { Ok(Vec::new()) } else { wanted.changes(before, api.credentials()) }
}

pub async fn update<R: AccessRecord>(
    api: &Client,
    before: &R,
    wanted: &R,
) -> Result<(), RecordError> {
    for call in changes(api, before, wanted)? {
        api.call::<IgnoredAny>(call).await?;
    }
    Ok(())
}

/// A record that is already gone counts as deleted.
pub async fn delete<R: AccessRecord>(api: &Client, id: &R::Id) -> Result<(), RecordError> {
    if R::would_lock_out(id, &api.credentials().login()) {
        return Err(RecordError::WouldLockOut);
    }
    let mut attempts = 0;
    while R::read(api, id).await?.is_some() {
        attempts += 1;
        match api.call::<IgnoredAny>(R::deletion(id)).await {
            Ok(_) => break,
            Err(ApiError::OutcomeUnknown { .. }) if attempts < MAX_ATTEMPTS => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// A comment or a name as Proxmox returns it: trimmed, and with "0" as empty, since Perl takes that
/// for false.
pub fn as_stored(text: &str) -> &str {
    Some(text.trim_matches(' ')).filter(|text| *text != "0").unwrap_or_default()
}

/// `None` if Proxmox says that there is no such thing.
async fn find<T: DeserializeOwned>(api: &Client, call: ApiCall) -> Result<Option<T>, RecordError> {
    match api.call(call).await {
        Err(error) if error.cause() == Some(RefusalCause::Missing) => Ok(None),
        found => Ok(Some(found?)),
    }
}
