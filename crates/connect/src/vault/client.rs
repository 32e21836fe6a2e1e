//! Vault's HTTP API, reached as Vault's own command line reaches it.

use std::path::Path;

use itertools::Itertools;
use pvelink_api::http::{
    HttpRequest, HttpResponse, HttpServer, Method, Transport, TransportError, segment,
};
use pvelink_api::{Ca, ClientCertificate, Origin, Proxy, TlsTrust};
use pvelink_model::advice::Message;
use pvelink_model::text::excerpt;
use secrecy::SecretString;
use serde_json::Value;

use crate::{Environment, VaultError, parse_bool, read_ca, read_text, retry};

const TOKEN: &str = "x-vault-token";

pub(super) struct Vault {
    /// Its address, and the namespace if any.
    pub name: String,
    server: HttpServer,
    /// What a reverse proxy puts before `/v1`.
    prefix: String,
    identity: Option<ClientCertificate>,
    follows_redirects: bool,
    headers: Vec<(&'static str, SecretString)>,
}

pub(super) struct VaultReply {
    pub status: u16,
    pub body: Value,
    /// Why, if it is a refusal.
    message: String,
}

impl From<HttpResponse> for VaultReply {
    fn from(response: HttpResponse) -> Self {
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let message = body["errors"][0].as_str().unwrap_or(&response.reason);
        // Vault lists its causes under a line that counts them.
        let message = message.rsplit_once("occurred:").map_or(message, |(_, causes)| causes);
        let message = message.split('*').map(str::trim).filter(|it| !it.is_empty()).join(", ");
        Self { status: response.status, body, message }
    }
}

impl VaultReply {
    /// A replica that lags, a rate limit, an election, or a mount that is not ready yet.
    pub fn is_transient(&self) -> bool {
        matches!(self.status, 412 | 429 | 500 | 502..) || self.message.contains("a brief period")
    }
}

impl Vault {
    pub fn new(environment: &Environment) -> Result<Self, VaultError> {
        let get = |name| environment.get(name);
        let first = |names: [&'static str; 2]| names.iter().find_map(|it| Some((*it, get(*it)?)));
        let (variable, address) = first(["VAULT_AGENT_ADDR", "VAULT_ADDR"])
            .ok_or_else(|| Message::new("it is not set", "export VAULT_ADDR=https://HOST:8200"))
            .map_err(bad("VAULT_ADDR"))?;
        let (origin, prefix) = Origin::split(address, 8200).map_err(bad(variable))?;
        let proxy = first(["VAULT_PROXY_ADDR", "VAULT_HTTP_PROXY"]);
        let proxy = proxy.map(|(name, text)| text.parse::<Proxy>().map_err(bad(name)));

        // There may be none: an agent or a proxy can add its own.
        let saved =
            get("HOME").and_then(|home| read_text(&Path::new(home).join(".vault-token")).ok());
        let token = get("VAULT_TOKEN").or(saved.as_deref().map(str::trim));
        let headers = [
            ("x-vault-request", Some("true")),
            (TOKEN, token.filter(|token| !token.is_empty())),
            ("x-vault-namespace", get("VAULT_NAMESPACE")),
        ];
        let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value?.into())));
        let (trust, proxy_config) = (trust(environment)?, proxy.transpose()?.into());
        Ok(Self {
            name: format!("{origin}{prefix}/{}", get("VAULT_NAMESPACE").unwrap_or_default()),
            server: HttpServer { origin, trust, proxy_config },
            prefix,
            identity: identity(environment)?,
            follows_redirects: !is_on(environment, "VAULT_DISABLE_REDIRECTS")?,
            headers: headers.collect(),
        })
    }

    /// A request may be sent up to three times, so a write needs check-and-set.
    pub async fn send(
        &self,
        method: Method,
        location: &str,
        content: Option<&str>,
    ) -> Result<VaultReply, VaultError> {
        let location = location.split('/').map(|part| segment(&part)).join("/");
        let target = format!("{}/v1/{location}", self.prefix);
        let body = content.map(|content| ("application/json", content));
        let request = HttpRequest { method, target: &target, headers: &self.headers, body };
        let is_transient = |outcome: &Result<VaultReply, TransportError>| match outcome {
            Ok(reply) => reply.is_transient(),
            Err(failure) => matches!(failure, TransportError::NoReply(_)),
        };
        let outcome = retry(|| self.send_once(&request), is_transient).await;
        outcome.map_err(|failure| VaultError::Unreachable(failure.to_string()))
    }

    /// A standby server may redirect to the active one. As in Vault's own client, one redirect is
    /// followed, with the token.
    async fn send_once(&self, request: &HttpRequest<'_>) -> Result<VaultReply, TransportError> {
        let own = &self.server.origin;
        let response = self.transport(own.clone()).send(request).await?;
        let is_redirect = self.follows_redirects && matches!(response.status, 301 | 302 | 307);
        let location = response.location.as_deref().filter(|_| is_redirect);
        match location.and_then(|location| own.redirect(request.target, location)) {
            Some((active, target)) => {
                let request =
                    HttpRequest { method: request.method.clone(), target: &target, ..*request };
                Ok(self.transport(active).send(&request).await?.into())
            }
            None => Ok(response.into()),
        }
    }

    fn transport(&self, origin: Origin) -> Transport {
        Transport::new(vec![HttpServer { origin, ..self.server.clone() }], self.identity.as_ref())
    }

    pub fn refusal(
        &self,
        action: &'static str,
        path: &str,
        location: &str,
        reply: &VaultReply,
    ) -> VaultError {
        let has_token = self.headers.iter().any(|(name, _)| *name == TOKEN);
        let hint = match reply.status {
            400 | 403 if !has_token && action == "read" => return VaultError::NoToken,
            403 => format!(
                "use a token whose policy has read, and for `setup` create and update, on {}",
                excerpt(location)
            ),
            404 => "see the mounts with `vault secrets list`".to_owned(),
            301 | 302 | 307 => "point VAULT_ADDR at the active server".to_owned(),
            412 | 429 => "run this again".to_owned(),
            400 if action == "write" => "run this again".to_owned(),
            _ => "see `vault status`".to_owned(),
        };
        let (path, message) = (excerpt(path), excerpt(&reply.message));
        VaultError::Refused { action, path, message, hint: hint.into() }
    }
}

fn identity(environment: &Environment) -> Result<Option<ClientCertificate>, VaultError> {
    const BOTH: &str = "VAULT_CLIENT_CERT and VAULT_CLIENT_KEY";
    let read = |name: &'static str| {
        environment.get(name).map(|file| read_text(Path::new(file)).map_err(bad(name))).transpose()
    };
    match (read("VAULT_CLIENT_CERT")?, read("VAULT_CLIENT_KEY")?) {
        (None, None) => Ok(None),
        (Some(chain), Some(key)) => ClientCertificate::from_pem(chain.as_bytes(), key.as_bytes())
            .map(Some)
            .map_err(bad(BOTH)),
        _ => Err(bad(BOTH)(Message::new("only one is set", "set both, or neither"))),
    }
}

fn is_on(environment: &Environment, variable: &'static str) -> Result<bool, VaultError> {
    environment.get(variable).map_or(Ok(false), parse_bool).map_err(bad(variable))
}

fn trust(environment: &Environment) -> Result<Vec<TlsTrust>, VaultError> {
    let get = |name| environment.get(name);
    if is_on(environment, "VAULT_SKIP_VERIFY")? {
        return Ok(vec![TlsTrust::Insecure]);
    }
    let name = get("VAULT_TLS_SERVER_NAME").map(str::to_owned);
    let authorities = if let Some(file) = get("VAULT_CACERT") {
        vec![read_ca(Path::new(file)).map_err(bad("VAULT_CACERT"))?]
    } else if let Some(text) = get("VAULT_CACERT_BYTES") {
        vec![text.parse::<Ca>().map_err(bad("VAULT_CACERT_BYTES"))?]
    } else if let Some(folder) = get("VAULT_CAPATH") {
        let files = std::fs::read_dir(folder).map_err(bad("VAULT_CAPATH"))?;
        files.flatten().filter_map(|file| read_ca(&file.path()).ok()).collect()
    } else {
        return Ok(vec![TlsTrust::System { name }]);
    };
    Ok(authorities.into_iter().map(|ca| TlsTrust::Ca { ca, name: name.clone() }).collect())
}

fn bad<E: Into<Message>>(variable: &'static str) -> impl Fn(E) -> VaultError {
    move |why| VaultError::Variable(variable, why.into())
}
