//! AWX's HTTP API, reached with the variables that its own tools read.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvelink_api::http::{Failure, Method, Obstacle, Request, Response, Server, Transport, segment};
use pvelink_api::{Origin, Trust};
use pvelink_connect::{Environment, read_ca, switch};
use pvelink_model::text::excerpt;
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::Error;

pub type Id = u64;

/// Half a million objects. A list that goes on longer has no end.
const MAX_PAGES: u32 = 2500;

/// Where AWX is, and the login to it.
pub struct Controller {
    origin: Origin,
    /// What a reverse proxy puts before `/api`.
    prefix: String,
    trust: Trust,
    authorization: SecretString,
    /// The variables that the login came from.
    login: &'static str,
}

impl Controller {
    pub fn from_environment(environment: &Environment) -> Result<Self, Error> {
        let get = |name: &str| {
            let named = |family| environment.get(&format!("{family}_{name}"));
            named("CONTROLLER").or_else(|| named("TOWER"))
        };
        let bad = |variable, why: &dyn ToString| Error::Variable(variable, why.to_string());
        let host = get("HOST").ok_or_else(|| {
            bad("CONTROLLER_HOST", &"it is not set\nfix: export CONTROLLER_HOST=https://HOST")
        })?;
        let (origin, path) =
            Origin::split(host, 443).map_err(|why| bad("CONTROLLER_HOST", &why))?;
        let roots = ["/api/controller/v2", "/api/v2", "/api"];
        let prefix = roots.iter().find_map(|root| path.strip_suffix(root)).unwrap_or(path);

        let token = get("OAUTH_TOKEN").or_else(|| get("TOKEN"));
        let (authorization, login) = match (token, get("USERNAME").zip(get("PASSWORD"))) {
            (Some(token), _) => (format!("Bearer {token}"), "CONTROLLER_OAUTH_TOKEN"),
            (None, Some((user, password))) => (
                format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))),
                "CONTROLLER_USERNAME and CONTROLLER_PASSWORD",
            ),
            (None, None) => return Err(Error::NoLogin),
        };
        let verify = get("VERIFY_SSL").map(switch).transpose();
        let verify = verify.map_err(|why| bad("CONTROLLER_VERIFY_SSL", &why))?;
        let trust = match environment.get("PVELINK_AWX_CA") {
            _ if verify == Some(false) => Trust::Insecure,
            Some(file) => {
                let ca = read_ca(Path::new(file)).map_err(|why| bad("PVELINK_AWX_CA", &why))?;
                Trust::Ca { ca, name: None }
            }
            None => Trust::System { name: None },
        };
        let (prefix, authorization) = (prefix.to_owned(), authorization.into());
        Ok(Self { origin, prefix, trust, authorization, login })
    }

    /// Finds the API's root and tries the login.
    pub async fn log_in(self) -> Result<Client, Error> {
        #[derive(Deserialize)]
        struct Index {
            current_version: Option<String>,
            /// Since AAP 2.5 a gateway answers, and lists the services behind it.
            #[serde(default)]
            apis: std::collections::BTreeMap<String, String>,
        }
        let Self { origin, prefix, trust, authorization, login } = self;
        let server = Server { origin: origin.clone(), trust: vec![trust] };
        let mut client = Client {
            transport: Transport::new(vec![server], None),
            root: format!("{prefix}/api/"),
            headers: vec![("accept", "application/json".into())],
            origin,
            login,
        };
        // AWX may or may not know of the proxy's prefix.
        let below_prefix = |path: &String| {
            let is_whole = path.starts_with(&format!("{prefix}/"));
            path.starts_with('/').then(|| format!("{}{path}", if is_whole { "" } else { &prefix }))
        };
        let mut index: Index = client.get("").await?;
        if let Some(controller) = index.apis.get("controller").and_then(below_prefix) {
            client.root = controller;
            index = client.get("").await?;
        }
        let root = index.current_version.as_ref().and_then(below_prefix);
        client.root = root.ok_or_else(|| client.unexpected(&Method::GET, "", "no API root"))?;
        client.headers.push(("authorization", authorization));
        client.get::<IgnoredAny>("me/").await?;
        Ok(client)
    }
}

/// Paths are relative to the API's root, as in `hosts/1/`.
pub struct Client {
    transport: Transport,
    origin: Origin,
    root: String,
    headers: Vec<(&'static str, SecretString)>,
    login: &'static str,
}

impl Client {
    /// Whether others on the network could read what is sent.
    pub(super) fn is_in_clear(&self) -> bool {
        self.origin.to_string().starts_with("http:")
            && !["localhost", "127.0.0.1", "::1"].contains(&self.origin.host())
    }

    /// A read is tried three times.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        for pause in [200, 2000] {
            match self.send(Method::GET, path, None).await {
                Err(Error::NoReply { .. } | Error::Refused { status: 502..=504, .. }) => {
                    tokio::time::sleep(Duration::from_millis(pause)).await;
                }
                outcome => return outcome,
            }
        }
        self.send(Method::GET, path, None).await
    }

    /// Every page of a list.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        filters: &[(&str, &str)],
    ) -> Result<Vec<T>, Error> {
        #[derive(Deserialize)]
        struct Page<T> {
            next: Option<String>,
            results: Vec<T>,
        }
        let filters = filters.iter().map(|(field, value)| format!("&{field}={}", segment(value)));
        let query = format!("{path}?page_size=200{}", filters.collect::<String>());
        let mut all = Vec::new();
        // By number, since `next` lacks a proxy's prefix.
        for number in 1..=MAX_PAGES {
            let page: Page<T> = self.get(&format!("{query}&page={number}")).await?;
            all.extend(page.results);
            if page.next.is_none() {
                return Ok(all);
            }
        }
        Err(self.unexpected(&Method::GET, path, "the list has no end"))
    }

    pub(super) async fn create(&self, path: &str, body: &Value) -> Result<Id, Error> {
        #[derive(Deserialize)]
        struct Created {
            id: Id,
        }
        self.send(Method::POST, path, Some(body)).await.map(|Created { id }| id)
    }

    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<(), Error> {
        self.send(Method::POST, path, Some(body)).await.map(|IgnoredAny| ())
    }

    pub(super) async fn patch(&self, path: &str, body: &Value) -> Result<(), Error> {
        self.send(Method::PATCH, path, Some(body)).await.map(|IgnoredAny| ())
    }

    pub(super) async fn delete(&self, path: &str) -> Result<(), Error> {
        match self.send(Method::DELETE, path, None).await {
            Ok(IgnoredAny) | Err(Error::Refused { status: 404, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Error> {
        let (target, content) = (format!("{}{path}", self.root), body.map(Value::to_string));
        let body = content.as_deref().map(|content| ("application/json", content));
        let request =
            Request { method: method.clone(), target: &target, headers: &self.headers, body };
        let response = self.transport.send(&request).await;
        let request = self.describe(&method, path);
        let response = response.map_err(|failure| match failure {
            Failure::NoReply(why) => Error::NoReply { request: request.clone(), why },
            Failure::Unsendable("authorization") => {
                Error::Variable(self.login, "it holds characters that HTTP cannot carry".into())
            }
            Failure::Unreachable(why) if matches!(why.0[..], [(_, Obstacle::Certificate(_))]) => {
                Error::Certificate(why.to_string())
            }
            other => Error::Unreachable(other.to_string()),
        })?;
        let has_login = self.headers.len() > 1;
        match response.status {
            200..=299 => {
                let body: &[u8] = if response.body.is_empty() { b"null" } else { &response.body };
                // serde's own message may quote the reply.
                serde_json::from_slice(body)
                    .map_err(|_| self.unexpected(&method, path, "it is not the expected JSON"))
            }
            401 if has_login => Err(Error::NotAccepted(self.login)),
            status @ ..=501 if !has_login || status < 400 => {
                Err(self.unexpected(&method, path, &format!("{status} {}", said(&response))))
            }
            status => Err(Error::Refused { request, status, said: said(&response) }),
        }
    }

    fn describe(&self, method: &Method, path: &str) -> String {
        excerpt(&format!("{method} {}{}", self.root, path.split('?').next().unwrap_or(path)))
    }

    fn unexpected(&self, method: &Method, path: &str, why: &str) -> Error {
        let (origin, request) = (self.origin.to_string(), self.describe(method, path));
        Error::Unexpected { origin, request, why: why.to_owned() }
    }
}

/// The messages of an error, whichever of AWX's shapes it has.
fn said(response: &Response) -> String {
    match serde_json::from_slice(&response.body) {
        Ok(body) => messages("", &body).into_iter().take(5).collect::<Vec<_>>().join(" "),
        Err(_) => excerpt(&response.reason),
    }
}

fn messages(field: &str, value: &Value) -> Vec<String> {
    let text = match value {
        Value::Object(map) => return map.iter().flat_map(|(key, it)| messages(key, it)).collect(),
        Value::Array(items) => return items.iter().flat_map(|it| messages(field, it)).collect(),
        // AWX quotes the start of a key that it cannot read.
        Value::String(text) if field == "jump_key" || text.contains("PRIVATE KEY") => {
            "it is not accepted.".to_owned()
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let is_general = ["", "detail", "error", "__all__"].contains(&field);
    vec![excerpt(&if is_general { text } else { format!("{field}: {text}") })]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn controller(variables: &[(&str, &str)]) -> Result<Controller, Error> {
        Controller::from_environment(&variables.iter().copied().collect())
    }

    #[test]
    fn the_host_may_be_bare_or_a_pasted_address() {
        for (host, origin, prefix) in [
            ("awx.example.com\r\n", "https://awx.example.com:443", ""),
            ("http://awx:30080/#/home", "http://awx:30080", ""),
            ("https://awx/api/v2/", "https://awx:443", ""),
            ("https://aap/api/controller/v2/", "https://aap:443", ""),
            ("https://example.com/awx/", "https://example.com:443", "/awx"),
        ] {
            let found = controller(&[("TOWER_HOST", host), ("CONTROLLER_TOKEN", "t")]).unwrap();
            assert_eq!(
                (found.origin.to_string().as_str(), found.prefix.as_str()),
                (origin, prefix)
            );
        }
    }

    /// AWX's own credential for itself sets all three, some to nothing.
    #[test]
    fn an_empty_token_leaves_the_password_to_be_used() {
        let found = controller(&[
            ("CONTROLLER_HOST", "awx"),
            ("CONTROLLER_OAUTH_TOKEN", ""),
            ("CONTROLLER_USERNAME", "admin"),
            ("CONTROLLER_PASSWORD", "secret"),
        ]);
        assert_eq!(found.unwrap().login, "CONTROLLER_USERNAME and CONTROLLER_PASSWORD");
    }

    #[test]
    fn an_error_never_repeats_the_key() {
        let body = json!({"inputs": {"jump_key": ["Invalid certificate or key: b3BlbnNzaC1r..."]}});
        assert_eq!(messages("", &body), ["jump_key: it is not accepted."]);
    }
}
