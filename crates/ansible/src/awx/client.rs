//! AWX's HTTP API: logging in, pages, and trying again.

use pvelink_api::Origin;
use pvelink_api::http::{
    DialError, HttpRequest, HttpServer, Method, Transport, TransportError, segment,
};
use pvelink_connect::retry;
use pvelink_model::text::excerpt;
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::refusal::error_text;
use super::{AwxError, Controller};

pub type AwxId = u64;

/// Half a million objects. A list that goes on longer has no end.
const MAX_PAGES: u32 = 2500;

impl Controller {
    /// Finds the API's root and tries the login.
    pub async fn log_in(self) -> Result<AwxClient, AwxError> {
        #[derive(Deserialize)]
        struct ApiIndex {
            current_version: Option<String>,
            /// Since AAP 2.5 a gateway answers, and lists the services behind it.
            #[serde(default)]
            apis: std::collections::BTreeMap<String, String>,
        }
        let Self { origin, prefix, trust, proxy, authorization, login } = self;
        let server =
            HttpServer { origin: origin.clone(), trust: vec![trust], proxy_config: proxy.into() };
        let mut client = AwxClient {
            transport: Transport::new(vec![server], None),
            root: format!("{prefix}/api/"),
            headers: vec![("accept", "application/json".into())],
            origin,
            login,
        };
        // AWX may or may not know of the proxy's prefix.
        let with_prefix = |path: &String| {
            let has_prefix = path.starts_with(&format!("{prefix}/"));
            path.starts_with('/')
                .then(|| format!("{}{path}", if has_prefix { "" } else { &prefix }))
        };
        let mut index: ApiIndex = client.get("").await?;
        if let Some(controller) = index.apis.get("controller").and_then(with_prefix) {
            client.root = controller;
            index = client.get("").await?;
        }
        let root = index.current_version.as_ref().and_then(with_prefix);
        client.root = root.ok_or_else(|| client.unexpected(&Method::GET, "", "no API root"))?;
        client.headers.push(("authorization", authorization));
        client.get::<IgnoredAny>("me/").await?;
        Ok(client)
    }
}

/// Paths are relative to the API's root, as in `hosts/1/`.
pub struct AwxClient {
    transport: Transport,
    origin: Origin,
    root: String,
    headers: Vec<(&'static str, SecretString)>,
    login: &'static str,
}

impl AwxClient {
    /// Whether others on the network could read what is sent.
    pub(super) fn is_unencrypted(&self) -> bool {
        !self.origin.is_tls() && !self.origin.is_loopback()
    }

    /// A read is tried three times.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, AwxError> {
        let is_transient = |outcome: &Result<T, AwxError>| {
            matches!(
                outcome,
                Err(AwxError::NoReply { .. } | AwxError::Refused { status: 429 | 502..=504, .. })
            )
        };
        retry(|| self.send(Method::GET, path, None), is_transient).await
    }

    /// Every page of a list.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        filters: &[(&str, &str)],
    ) -> Result<Vec<T>, AwxError> {
        #[derive(Deserialize)]
        struct ResultPage<T> {
            next: Option<String>,
            results: Vec<T>,
        }
        let filters = filters.iter().map(|(field, value)| format!("&{field}={}", segment(value)));
        let query = format!("{path}?page_size=200{}", filters.collect::<String>());
        let mut all = Vec::new();
        // By number, since `next` lacks a proxy's prefix.
        for number in 1..=MAX_PAGES {
            let page: ResultPage<T> = self.get(&format!("{query}&page={number}")).await?;
            all.extend(page.results);
            if page.next.is_none() {
                return Ok(all);
            }
        }
        Err(self.unexpected(&Method::GET, path, "the list has no end"))
    }

    pub(super) async fn create(&self, path: &str, body: &Value) -> Result<AwxId, AwxError> {
        #[derive(Deserialize)]
        struct CreatedObject {
            id: AwxId,
        }
        self.send(Method::POST, path, Some(body)).await.map(|CreatedObject { id }| id)
    }

    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<(), AwxError> {
        self.send(Method::POST, path, Some(body)).await.map(|IgnoredAny| ())
    }

    pub(super) async fn patch(&self, path: &str, body: &Value) -> Result<(), AwxError> {
        self.send(Method::PATCH, path, Some(body)).await.map(|IgnoredAny| ())
    }

    pub(super) async fn delete(&self, path: &str) -> Result<(), AwxError> {
        match self.send(Method::DELETE, path, None).await {
            Ok(IgnoredAny) | Err(AwxError::Refused { status: 404, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, AwxError> {
        let (target, content) = (format!("{}{path}", self.root), body.map(Value::to_string));
        let body = content.as_deref().map(|content| ("application/json", content));
        let request =
            HttpRequest { method: method.clone(), target: &target, headers: &self.headers, body };
        let response = self.transport.send(&request).await;
        let request = self.describe(&method, path);
        let response = response.map_err(|failure| match failure {
            TransportError::NoReply(why) => AwxError::NoReply { request: request.clone(), why },
            TransportError::Unsendable("authorization") => {
                AwxError::Variable(self.login, "it holds characters that HTTP cannot carry".into())
            }
            TransportError::Unreachable(why)
                if matches!(why.0[..], [(_, DialError::Certificate(_))]) =>
            {
                AwxError::Certificate(why.to_string())
            }
            other => AwxError::Unreachable(other.to_string()),
        })?;
        let has_login = self.headers.len() > 1;
        match response.status {
            200..=299 => {
                let body: &[u8] = if response.body.is_empty() { b"null" } else { &response.body };
                // serde's own message may quote the reply.
                serde_json::from_slice(body)
                    .map_err(|_| self.unexpected(&method, path, "it is not the expected JSON"))
            }
            401 if has_login => Err(AwxError::NotAccepted(self.login)),
            status @ ..=501 if !has_login && status != 429 || status < 400 => {
                Err(self.unexpected(&method, path, &format!("{status} {}", error_text(&response))))
            }
            status => Err(AwxError::Refused { request, status, reason: error_text(&response) }),
        }
    }

    fn describe(&self, method: &Method, path: &str) -> String {
        excerpt(&format!("{method} {}{}", self.root, path.split('?').next().unwrap_or(path)))
    }

    fn unexpected(&self, method: &Method, path: &str, why: &str) -> AwxError {
        let (origin, request) = (self.origin.to_string(), self.describe(method, path));
        AwxError::Unexpected { origin, request, why: why.to_owned() }
    }
}
