//! One secret in Vault's KV version 2.

mod client;
#[cfg(test)]
mod tests;

use itertools::Itertools;
use pvelink_api::http::Method;
use pvelink_model::text::excerpt;
use serde_json::{Map, Value, json};

use crate::{Environment, SettingKey, SettingSource, SettingValues, VaultError};
use client::{Vault, VaultReply};

/// A secret as it was read. It has no `Debug`.
pub struct Secret {
    vault: Vault,
    /// Such as `secret/proxmox/terraform`.
    path: String,
    /// Such as `secret/data/proxmox/terraform`.
    location: String,
    newest: SecretVersion,
}

#[derive(Default)]
struct SecretVersion {
    /// 0 if there is none yet.
    number: u64,
    data: Map<String, Value>,
    can_be_undeleted: bool,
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
        let vault = Vault::new(environment)?;

        // A mount may have slashes in its name. If the token may not ask for the mount, the
        // first segment is assumed, and reading the secret then gives the real refusal.
        let question = format!("sys/internal/ui/mounts/{path}");
        let answer = vault.send(Method::GET, &question, None).await?;
        if answer.is_transient() {
            return Err(vault.refusal("read", path, &question, &answer));
        }
        let about = &answer.body["data"];
        let mount = about["path"].as_str().unwrap_or(first).trim_end_matches('/');
        if about.is_object() && about["options"]["version"] != "2" {
            return Err(VaultError::NotKv2(excerpt(mount)));
        }
        let location = locate(path, mount).ok_or_else(|| VaultError::Path(excerpt(path)))?;
        let secret =
            Self { vault, path: path.to_owned(), location, newest: SecretVersion::default() };
        Ok(Self { newest: secret.fetch().await?, ..secret })
    }

    async fn fetch(&self) -> Result<SecretVersion, VaultError> {
        let reply = self.vault.send(Method::GET, &self.location, None).await?;
        let VaultReply { status, body, .. } = &reply;
        let (data, metadata) = (body["data"]["data"].as_object(), &body["data"]["metadata"]);
        // A deleted secret is a 404 that still has its version. A missing mount is one with errors.
        let is_absent = *status == 404 && body.is_object() && body["errors"][0].is_null();
        if !(is_absent || *status == 200 && data.is_some()) {
            return Err(self.vault.refusal("read", &self.path, &self.location, &reply));
        }
        Ok(SecretVersion {
            number: metadata["version"].as_u64().unwrap_or(0),
            data: data.cloned().unwrap_or_default(),
            can_be_undeleted: is_absent && metadata["destroyed"] == false,
        })
    }

    /// Which Vault this is in: its address, and the namespace if any.
    pub fn server(&self) -> &str {
        &self.vault.name
    }

    pub fn values(&self) -> SettingValues {
        fn text(value: &Value) -> String {
            match value {
                Value::String(text) => text.clone(),
                Value::Null => String::new(),
                Value::Array(items) => items.iter().map(text).join("\n"),
                other => other.to_string(),
            }
        }
        let pairs = self.newest.data.iter().map(|(key, value)| (key, text(value)));
        SettingValues::new(SettingSource::Vault(self.path.clone()), pairs)
    }

    /// Its values. A missing or deleted secret is an error.
    pub(crate) fn required(&self) -> Result<SettingValues, VaultError> {
        let (path, newest) = (excerpt(&self.path), &self.newest);
        if newest.can_be_undeleted {
            return Err(VaultError::Deleted { path, version: newest.number });
        }
        if newest.data.is_empty() { Err(VaultError::Missing(path)) } else { Ok(self.values()) }
    }

    /// Sets these fields, removes those that are empty, and keeps all else. It fails if someone
    /// has written the secret since it was read.
    pub async fn write(&self, fields: &[(SettingKey, String)]) -> Result<(), VaultError> {
        let mut data = self.newest.data.clone();
        for (field, text) in fields {
            data.retain(|key, _| !key.eq_ignore_ascii_case(field.key));
            if !text.is_empty() {
                data.insert(field.key.to_owned(), text.as_str().into());
            }
        }
        let content = json!({"options": {"cas": self.newest.number}, "data": data}).to_string();
        let error = match self.vault.send(Method::POST, &self.location, Some(&content)).await {
            Ok(VaultReply { status: 200, body, .. }) if body["data"]["version"].is_u64() => {
                return Ok(());
            }
            Ok(reply) => self.vault.refusal("write", &self.path, &self.location, &reply),
            Err(error) => error,
        };
        // If a reply was lost, check-and-set refuses the retry although the first try succeeded.
        if self.fetch().await.is_ok_and(|now| now.data == data) { Ok(()) } else { Err(error) }
    }
}

/// Puts `data` after the mount, whose name may start with namespaces that the path leaves out.
fn locate(path: &str, mount: &str) -> Option<String> {
    let mut mounts = std::iter::successors(Some(mount), |it| Some(it.split_once('/')?.1));
    mounts.find_map(|mount| {
        Some(format!("{mount}/data/{}", path.strip_prefix(mount)?.strip_prefix('/')?))
    })
}
