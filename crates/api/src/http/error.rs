//! Why a request got no reply.

use derive_more::Display;
use itertools::Itertools;

use crate::{Origin, UntrustedCertificate};

/// Why one server could not be used. Nothing was sent to it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DialError {
    #[error("{0}")]
    Network(String),
    #[error(transparent)]
    Certificate(UntrustedCertificate),
}

/// Every server, with the reason why it could not be used.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display("{}", _0.iter().map(|(origin, why)| format!("{origin}: {why}")).join("\n"))]
pub struct DialErrors(pub Vec<(Origin, DialError)>);

#[derive(Clone, Debug, thiserror::Error)]
pub enum TransportError {
    /// Nothing was sent.
    #[error("{0}")]
    Unreachable(DialErrors),
    /// Nothing was sent.
    #[error("{0} holds characters that HTTP cannot carry")]
    Unsendable(&'static str),
    /// The server may have acted on the request.
    #[error("{0}")]
    NoReply(String),
}
