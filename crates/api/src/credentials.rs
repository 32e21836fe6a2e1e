//! What a client logs in with: an API token, or a user and a password.

use base64::prelude::{BASE64_STANDARD, Engine};
use derive_more::Display;
use secrecy::{ExposeSecret, SecretString};

use crate::{TokenId, UserId};

#[derive(Clone, Debug)]
pub struct ApiToken {
    pub id: TokenId,
    pub secret: SecretString,
}

impl ApiToken {
    pub(crate) fn headers(&self) -> AuthHeaders {
        let header = format!("PVEAPIToken={}={}", self.id, self.secret.expose_secret());
        vec![("authorization", header.into())]
    }
}

#[derive(Clone, Debug)]
pub enum Credentials {
    Token(ApiToken),
    /// `otp` is a TOTP code, or `recovery:KEY` or `yubico:CODE`.
    Password {
        user: UserId,
        password: SecretString,
        otp: Option<SecretString>,
    },
}

impl Credentials {
    pub fn login(&self) -> LoginId {
        match self {
            Self::Token(token) => LoginId::Token(token.id.clone()),
            Self::Password { user, .. } => LoginId::User(user.clone()),
        }
    }
}

/// Credentials without their secret.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum LoginId {
    #[display("the token {_0}")]
    Token(TokenId),
    #[display("the user {_0}")]
    User(UserId),
}

impl LoginId {
    /// The possible reasons for a 401. Proxmox does not say which one applies.
    pub fn reasons_for_refusal(&self) -> &'static str {
        match self {
            Self::Token(_) => {
                "Its secret is wrong, it has expired or been removed, or its user is disabled."
            }
            Self::User(_) => "The password or the realm is wrong, or the user is disabled.",
        }
    }
}

/// The value of an `Authorization` header, for a login written `USER:PASSWORD`.
pub fn basic_auth(login: impl AsRef<[u8]>) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

pub(crate) type AuthHeaders = Vec<(&'static str, SecretString)>;
