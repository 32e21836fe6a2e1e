//! Writes an HTTP reply. As in Proxmox, an error's message is the reason phrase.

use std::io::{self, Write};
use std::time::SystemTime;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::request::IncomingRequest;
use crate::error::PveError;

pub struct OutgoingResponse {
    pub status: u16,
    pub reason: String,
    pub header: Option<(&'static str, String)>,
    pub body: String,
}

impl OutgoingResponse {
    pub fn empty(status: u16, reason: &str) -> Self {
        Self { status, reason: reason.into(), header: None, body: String::new() }
    }

    /// A refusal by the web server itself, which repeats the reason as plain text.
    pub fn plain(status: u16, text: &str) -> Self {
        Self { body: text.into(), ..Self::empty(status, text.trim_end()) }
    }

    pub fn json(status: u16, reason: &str, body: &Value) -> Self {
        let header = Some(("Content-Type", "application/json;charset=UTF-8".into()));
        Self { header, body: body.to_string(), ..Self::empty(status, reason) }
    }

    pub fn failure(failure: &PveError, has_message: bool) -> Self {
        let mut body = json!({"data": null});
        if has_message {
            body["message"] = json!(failure.message);
        }
        if !failure.errors.is_empty() {
            body["errors"] = json!(failure.errors);
        }
        Self::json(failure.status, failure.reason(), &body)
    }

    pub fn encode(self, request: &IncomingRequest, keeps_alive: bool) -> io::Result<Vec<u8>> {
        let date = httpdate::fmt_http_date(SystemTime::now());
        let connection = if keeps_alive { "Keep-Alive" } else { "close" };
        let mut bytes = Vec::new();
        write!(
            bytes,
            "HTTP/1.{} {} {}\r\nCache-Control: max-age=0\r\nConnection: {connection}\r\n\
             Date: {date}\r\nPragma: no-cache\r\nServer: pve-api-daemon/3.0\r\nExpires: {date}\r\n",
            request.minor_version, self.status, self.reason
        )?;
        let mut body = self.body.into_bytes();
        if body.len() > 1024
            && request.header("accept-encoding").is_some_and(|it| it.contains("gzip"))
        {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body)?;
            body = encoder.finish()?;
            write!(bytes, "Content-Encoding: gzip\r\n")?;
        }
        let length = (!body.is_empty()).then(|| ("Content-Length", body.len().to_string()));
        for (name, value) in length.into_iter().chain(self.header) {
            write!(bytes, "{name}: {value}\r\n")?;
        }
        bytes.extend(b"\r\n");
        bytes.append(&mut body);
        Ok(bytes)
    }
}
