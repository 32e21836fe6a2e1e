//! One request and its reply, on a connection that is open.

use http_body_util::{BodyExt, Full, Limited, combinators::BoxBody};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, LOCATION, USER_AGENT};
use hyper::{Method, body::Bytes, ext::ReasonPhrase};
use hyper_util::rt::TokioIo;
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncRead, AsyncWrite};

use super::error::TransportError;
use crate::root_cause;

const BODY_LIMIT: usize = 64 << 20;

type RequestBody = BoxBody<Bytes, std::convert::Infallible>;
pub(super) type RequestMessage = hyper::Request<RequestBody>;
pub(super) type RequestSender = SendRequest<RequestBody>;

pub struct HttpRequest<'a> {
    pub method: Method,
    /// The path and query.
    pub target: &'a str,
    pub headers: &'a [(&'static str, SecretString)],
    /// The content type and the content.
    pub body: Option<(&'static str, &'a str)>,
}

pub struct HttpResponse {
    pub status: u16,
    pub reason: String,
    pub body: Bytes,
    /// Where a redirect leads.
    pub location: Option<String>,
    /// The connection itself, if the server has switched protocols.
    pub(crate) upgrade: Option<hyper::upgrade::OnUpgrade>,
}

pub(super) async fn start(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> std::io::Result<RequestSender> {
    let (sender, connection) =
        http1::handshake(TokioIo::new(stream)).await.map_err(std::io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

pub(super) fn build(request: &HttpRequest<'_>) -> Result<RequestMessage, TransportError> {
    let mut message = hyper::Request::builder()
        .method(&request.method)
        .uri(request.target)
        .header(USER_AGENT, concat!("pvelink/", env!("CARGO_PKG_VERSION")));
    for (name, value) in request.headers {
        let mut value = HeaderValue::try_from(value.expose_secret())
            .map_err(|_| TransportError::Unsendable(name))?;
        value.set_sensitive(true);
        message = message.header(*name, value);
    }
    if let Some((kind, content)) = request.body {
        message = message.header(CONTENT_TYPE, kind).header(CONTENT_LENGTH, content.len());
    }
    let content = request.body.map(|(_, content)| content.to_owned()).unwrap_or_default();
    message.body(Full::from(content).boxed()).map_err(|_| TransportError::Unsendable("the path"))
}

pub(crate) async fn exchange(
    sender: &mut RequestSender,
    message: RequestMessage,
) -> Result<HttpResponse, String> {
    let broken = |error: &dyn std::error::Error| {
        tracing::debug!("no reply: {}", root_cause(error));
        "the connection broke before a whole reply came".to_owned()
    };
    sender.ready().await.map_err(|error| broken(&error))?;
    let (mut head, body) =
        sender.send_request(message).await.map_err(|error| broken(&error))?.into_parts();
    // hyper keeps the phrase only where it differs from the standard one.
    let reason = match head.extensions.get::<ReasonPhrase>() {
        Some(phrase) => String::from_utf8_lossy(phrase.as_bytes()).into_owned(),
        None => head.status.canonical_reason().unwrap_or_default().to_owned(),
    };
    let body = Limited::new(body, BODY_LIMIT).collect().await.map_err(|error| {
        if error.is::<http_body_util::LengthLimitError>() {
            format!("the reply is larger than {} MiB", BODY_LIMIT >> 20)
        } else {
            broken(&*error)
        }
    })?;
    let upgrade = head.extensions.remove();
    let location = head.headers.get(LOCATION).and_then(|it| it.to_str().ok()).map(str::to_owned);
    let (status, body) = (head.status.as_u16(), body.to_bytes());
    Ok(HttpResponse { status, reason, body, location, upgrade })
}
