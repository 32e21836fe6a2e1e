//! A user.

use std::collections::BTreeSet;

use itertools::Itertools;
use pvelink_api::access::UserDetails;
use pvelink_api::http::segment;
use pvelink_api::{ApiCall, Client, Credentials, LoginId, UserId};
use pvelink_model::checked_name;

use super::{AccessRecord, RecordError, find};

checked_name!(GroupName, "-._", "a group's name (a letter or digit, then those, '-', '.' or '_')");

#[derive(Clone, PartialEq)]
pub struct UserRecord {
    pub id: UserId,
    pub comment: String,
    pub email: String,
    pub first_name: String,
    pub last_name: String,
    pub enabled: bool,
    /// In seconds since 1970; 0 is never.
    pub expire: u64,
    /// Plain text, because a group that is synced from a directory may not be a valid
    /// [`GroupName`].
    pub groups: BTreeSet<String>,
    /// `None` leaves it as it is. It cannot be read.
    pub password: Option<String>,
}

impl AccessRecord for UserRecord {
    type Id = UserId;

    fn id(&self) -> &UserId {
        &self.id
    }

    async fn read(api: &Client, id: &UserId) -> Result<Option<Self>, RecordError> {
        Ok(details(api, id).await?.map(|found| Self {
            id: id.clone(),
            comment: found.comment,
            email: found.email,
            first_name: found.first_name,
            last_name: found.last_name,
            enabled: found.enabled,
            expire: found.expire.unwrap_or_default(),
            groups: found.groups,
            password: None,
        }))
    }

    fn creation(&self) -> ApiCall {
        let call = self.with_fields(ApiCall::post("/access/users").with("userid", &self.id));
        self.password.iter().fold(call, |call, password| call.with("password", password))
    }

    fn changes(&self, before: &Self, login: &Credentials) -> Result<Vec<ApiCall>, RecordError> {
        let mut calls = Vec::new();
        if *self != (Self { password: self.password.clone(), ..before.clone() }) {
            calls.push(self.with_fields(ApiCall::put(path(&self.id))).idempotent());
        }
        if let Some(new) = self.password.as_ref().filter(|_| self.password != before.password) {
            calls.push(login.password_change(&self.id, new).ok_or(RecordError::PasswordByToken)?);
        }
        Ok(calls)
    }

    fn deletion(id: &UserId) -> ApiCall {
        ApiCall::delete(path(id))
    }

    /// Proxmox recreates a deleted root@pam, but without its tokens and its second factors.
    fn would_lock_out(id: &UserId, login: &LoginId) -> bool {
        id.is_root()
            || match login {
                LoginId::Token(token) => token.user() == id,
                LoginId::User(user) => user == id,
            }
    }
}

impl UserRecord {
    fn with_fields(&self, call: ApiCall) -> ApiCall {
        call.with("comment", &self.comment)
            .with("email", &self.email)
            .with("firstname", &self.first_name)
            .with("lastname", &self.last_name)
            .flag("enable", self.enabled)
            .with("expire", self.expire)
            .with("groups", self.groups.iter().join(","))
    }
}

pub(super) async fn details(api: &Client, id: &UserId) -> Result<Option<UserDetails>, RecordError> {
    find(api, ApiCall::get(path(id))).await
}

pub(super) fn path(id: &UserId) -> String {
    format!("/access/users/{}", segment(id))
}
