//! Why a sync stopped.

use pvelink_connect::ConnectError;
use pvelink_model::advice::{Advice, Hint, Message};
use pvelink_model::text::excerpt;

use super::refusal::hint_for_refusal;

#[derive(Debug, thiserror::Error)]
pub enum AwxError {
    #[error("{0}: {1}")]
    Variable(&'static str, String),
    #[error("CONTROLLER_HOST: it is not set")]
    NoHost,
    #[error("there is no login to AWX")]
    NoLogin,
    #[error("cannot reach AWX\n{0}")]
    Unreachable(String),
    #[error("cannot trust AWX\n{0}")]
    Certificate(String),
    #[error("{origin} does not answer as AWX does\n{request}: {why}")]
    Unexpected { origin: String, request: String, why: String },
    #[error(
        "AWX does not accept the login in {0}\nIt gives no reason: the secret may be wrong or expired, or that kind of login turned off."
    )]
    NotAccepted(&'static str),
    #[error("AWX gave no answer to {request}\n{why}")]
    NoReply { request: String, why: String },
    #[error("AWX refused {request} with {status}: {reason}")]
    Refused { request: String, status: u16, reason: String },
    #[error("AWX has no {kind} '{}' that this login can see", excerpt(name))]
    Missing { kind: &'static str, name: String, hint: Hint },
    /// Something that a user made in AWX is in the way, and sync will not change it.
    #[error("{what}")]
    Conflict { what: String, hint: &'static str },
    /// A mistake in the command.
    #[error("{}", .0.text)]
    Usage(Message),
    #[error("cannot use the jump key in {place}: {why}")]
    Key { place: String, why: String, hint: &'static str },
    /// The test of the SSH route failed, at the jump host or at a host behind it.
    #[error("{}", .0.text)]
    Route(Message),
    #[error(transparent)]
    Ssh(#[from] ConnectError),
    #[error("cannot {0}: {1}")]
    Io(&'static str, std::io::Error),
}

impl AwxError {
    /// The organization has no object of this kind and name.
    pub(super) fn not_in_organization(kind: &'static str, name: &str) -> Self {
        let hint = "check the name, whose letter case counts, and --organization".into();
        Self::Missing { kind, name: name.to_owned(), hint }
    }

    /// Whether it is a mistake in the command, or in the variables that go with it.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Variable(..) | Self::NoHost | Self::NoLogin | Self::Usage(_))
    }
}

impl Advice for AwxError {
    fn hint(&self) -> Hint {
        Hint::from(match self {
            Self::NoHost => "export CONTROLLER_HOST=https://HOST",
            Self::NoLogin => {
                "set CONTROLLER_OAUTH_TOKEN, or CONTROLLER_USERNAME and CONTROLLER_PASSWORD"
            }
            Self::Unreachable(_) => "check CONTROLLER_HOST",
            Self::Certificate(_) => {
                "set PVELINK_AWX_CA to the file of its CA, or CONTROLLER_VERIFY_SSL=false to do without"
            }
            Self::Unexpected { .. } => {
                "set CONTROLLER_HOST to the address of AWX's web interface, with https:// if it redirects there"
            }
            Self::NotAccepted(_) => {
                "make a token with the scope Write, and set CONTROLLER_OAUTH_TOKEN to it"
            }
            Self::NoReply { .. } => "run this again, which does what is left",
            Self::Refused { request, status, reason } => hint_for_refusal(request, *status, reason),
            Self::Conflict { hint, .. } | Self::Key { hint, .. } => hint,
            Self::Missing { hint, .. }
            | Self::Usage(Message { hint, .. })
            | Self::Route(Message { hint, .. }) => return hint.clone(),
            Self::Ssh(error) => return error.hint(),
            Self::Variable(..) | Self::Io(..) => return Hint::NONE,
        })
    }
}
