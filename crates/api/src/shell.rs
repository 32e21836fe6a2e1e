//! The node's shell, as the web interface opens it: termproxy, behind a websocket.

use std::future::poll_fn;
use std::pin::Pin;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_sink::Sink;
use futures_util::StreamExt;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_websockets::{ClientBuilder, Message, WebSocketStream};

use crate::{ApiCall, ApiError, ApiResult, Client, lenient};

/// The node that serves the API. For a shell on any other node, Proxmox would use SSH.
const NODE: &str = "/nodes/localhost";
/// Well below the 72 KiB that older releases of pveproxy buffer.
const FRAME: usize = 16 << 10;
/// termproxy takes input as `0:LENGTH:BYTES`, and misreads it when that prefix is split across
/// two reads. So the prefix is sent once, with a length that is never reached.
const ENDLESS_INPUT: &str = "0:4000000000:";

type Socket = WebSocketStream<TokioIo<Upgraded>>;

#[derive(Deserialize)]
struct TermproxyTicket {
    user: String,
    ticket: String,
    #[serde(deserialize_with = "lenient::parsed")]
    port: u16,
}

impl Client {
    /// A terminal on the node: what is written is typed, and what is read is its screen. Dropping
    /// it hangs up. Only for [`crate::Credentials::is_root`] is there a shell, and no login prompt.
    pub async fn terminal(&self) -> ApiResult<DuplexStream> {
        // A terminal that nobody connects to ends after ten seconds.
        let TermproxyTicket { user, ticket, port } =
            self.call(ApiCall::post(format!("{NODE}/termproxy")).idempotent()).await?;
        let call = ApiCall::get(format!("{NODE}/vncwebsocket"))
            .with("port", port)
            .with("vncticket", &ticket);
        let nonce = STANDARD.encode(&Sha256::digest(&ticket)[..16]);
        let mut headers = self.authenticate().await?;
        headers.extend([
            ("connection", "upgrade".into()),
            ("upgrade", "websocket".into()),
            ("sec-websocket-version", "13".into()),
            ("sec-websocket-protocol", "binary".into()),
            ("sec-websocket-key", nonce.into()),
        ]);
        let mut response = self.send_once(&call, &headers).await?;
        let failed = |why: String| ApiError::NoAnswer { request: call.to_string(), why };
        let Some(upgrade) = response.upgrade.take() else {
            self.check_status(&call, response)?;
            return Err(failed("A proxy on the way does not pass websockets.".to_owned()));
        };
        let stream = upgrade.await.map_err(|error| failed(error.to_string()))?;
        let mut socket = ClientBuilder::new().take_over(TokioIo::new(stream));
        let opening = format!("{user}:{ticket}\n{ENDLESS_INPUT}");
        send(&mut socket, opening.into()).await.map_err(|error| failed(error.to_string()))?;
        let (ours, callers) = tokio::io::duplex(4 * FRAME);
        tokio::spawn(forward(socket, ours));
        Ok(callers)
    }
}

/// Copies bytes both ways until either side closes.
async fn forward(mut socket: Socket, mut caller: DuplexStream) -> Option<()> {
    let mut typed = vec![0; FRAME];
    loop {
        tokio::select! {
            message = socket.next() => {
                let message = message?.ok()?;
                if message.is_binary() {
                    caller.write_all(message.as_payload()).await.ok()?;
                }
            }
            length = caller.read(&mut typed) => {
                let length = length.ok().filter(|length| *length > 0)?;
                send(&mut socket, typed[..length].to_vec()).await.ok()?;
            }
        }
    }
}

async fn send(socket: &mut Socket, bytes: Vec<u8>) -> Result<(), tokio_websockets::Error> {
    let mut socket = Pin::new(socket);
    poll_fn(|context| socket.as_mut().poll_ready(context)).await?;
    socket.as_mut().start_send(Message::binary(bytes))?;
    poll_fn(|context| socket.as_mut().poll_flush(context)).await
}
