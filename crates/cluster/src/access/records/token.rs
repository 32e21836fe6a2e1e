//! An API token.

use pvelink_api::{ApiCall, Client, Credentials, LoginId, TokenId};

use super::{AccessRecord, RecordError, user};

#[derive(PartialEq)]
pub struct TokenRecord {
    pub id: TokenId,
    pub comment: String,
    /// Privilege separation: it has only what is granted to both it and its user.
    pub separated: bool,
    /// In seconds since 1970; 0 is never.
    pub expire: u64,
}

impl AccessRecord for TokenRecord {
    type Id = TokenId;

    const HAS_SECRET: bool = true;

    fn id(&self) -> &TokenId {
        &self.id
    }

    /// Reads it through its user. If the user is missing, asking for the token itself gives a 403.
    async fn read(api: &Client, id: &TokenId) -> Result<Option<Self>, RecordError> {
        let details = user::details(api, id.user()).await?;
        Ok(details.and_then(|details| details.tokens?.remove(id.name())).map(|found| Self {
            id: id.clone(),
            comment: found.comment,
            separated: found.separated,
            expire: found.expire.unwrap_or_default(),
        }))
    }

    fn creation(&self) -> ApiCall {
        self.with_fields(ApiCall::post(path(&self.id))).with("comment", &self.comment)
    }

    fn changes(&self, _: &Self, _: &Credentials) -> Result<Vec<ApiCall>, RecordError> {
        // Proxmox 8 ignores an empty comment. A space is stored, and read back as nothing.
        let comment = if self.comment.is_empty() { " " } else { &self.comment };
        let call = self.with_fields(ApiCall::put(path(&self.id)));
        Ok(vec![call.with("comment", comment).idempotent()])
    }

    fn deletion(id: &TokenId) -> ApiCall {
        ApiCall::delete(path(id))
    }

    fn would_lock_out(id: &TokenId, login: &LoginId) -> bool {
        matches!(login, LoginId::Token(own) if own == id)
    }
}

impl TokenRecord {
    /// Whether the token's secret has been replaced and is no longer `secret`. Only logging in can
    /// tell, so this is `false` while the token or its user is disabled or expired.
    pub async fn has_other_secret(&self, api: &Client, secret: &str) -> Result<bool, RecordError> {
        let details = user::details(api, self.id.user()).await?;
        let is_live = details.is_some_and(|details| {
            let token = details.tokens.as_ref().and_then(|tokens| tokens.get(self.id.name()));
            !details.is_locked_out() && token.is_some_and(|token| !token.has_expired())
        });
        let token = pvelink_api::ApiToken { id: self.id.clone(), secret: secret.into() };
        Ok(is_live && !api.accepts_token(&token).await?)
    }

    fn with_fields(&self, call: ApiCall) -> ApiCall {
        call.flag("privsep", self.separated).with("expire", self.expire)
    }
}

fn path(id: &TokenId) -> String {
    format!("{}/token/{}", user::path(id.user()), id.name())
}
