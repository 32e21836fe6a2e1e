//! One request to the API, and the reading of its answer.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, de::DeserializeOwned};
use url::form_urlencoded;

use crate::{ApiError, ApiResult, ApiUrl, http::Method};

/// A method, a path and parameters. It has no `Debug`, because parameters may be secrets.
#[derive(derive_more::Display)]
#[display("{method} {path}")]
#[must_use]
pub struct ApiCall {
    pub(crate) method: Method,
    path: String,
    parameters: Vec<(String, String)>,
    pub(crate) idempotent: bool,
}

impl ApiCall {
    /// `path` starts after `/api2/json`. Pass outside text through [`crate::http::segment`].
    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path).idempotent()
    }

    /// The node that this call is passed on to.
    pub(crate) fn node(&self) -> Option<&str> {
        self.path.strip_prefix("/nodes/")?.split('/').next()
    }

    pub fn post(path: impl Into<String>) -> Self {
        Self::new(Method::POST, path)
    }

    /// Not idempotent in Proxmox: sending `scsi0=local:8` twice makes two disks.
    pub fn put(path: impl Into<String>) -> Self {
        Self::new(Method::PUT, path)
    }

    /// Not idempotent in Proxmox: by the second time, the id may belong to someone else.
    pub fn delete(path: impl Into<String>) -> Self {
        Self::new(Method::DELETE, path)
    }

    fn new(method: Method, path: impl Into<String>) -> Self {
        Self { method, path: path.into(), parameters: Vec::new(), idempotent: false }
    }

    /// Adds a parameter. For a boolean use [`Self::flag`].
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.parameters.push((name.to_owned(), value.to_string()));
        self
    }

    /// Adds a parameter if there is a value for it.
    pub(crate) fn with_some(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |call, value| call.with(name, value))
    }

    pub(crate) fn with_all(mut self, parameters: &BTreeMap<String, String>) -> Self {
        self.parameters.extend(parameters.clone());
        self
    }

    /// Proxmox takes only `0` and `1` in a form.
    pub fn flag(self, name: &str, value: bool) -> Self {
        self.with(name, u8::from(value))
    }

    /// Declares that doing this twice is the same as doing it once, so a lost reply may be retried.
    pub fn idempotent(mut self) -> Self {
        self.idempotent = true;
        self
    }

    /// The request target and the form. Proxmox refuses a body on DELETE.
    pub(crate) fn encode(&self) -> (String, Option<String>) {
        let form =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.parameters).finish();
        let path = format!("{}{}", ApiUrl::BASE, self.path);
        match self.method {
            Method::POST | Method::PUT => (path, Some(form)),
            _ if form.is_empty() => (path, None),
            _ => (format!("{path}?{form}"), None),
        }
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, body: &[u8]) -> ApiResult<T> {
        #[derive(Deserialize)]
        struct Envelope<T> {
            data: T,
        }
        serde_json::from_slice(body).map(|Envelope { data }| data).map_err(|error| {
            // serde's own message would quote the value, which may be a secret.
            let what = if error.is_data() { "JSON of another shape" } else { "not JSON" };
            let why = format!("It is {what}, at line {}, column {}.", error.line(), error.column());
            let request = self.to_string();
            if self.idempotent {
                ApiError::Unexpected { request, why }
            } else {
                ApiError::OutcomeUnknown { request, why }
            }
        })
    }
}
