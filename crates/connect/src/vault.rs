//! One secret in Vault's KV version 2, reached as Vault's own command line reaches it.

use std::path::Path;

use pvelink_api::http::{Method, Request, Response, Server, Transport, segment};
use pvelink_api::{Identity, Origin, Trust};
use pvelink_model::text::excerpt;
use secrecy::SecretString;
use serde_json::{Map, Value, json};

use crate::values::{read_ca, read_text, switch};
use crate::{Environment, Field, Source, Values};

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("{0}: {1}")]
    Variable(&'static str, String),
    #[error(
        "'{0}' is not a secret's path\nfix: give the mount and the name, as in secret/proxmox/terraform"
    )]
    Path(String),
    #[error("there is no Vault token\nfix: run `vault login`, or set VAULT_TOKEN")]
    NoToken,
    #[error(
        "no answer from Vault\n{0}\nfix: check VAULT_ADDR and VAULT_CACERT with `vault status`"
    )]
    Unreachable(String),
    #[error("Vault refused to {action} {path}: {said}\nfix: {fix}")]
    Refused { action: &'static str, path: String, said: String, fix: String },
    #[error("{0} is not a KV version 2 mount\nfix: vault kv enable-versioning {0}")]
    NotKv2(String),
    #[error(
        "Vault has no secret at {0}\nThe path is as for `vault kv get`, without data/.\nfix: pvelink setup root@NODE --vault {0}"
    )]
    Missing(String),
}

/// A secret as it was read. It has no `Debug`.
pub struct Secret {
    vault: Vault,
    /// Such as `secret/data/proxmox/terraform`.
    location: String,
    data: Map<String, Value>,
    version: u64,
}

impl Secret {
    /// Reads the secret at `path`, which need not exist yet.
    pub async fn read(path: &str, environment: &Environment) -> Result<Self, VaultError> {
        let path = path.trim().trim_matches('/');
        let is_name =
            |part: &str| !["", ".", ".."].contains(&part) && !part.contains(char::is_control);
        let Some((first, _)) = path.split_once('/').filter(|_| path.split('/').all(is_name)) else {
            return Err(VaultError::Path(excerpt(path)));
        };
        let vault = Vault::new(path, environment)?;

        // A mount may have slashes in its name. A token that may not ask gets the real refusal next.
        let (_, about) =
            vault.send(Method::GET, &format!("sys/internal/ui/mounts/{path}"), None).await?;
        let mount = about["data"]["path"].as_str().unwrap_or(first).trim_end_matches('/');
        if about["data"].is_object() && about["data"]["options"]["version"] != "2" {
            return Err(VaultError::NotKv2(excerpt(mount)));
        }
        let name = path.strip_prefix(mount).filter(|name| name.starts_with('/'));
        let location =
            format!("{mount}/data{}", name.ok_or_else(|| VaultError::Path(excerpt(path)))?);

        let (response, mut body) = vault.send(Method::GET, &location, None).await?;
        // A deleted secret is a 404 that still has its version. A missing mount is one with errors.
        let absent = response.status == 404 && body.is_object() && body["errors"][0].is_null();
        if !(absent || response.status == 200 && body["data"]["data"].is_object()) {
            return Err(vault.refusal("read", &location, &response, &body));
        }
        let version = body["data"]["metadata"]["version"].as_u64().unwrap_or(0);
        let data =
            body.pointer_mut("/data/data").and_then(Value::as_object_mut).map(std::mem::take);
        Ok(Self { vault, location, data: data.unwrap_or_default(), version })
    }

    pub fn path(&self) -> &str {
        &self.vault.path
    }

    /// Which Vault this is in: its address, and the namespace if any.
    pub fn server(&self) -> &str {
        &self.vault.name
    }

    pub fn exists(&self) -> bool {
        !self.data.is_empty()
    }

    pub fn values(&self) -> Values {
        let text = |value: &Value| match value {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            other => other.to_string(),
        };
        Values::new(
            Source::Vault(self.path().to_owned()),
            self.data.iter().map(|(key, value)| (key, text(value))),
        )
    }

    /// Sets these fields, removes those that are empty, and keeps all else. It fails if someone
    /// has written the secret since it was read.
    pub async fn write(&self, fields: &[(Field, String)]) -> Result<(), VaultError> {
        let mut data = self.data.clone();
        for (field, text) in fields {
            data.retain(|key, _| !key.eq_ignore_ascii_case(field.key));
            if !text.is_empty() {
                data.insert(field.key.to_owned(), text.as_str().into());
            }
        }
        let content = json!({"options": {"cas": self.version}, "data": data}).to_string();
        match self.vault.send(Method::POST, &self.location, Some(&content)).await? {
            (Response { status: 200, .. }, body) if body["data"]["version"].is_u64() => Ok(()),
            (response, body) => Err(self.vault.refusal("write", &self.location, &response, &body)),
        }
    }
}

struct Vault {
    name: String,
    path: String,
    transport: Transport,
    /// What a reverse proxy puts before `/v1`.
    prefix: String,
    headers: Vec<(&'static str, SecretString)>,
}

impl Vault {
    fn new(path: &str, environment: &Environment) -> Result<Self, VaultError> {
        let get = |name| environment.get(name);
        let address = get("VAULT_AGENT_ADDR").or(get("VAULT_ADDR"));
        let address = address
            .ok_or("it is not set\nfix: export VAULT_ADDR=https://HOST:8200")
            .map_err(bad("VAULT_ADDR"))?;
        let (origin, prefix) = Origin::split(address, 8200).map_err(bad("VAULT_ADDR"))?;

        let saved =
            get("HOME").and_then(|home| read_text(&Path::new(home).join(".vault-token")).ok());
        let token = get("VAULT_TOKEN")
            .or(saved.as_deref().map(str::trim))
            .filter(|token| !token.is_empty());
        // An agent adds its own token.
        if token.is_none() && get("VAULT_AGENT_ADDR").is_none() {
            return Err(VaultError::NoToken);
        }
        let headers = [
            ("x-vault-request", Some("true")),
            ("x-vault-token", token),
            ("x-vault-namespace", get("VAULT_NAMESPACE")),
        ];
        let headers =
            headers.into_iter().filter_map(|(name, value)| Some((name, value?.into()))).collect();

        let identity = get("VAULT_CLIENT_CERT").zip(get("VAULT_CLIENT_KEY")).map(|(chain, key)| {
            let chain = read_text(Path::new(chain)).map_err(bad("VAULT_CLIENT_CERT"))?;
            let key = read_text(Path::new(key)).map_err(bad("VAULT_CLIENT_KEY"))?;
            Identity::from_pem(chain.as_bytes(), key.as_bytes())
                .map_err(bad("VAULT_CLIENT_CERT and VAULT_CLIENT_KEY"))
        });
        let name = format!("{origin}{prefix}/{}", get("VAULT_NAMESPACE").unwrap_or_default());
        let server = Server { origin, trust: trust(environment)? };
        let transport = Transport::new(vec![server], identity.transpose()?.as_ref());
        Ok(Self { name, path: path.to_owned(), transport, prefix: prefix.to_owned(), headers })
    }

    async fn send(
        &self,
        method: Method,
        location: &str,
        content: Option<&str>,
    ) -> Result<(Response, Value), VaultError> {
        let location: Vec<_> = location.split('/').map(|part| segment(&part)).collect();
        let target = format!("{}/v1/{}", self.prefix, location.join("/"));
        let body = content.map(|content| ("application/json", content));
        let response = self
            .transport
            .send(&Request { method, target: &target, headers: &self.headers, body })
            .await;
        let response = response.map_err(|failure| VaultError::Unreachable(failure.to_string()))?;
        let body = serde_json::from_slice(&response.body).unwrap_or_default();
        Ok((response, body))
    }

    fn refusal(
        &self,
        action: &'static str,
        location: &str,
        response: &Response,
        body: &Value,
    ) -> VaultError {
        let said = body["errors"][0].as_str().unwrap_or(&response.reason);
        // Vault lists its causes under a line that counts them.
        let said = said.rsplit_once("occurred:").map_or(said, |(_, causes)| causes);
        let said: Vec<_> =
            said.split('*').map(str::trim).filter(|cause| !cause.is_empty()).collect();
        let fix = match response.status {
            403 => format!(
                "use a token whose policy has read, and for `setup` create and update, on {}",
                excerpt(location)
            ),
            404 => "see the mounts with `vault secrets list`".to_owned(),
            307 => "point VAULT_ADDR at the active server".to_owned(),
            400 if action == "write" => "run this again".to_owned(),
            _ => "see `vault status`".to_owned(),
        };
        VaultError::Refused {
            action,
            path: excerpt(&self.path),
            said: excerpt(&said.join(", ")),
            fix,
        }
    }
}

fn trust(environment: &Environment) -> Result<Vec<Trust>, VaultError> {
    let get = |name| environment.get(name);
    if get("VAULT_SKIP_VERIFY").map(switch).transpose().map_err(bad("VAULT_SKIP_VERIFY"))?
        == Some(true)
    {
        return Ok(vec![Trust::Insecure]);
    }
    let name = get("VAULT_TLS_SERVER_NAME").map(str::to_owned);
    let authorities = if let Some(file) = get("VAULT_CACERT") {
        vec![read_ca(Path::new(file)).map_err(bad("VAULT_CACERT"))?]
    } else if let Some(text) = get("VAULT_CACERT_BYTES") {
        vec![text.parse().map_err(bad("VAULT_CACERT_BYTES"))?]
    } else if let Some(folder) = get("VAULT_CAPATH") {
        let files = std::fs::read_dir(folder).map_err(bad("VAULT_CAPATH"))?;
        files.flatten().filter_map(|file| read_ca(&file.path()).ok()).collect()
    } else {
        return Ok(vec![Trust::System { name }]);
    };
    Ok(authorities.into_iter().map(|ca| Trust::Ca { ca, name: name.clone() }).collect())
}

fn bad<E: ToString>(variable: &'static str) -> impl Fn(E) -> VaultError {
    move |why| VaultError::Variable(variable, why.to_string())
}
