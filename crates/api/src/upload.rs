//! Sending a file of any size, a chunk at a time.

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

use crate::client::{no_reply_error, transport_error};
use crate::http::{HttpRequest, Method, exchange};
use crate::{ApiCall, ApiError, ApiResult, Checksum, Client, FilePath, Upid, silent_for};

const CHUNK: u64 = 256 << 10;
/// How long the node may stop reading the file, or take to reply once it has all of it.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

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
        // Proxmox replaces these characters too. A quote or a line end would break the header.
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

    async fn chunk(&self, offset: u64) -> std::io::Result<Bytes> {
        let length = usize::try_from(CHUNK.min(self.size - offset)).expect("a chunk is small");
        let file = Arc::clone(self.file);
        let read = move || {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes.into())
        };
        tokio::task::spawn_blocking(read).await?
    }
}

impl Client {
    /// Returns the task that checks the file and puts it in place. `sent` is called with the number
    /// of bytes sent so far. If the future is dropped, the node discards the partial file.
    pub async fn upload(&self, upload: &Upload<'_>, sent: impl Fn(u64)) -> ApiResult<Upid> {
        let call = ApiCall::post(upload.to.endpoint("upload"));
        let (target, headers) = (call.encode().0, self.authenticate().await?);
        let request =
            HttpRequest { method: Method::POST, target: &target, headers: &headers, body: None };
        let opened = self.shared.transport.open_for(&request).await;
        let (mut sender, mut message) =
            opened.map_err(|failure| transport_error(&call, failure))?;

        let [high, low] = [0, 1].map(|seed| RandomState::new().hash_one(seed));
        let boundary = format!("pvelink{high:016x}{low:016x}");
        let (head, tail) = (upload.head(&boundary), format!("\r\n--{boundary}--\r\n"));
        let kind = HeaderValue::try_from(format!("multipart/form-data; boundary={boundary}"));
        message.headers_mut().insert(CONTENT_TYPE, kind.expect("it is plain text"));
        // Proxmox refuses a chunked body.
        let length = (head.len() + tail.len()) as u64 + upload.size;
        message.headers_mut().insert(CONTENT_LENGTH, length.into());
        let (chunks, mut queue) = mpsc::channel(2);
        let frames = futures_util::stream::poll_fn(move |context| queue.poll_recv(context));
        *message.body_mut() = StreamBody::new(frames).boxed();

        let silent = || no_reply_error(&call, silent_for(STALL_TIMEOUT));
        // If the connection has gone, the exchange says why.
        let put = async |bytes: Bytes| {
            let queued = timeout(STALL_TIMEOUT, chunks.send(Ok(Frame::data(bytes)))).await;
            queued.map(|queued| queued.is_ok()).map_err(|_| silent())
        };
        let feed = async {
            let (mut is_open, mut offset) = (put(head.into()).await?, 0);
            while is_open && offset < upload.size {
                let chunk = upload.chunk(offset).await.map_err(|error| {
                    ApiError::Unsendable(call.to_string(), format!("reading the file: {error}"))
                })?;
                offset += chunk.len() as u64;
                is_open = put(chunk).await?;
                sent(offset);
            }
            put(tail.into()).await?;
            sleep(STALL_TIMEOUT).await;
            Err(silent())
        };
        let response = tokio::select! {
            reply = exchange(&mut sender, message) => reply.map_err(|why| no_reply_error(&call, why)),
            failure = feed => failure,
        };
        call.decode(&self.check_status(&call, response?)?)
    }
}
