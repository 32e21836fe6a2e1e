//! The ticket that Proxmox gives for a password, and what a client remembers of its login.

use std::time::SystemTime;

use serde::Deserialize;

use crate::credentials::AuthHeaders;
use crate::{ApiError, lenient};

#[derive(Default)]
pub(crate) enum LoginState {
    #[default]
    None,
    /// Wall-clock time, because a ticket also ages while this machine sleeps.
    Open { ticket: Ticket, since: SystemTime },
    /// A refused login is not retried: repeated failures lock a second factor and trip fail2ban.
    Refused(ApiError),
}

#[derive(Deserialize)]
pub(crate) struct Ticket {
    #[serde(rename = "ticket")]
    pub value: String,
    #[serde(rename = "CSRFPreventionToken", default)]
    csrf: String,
    #[serde(rename = "NeedTFA", default, deserialize_with = "lenient::flag")]
    pub needs_second_factor: bool,
}

impl Ticket {
    pub fn headers(&self) -> AuthHeaders {
        let cookie = format!("PVEAuthCookie={}", crate::http::segment(&self.value));
        vec![("cookie", cookie.into()), ("csrfpreventiontoken", self.csrf.as_str().into())]
    }
}
