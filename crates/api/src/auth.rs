//! Proving who we are: a token, or a ticket got with a password.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::{ApiCall, ApiError, Client, TokenId, UserId, lenient};

/// Tickets last two hours.
const RENEW_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct ApiToken {
    pub id: TokenId,
    pub secret: SecretString,
}

impl ApiToken {
    pub(crate) fn headers(&self) -> Headers {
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoginId {
    Token(TokenId),
    User(UserId),
}

impl LoginId {
    /// Proxmox gives the same answer to all of these.
    pub fn reasons_for_refusal(&self) -> &'static str {
        match self {
            Self::Token(_) => {
                "Its secret is wrong, it has expired or been removed, or its user is disabled."
            }
            Self::User(_) => "The password or the realm is wrong, or the user is disabled.",
        }
    }
}

impl fmt::Display for LoginId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token(id) => write!(f, "the token {id}"),
            Self::User(id) => write!(f, "the user {id}"),
        }
    }
}

pub(crate) type Headers = Vec<(&'static str, SecretString)>;

#[derive(Default)]
pub(crate) enum Session {
    #[default]
    None,
    /// Wall-clock time, because a ticket also ages while this machine sleeps.
    Open { ticket: Ticket, since: SystemTime },
    /// Remembered, because repeated failures lock a second factor and trip fail2ban.
    Refused(ApiError),
}

#[derive(Deserialize)]
pub(crate) struct Ticket {
    #[serde(rename = "ticket")]
    value: String,
    #[serde(rename = "CSRFPreventionToken", default)]
    csrf: String,
    #[serde(rename = "NeedTFA", default, deserialize_with = "lenient::flag")]
    needs_second_factor: bool,
}

impl Ticket {
    fn headers(&self) -> Headers {
        let cookie = format!("PVEAuthCookie={}", crate::http::segment(&self.value));
        vec![("cookie", cookie.into()), ("csrfpreventiontoken", self.csrf.as_str().into())]
    }
}

impl Client {
    /// The headers that authenticate a call, after logging in or renewing if that is due.
    pub(crate) async fn authenticate(&self) -> Result<Headers, ApiError> {
        let (user, password, otp) = match self.credentials() {
            Credentials::Token(token) => return Ok(token.headers()),
            Credentials::Password { user, password, otp } => (user, password, otp.as_ref()),
        };
        let mut session = self.session().lock().await;
        let renewed = match &*session {
            Session::Refused(error) => return Err(error.clone()),
            Session::Open { ticket, since }
                if since.elapsed().is_ok_and(|age| age < RENEW_AFTER) =>
            {
                return Ok(ticket.headers());
            }
            // A ticket serves as the password, and then no second factor is asked for.
            Session::Open { ticket, .. } => self.ticket(user, &ticket.value, None).await.ok(),
            Session::None => None,
        };
        let outcome = match renewed {
            Some(ticket) => Ok(ticket),
            None => self.log_in(user, password, otp).await,
        };
        match outcome {
            Ok(ticket) => {
                let headers = ticket.headers();
                *session = Session::Open { ticket, since: SystemTime::now() };
                Ok(headers)
            }
            Err(
                error @ (ApiError::NotAccepted(_)
                | ApiError::SecondFactorNeeded(_)
                | ApiError::SecondFactorRefused(_)),
            ) => {
                *session = Session::Refused(error.clone());
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Renews a password login's ticket now. Calls do this by themselves after an hour; a caller
    /// that may make none for two hours needs it, or the second factor is asked for again.
    pub async fn renew_ticket(&self) -> Result<(), ApiError> {
        if let Session::Open { since, .. } = &mut *self.session().lock().await {
            *since = SystemTime::UNIX_EPOCH;
        }
        self.authenticate().await.map(drop)
    }

    /// Drops the ticket behind `refused`, unless another call has replaced it already.
    pub(crate) async fn forget_ticket(&self, refused: &Headers) {
        let mut session = self.session().lock().await;
        if let Session::Open { ticket, .. } = &*session
            && ticket.headers()[0].1.expose_secret() == refused[0].1.expose_secret()
        {
            *session = Session::None;
        }
    }

    async fn log_in(
        &self,
        user: &UserId,
        password: &SecretString,
        otp: Option<&SecretString>,
    ) -> Result<Ticket, ApiError> {
        let first = self.ticket(user, password.expose_secret(), None).await?;
        if !first.needs_second_factor {
            return Ok(first);
        }
        let code = otp.ok_or_else(|| ApiError::SecondFactorNeeded(user.clone()))?.expose_secret();
        let response = if code.contains(':') { code.to_owned() } else { format!("totp:{code}") };
        match self.ticket(user, &response, Some(&first.value)).await {
            Err(ApiError::NotAccepted(_)) => Err(ApiError::SecondFactorRefused(user.clone())),
            other => other,
        }
    }

    async fn ticket(
        &self,
        user: &UserId,
        password: &str,
        challenge: Option<&str>,
    ) -> Result<Ticket, ApiError> {
        let call =
            ApiCall::post("/access/ticket").with("username", user).with("password", password);
        let call = match challenge {
            Some(challenge) => call.with("tfa-challenge", challenge),
            None => call.idempotent(),
        };
        call.decode(&self.send(&call, &Headers::new()).await?)
    }
}
