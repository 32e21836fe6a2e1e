//! Sending a file of any size, a piece at a time.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::client::failed;
use crate::http::{HttpRequest, Method, TransportError, exchange};
use crate::{ApiCall, ApiError, Checksum, Client, FilePath, Upid};

const PIECE: u64 = 256 << 10;
/// How long the node may take no byte, or say nothing after the last.
const STALL: Duration = Duration::from_secs(120);

pub struct Upload<'a> {
    /// A file that is there already is overwritten.
    pub to: &'a FilePath,
    pub file: &'a Arc<File>,
    pub size: u64,
    pub checksum: &'a Checksum,
}

impl Upload<'_> {
    /// The form up to the file's first byte. Proxmox wants the fields in this order.
    fn head(&self, boundary: &str) -> String {
        let part =
            |name| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let field = |name, value| format!("{}\r\n\r\n{value}\r\n", part(name));
        // Proxmox does the same to a name. Here it keeps the name from ending its header.
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c);
        format!(
            "{}{}{}{}; filename=\"{}\"\r\nContent-Type: application/octet-stream\r\n\r\n",
            field("content", self.to.content),
            field("checksum-algorithm", self.checksum.algorithm),
            field("checksum", &self.checksum.hex),
            part("filename"),
            self.to.name.replace(is_odd, "_"),
        )
    }

    async fn piece(&self, offset: u64) -> std::io::Result<Bytes> {
        let length = usize::try_from(PIECE.min(self.size - offset)).expect("a piece is small");
        let file = Arc::clone(self.file);
        let read = move || {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes.into())
        };
        tokio::task::spawn_blocking(read).await?
    }
}

impl Client {
    /// Gives the task that checks the file and puts it in place. `sent` hears how many bytes have
    /// left. If this is dropped, the node throws away what it has got.
    pub async fn upload(&self, upload: &Upload<'_>, sent: impl Fn(u64)) -> Result<Upid, ApiError> {
        let call = ApiCall::post(upload.to.endpoint("upload"));
        let (target, headers) = (call.encode().0, self.authenticate().await?);
        let request =
            HttpRequest { method: Method::POST, target: &target, headers: &headers, body: None };
        let opened = self.transport().open_for(&request).await;
        let (mut sender, mut message) = opened.map_err(|failure| failed(&call, failure))?;

        let [high, low] = [0, 1].map(|seed| RandomState::new().hash_one(seed));
        let boundary = format!("pvelink{high:016x}{low:016x}");
        let (head, tail) = (upload.head(&boundary), format!("\r\n--{boundary}--\r\n"));
        let kind = HeaderValue::try_from(format!("multipart/form-data; boundary={boundary}"));
        message.headers_mut().insert(CONTENT_TYPE, kind.expect("it is plain text"));
        // Proxmox refuses a chunked body.
        let length = (head.len() + tail.len()) as u64 + upload.size;
        message.headers_mut().insert(CONTENT_LENGTH, length.into());
        let (pieces, mut queue) = mpsc::channel(2);
        let frames = futures_util::stream::poll_fn(move |context| queue.poll_recv(context));
        *message.body_mut() = StreamBody::new(frames).boxed();

        let silent =
            || failed(&call, TransportError::NoReply(format!("silent for {} s", STALL.as_secs())));
        // If the connection has gone, the exchange says why.
        let put =
            async |bytes: Bytes| match timeout(STALL, pieces.send(Ok(Frame::data(bytes)))).await {
                Ok(queued) => Ok(queued.is_ok()),
                Err(_) => Err(silent()),
            };
        let feed = async {
            let (mut is_open, mut offset) = (put(head.into()).await?, 0);
            while is_open && offset < upload.size {
                let piece = upload.piece(offset).await.map_err(|error| {
                    ApiError::Unsendable(call.to_string(), format!("reading the file: {error}"))
                })?;
                offset += piece.len() as u64;
                is_open = put(piece).await?;
                sent(offset);
            }
            put(tail.into()).await?;
            sleep(STALL).await;
            Err(silent())
        };
        let response = tokio::select! {
            reply = exchange(&mut sender, message) => reply.map_err(|why| failed(&call, TransportError::NoReply(why))),
            failure = feed => failure,
        };
        call.decode(&self.judge(&call, response?)?)
    }
}
