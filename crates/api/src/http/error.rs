//! Why a request got no reply.

use std::fmt;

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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DialErrors(pub Vec<(Origin, DialError)>);

impl fmt::Display for DialErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|(origin, why)| format!("{origin}: {why}")).collect();
        f.write_str(&lines.join("\n"))
    }
}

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
