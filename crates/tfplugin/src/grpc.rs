//! As much of gRPC as a provider needs: one message in, one out, no compression.

use bytes::{BufMut, Bytes};
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderValue, Response};

/// Terraform's own limit.
const MAX_MESSAGE: usize = 256 << 20;
/// A flag for compression, and the length.
const PREFIX: usize = 5;
const OK: &str = "0";
const UNIMPLEMENTED: &str = "12";

pub async fn receive(mut body: RecvStream) -> Option<Bytes> {
    let mut message = Vec::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk.ok().filter(|chunk| message.len() + chunk.len() <= MAX_MESSAGE)?;
        body.flow_control().release_capacity(chunk.len()).ok()?;
        message.extend_from_slice(&chunk);
    }
    (message.len() >= PREFIX && message[0] == 0).then(|| Bytes::from(message).slice(PREFIX..))
}

/// With no message, says that there is no such call.
pub fn send(mut sender: SendResponse<Bytes>, message: Option<Vec<u8>>) -> Result<(), h2::Error> {
    let mut response = Response::new(());
    response.headers_mut().insert("content-type", HeaderValue::from_static("application/grpc"));
    let mut stream = sender.send_response(response, false)?;
    let mut trailers = HeaderMap::new();
    let status = if message.is_some() { OK } else { UNIMPLEMENTED };
    trailers.insert("grpc-status", HeaderValue::from_static(status));
    if let Some(message) = message {
        let mut framed = vec![0];
        framed.put_u32(message.len().try_into().map_err(|_| h2::Reason::INTERNAL_ERROR)?);
        framed.extend(message);
        stream.send_data(framed.into(), false)?;
    }
    stream.send_trailers(trailers)
}
