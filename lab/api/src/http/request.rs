//! Reads an HTTP request and its parameters.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use serde_json::Value;

use crate::files::decode_text;
use crate::params::{OBJECT, Params};

pub const BODY_LIMIT: u64 = 512 * 1024;
const MULTIPART: &str = "multipart/form-data";
const HEAD_LIMIT: u64 = 8 * 1024;
const HEADER_LINES: usize = 62;

pub struct IncomingRequest {
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    pub minor_version: u8,
    headers: BTreeMap<String, String>,
    /// What `Content-Length` claims. An upload, or a body over the limit, is left unread.
    pub length: u64,
    body: Vec<u8>,
}

impl IncomingRequest {
    /// Reads a request. If its headers exceed Proxmox's limits, it gets no reply, as on Proxmox.
    pub fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let (mut head, mut limited) = (Vec::new(), stream.by_ref().take(HEAD_LIMIT));
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            if limited.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut lines = [httparse::EMPTY_HEADER; HEADER_LINES];
        let mut parsed = httparse::Request::new(&mut lines);
        parsed.parse(&head).map_err(io::Error::other)?;
        let entry = |line: &httparse::Header| {
            (line.name.to_lowercase(), String::from_utf8_lossy(line.value).into_owned())
        };
        let headers: BTreeMap<_, _> = parsed.headers.iter().map(entry).collect();
        let length = headers.get("content-length").and_then(|it| it.parse().ok()).unwrap_or(0);
        let mut body = Vec::new();
        let is_upload = headers.get("content-type").is_some_and(|it| it.starts_with(MULTIPART));
        if length <= BODY_LIMIT
            && !is_upload
            && stream.take(length).read_to_end(&mut body)? as u64 != length
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self {
            method: parsed.method.unwrap_or_default().into(),
            target: parsed.path.unwrap_or_default().into(),
            minor_version: parsed.version.unwrap_or_default(),
            headers,
            length,
            body,
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn keeps_alive(&self) -> bool {
        let connection = self.header("connection");
        connection.map_or(self.minor_version > 0, |it| !it.to_lowercase().contains("close"))
            && self.content_type() != Some(MULTIPART)
    }

    pub fn content_type(&self) -> Option<&str> {
        self.header("content-type")?.split(';').next().map(str::trim)
    }

    /// The decoded path. It is decoded before it is split, so `%2F` also separates segments.
    pub fn path(&self) -> String {
        decode_text(self.target.split('?').next().unwrap_or_default())
    }

    pub fn ticket(&self) -> Option<String> {
        ["cookie", "authorization"]
            .iter()
            .find_map(|header| self.credential(header, "PVEAuthCookie"))
    }

    /// The request's API token. It is ignored if the request also has a ticket.
    pub fn token(&self) -> Option<String> {
        self.credential("authorization", "PVEAPIToken").filter(|_| self.ticket().is_none())
    }

    /// The value after `key=` or `key ` in a header.
    fn credential(&self, header: &str, key: &str) -> Option<String> {
        let text = format!(" {}", self.header(header)?);
        let value = text.split_once(&format!(" {key}"))?.1.strip_prefix(['=', ' '])?;
        value.split(';').next().filter(|value| !value.is_empty()).map(decode_text)
    }

    /// The request's parameters. `None` if a JSON body cannot be parsed.
    pub fn params(&self) -> Option<Params> {
        let mut params = if !["POST", "PUT"].contains(&self.method.as_str()) {
            Params::new()
        } else if self.content_type() == Some("application/json") {
            let object: BTreeMap<String, Value> = serde_json::from_slice(&self.body).ok()?;
            object.into_iter().filter_map(|(key, value)| Some((key, flatten(&value)?))).collect()
        } else {
            decode_form(&String::from_utf8_lossy(&self.body))
        };
        params.append(&mut decode_form(self.target.split_once('?').unwrap_or_default().1));
        params.remove("_dc");
        Some(params)
    }
}

fn flatten(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => u8::from(*flag).to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().filter_map(flatten).collect::<Vec<_>>().join("\0"),
        Value::Object(_) => OBJECT.into(),
        Value::Number(number) => number.to_string(),
    })
}

/// Decodes a form as Proxmox does: `;` separates like `&`, and a second `=` ends the value.
fn decode_form(form: &str) -> Params {
    let mut params = Params::new();
    for pair in form.split(['&', ';']) {
        let mut parts = pair.split('=').map(|part| decode_text(&part.replace('+', " ")));
        if let (Some(key), Some(value)) = (parts.next(), parts.next()) {
            params.entry(key).and_modify(|old| *old = format!("{old}\0{value}")).or_insert(value);
        }
    }
    params
}
