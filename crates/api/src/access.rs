//! Users, tokens, roles and ACLs, as the API and `pvesh` list them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use secrecy::ExposeSecret;
use serde::Deserialize;

use crate::{ApiCall, ApiError, ApiResult, ApiToken, Client, Credentials, UserId, lenient};

/// An entry of `/access/users?full=1`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct UserEntry {
    #[serde(rename = "userid")]
    pub id: String,
    #[serde(deserialize_with = "lenient::text")]
    pub comment: String,
    #[serde(rename = "enable", deserialize_with = "lenient::flag")]
    pub enabled: bool,
    /// In seconds since 1970; 0 is never.
    #[serde(deserialize_with = "lenient::optional")]
    pub expire: Option<u64>,
    #[serde(deserialize_with = "lenient::words")]
    pub groups: BTreeSet<String>,
    #[serde(deserialize_with = "lenient::list")]
    pub tokens: Vec<UserToken>,
}

impl UserEntry {
    pub fn is_locked_out(&self) -> bool {
        !self.enabled || has_passed(self.expire)
    }
}

/// `/access/users/ID`, which has another shape than an entry of the list.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct UserDetails {
    #[serde(deserialize_with = "lenient::text")]
    pub comment: String,
    #[serde(deserialize_with = "lenient::text")]
    pub email: String,
    #[serde(rename = "firstname", deserialize_with = "lenient::text")]
    pub first_name: String,
    #[serde(rename = "lastname", deserialize_with = "lenient::text")]
    pub last_name: String,
    #[serde(rename = "enable", deserialize_with = "lenient::flag")]
    pub enabled: bool,
    /// In seconds since 1970; 0 is never.
    #[serde(deserialize_with = "lenient::optional")]
    pub expire: Option<u64>,
    #[serde(deserialize_with = "lenient::words")]
    pub groups: BTreeSet<String>,
    /// By name, which the entries themselves lack.
    pub tokens: Option<BTreeMap<String, UserToken>>,
}

impl UserDetails {
    pub fn is_locked_out(&self) -> bool {
        !self.enabled || has_passed(self.expire)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct UserToken {
    #[serde(rename = "tokenid")]
    pub name: String,
    #[serde(deserialize_with = "lenient::text")]
    pub comment: String,
    #[serde(rename = "privsep", deserialize_with = "lenient::flag")]
    pub separated: bool,
    /// In seconds since 1970; 0 is never.
    #[serde(deserialize_with = "lenient::optional")]
    pub expire: Option<u64>,
}

impl UserToken {
    pub fn has_expired(&self) -> bool {
        has_passed(self.expire)
    }
}

fn has_passed(expire: Option<u64>) -> bool {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    expire.is_some_and(|expire| (1..now).contains(&expire))
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct RoleEntry {
    #[serde(rename = "roleid", deserialize_with = "lenient::text")]
    pub id: String,
    #[serde(rename = "privs", default, deserialize_with = "lenient::words")]
    pub privileges: BTreeSet<String>,
}

/// One role, given to one user, token or group on one path.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct AclEntry {
    pub path: String,
    #[serde(rename = "roleid", deserialize_with = "lenient::text")]
    pub role: String,
    /// A user's, token's or group's id.
    #[serde(rename = "ugid", deserialize_with = "lenient::text")]
    pub subject: String,
    #[serde(deserialize_with = "lenient::flag")]
    pub propagate: bool,
}

/// Effective privileges by path. The values only say whether a privilege propagates, so a 0 there
/// is still a grant.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Permissions(BTreeMap<String, BTreeMap<String, serde_json::Value>>);

impl Permissions {
    pub fn is_empty(&self) -> bool {
        self.0.values().all(BTreeMap::is_empty)
    }

    /// Every path and privilege. Paths are the top-level ones, those with an ACL, and pool members.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .flat_map(|(path, held)| held.keys().map(move |name| (path.as_str(), name.as_str())))
    }
}

impl Client {
    /// What the login may do.
    pub async fn permissions(&self) -> ApiResult<Permissions> {
        self.get("/access/permissions").await
    }

    /// Whether the login has `privilege` on the ACL path `path`.
    pub async fn has_privilege(&self, privilege: &str, path: &str) -> ApiResult<bool> {
        let held: Permissions =
            self.call(ApiCall::get("/access/permissions").with("path", path)).await?;
        Ok(held.iter().any(|held| held == (path, privilege)))
    }

    /// Whether Proxmox accepts another token than the login. A refusal takes it three seconds.
    pub async fn accepts_token(&self, token: &ApiToken) -> ApiResult<bool> {
        match self.send(&ApiCall::get("/version"), &token.headers()).await {
            Ok(_) => Ok(true),
            Err(ApiError::NotAccepted(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Credentials {
    /// The call that sets a user's password. `None` for a token, which may not make it.
    pub fn password_change(&self, user: &UserId, new: &str) -> Option<ApiCall> {
        let Self::Password { password, .. } = self else { return None };
        let call = ApiCall::put("/access/password").with("userid", user).with("password", new);
        Some(if self.is_root() {
            call.idempotent()
        } else {
            call.with("confirmation-password", password.expose_secret())
        })
    }

    /// Whether this is what Proxmox means by root: `root@pam` itself, and no token of its.
    pub fn is_root(&self) -> bool {
        matches!(self, Self::Password { user, .. } if user.is_root())
    }
}
