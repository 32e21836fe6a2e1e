//! Logging in with a password and a second factor, and renewing the ticket.

use std::time::{Duration, SystemTime};

use secrecy::{ExposeSecret, SecretString};

use crate::ApiError::{NotAccepted, SecondFactorNeeded, SecondFactorRefused};
use crate::credentials::AuthHeaders;
use crate::ticket::{LoginState, Ticket};
use crate::{ApiCall, ApiResult, Client, Credentials, UserId};

/// Tickets last two hours.
const RENEW_AFTER: Duration = Duration::from_secs(3600);

impl Client {
    /// The headers that authenticate a call, after logging in or renewing if that is due.
    pub(crate) async fn authenticate(&self) -> ApiResult<AuthHeaders> {
        let (user, password, otp) = match self.credentials() {
            Credentials::Token(token) => return Ok(token.headers()),
            Credentials::Password { user, password, otp } => (user, password, otp.as_ref()),
        };
        let mut session = self.shared.session.lock().await;
        let renewed = match &*session {
            LoginState::Refused(error) => return Err(error.clone()),
            LoginState::Open { ticket, since }
                if since.elapsed().is_ok_and(|age| age < RENEW_AFTER) =>
            {
                return Ok(ticket.headers());
            }
            // A ticket serves as the password, and then no second factor is asked for.
            LoginState::Open { ticket, .. } => self.ticket(user, &ticket.value, None).await.ok(),
            LoginState::None => None,
        };
        let outcome = match renewed {
            Some(ticket) => Ok(ticket),
            None => self.log_in(user, password, otp).await,
        };
        if let Err(error @ (NotAccepted(_) | SecondFactorNeeded(_) | SecondFactorRefused(_))) =
            &outcome
        {
            *session = LoginState::Refused(error.clone());
        }
        let ticket = outcome?;
        let headers = ticket.headers();
        *session = LoginState::Open { ticket, since: SystemTime::now() };
        Ok(headers)
    }

    /// Renews a password login's ticket now. Calls do this by themselves after an hour; a caller
    /// that may make none for two hours needs it, or the second factor is asked for again.
    pub async fn renew_ticket(&self) -> ApiResult<()> {
        if let LoginState::Open { since, .. } = &mut *self.shared.session.lock().await {
            *since = SystemTime::UNIX_EPOCH;
        }
        self.authenticate().await.map(drop)
    }

    /// Drops the ticket behind `refused`, unless another call has replaced it already.
    pub(crate) async fn forget_ticket(&self, refused: &AuthHeaders) {
        let mut session = self.shared.session.lock().await;
        if let LoginState::Open { ticket, .. } = &*session
            && ticket.headers()[0].1.expose_secret() == refused[0].1.expose_secret()
        {
            *session = LoginState::None;
        }
    }

    async fn log_in(
        &self,
        user: &UserId,
        password: &SecretString,
        otp: Option<&SecretString>,
    ) -> ApiResult<Ticket> {
        let first = self.ticket(user, password.expose_secret(), None).await?;
        if !first.needs_second_factor {
            return Ok(first);
        }
        let code = otp.ok_or_else(|| SecondFactorNeeded(user.clone()))?.expose_secret();
        let response = if code.contains(':') { code.to_owned() } else { format!("totp:{code}") };
        match self.ticket(user, &response, Some(&first.value)).await {
            Err(NotAccepted(_)) => Err(SecondFactorRefused(user.clone())),
            other => other,
        }
    }

    async fn ticket(
        &self,
        user: &UserId,
        password: &str,
        challenge: Option<&str>,
    ) -> ApiResult<Ticket> {
        let call =
            ApiCall::post("/access/ticket").with("username", user).with("password", password);
        let call = match challenge {
            Some(challenge) => call.with("tfa-challenge", challenge),
            None => call.idempotent(),
        };
        call.decode(&self.send(&call, &AuthHeaders::new()).await?)
    }
}
