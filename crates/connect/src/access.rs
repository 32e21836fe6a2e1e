//! What `setup` hands out: a token, a key, and how to reach and recognise every node.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use pvelink_api::{ApiToken, Ca};
use pvelink_model::text::quoted;
use secrecy::ExposeSecret;

use crate::ssh::SshKey;
use crate::{NodeContact, SettingKey, SettingSource, SettingValues};

#[derive(Clone, Debug)]
pub struct Access {
    pub token: ApiToken,
    pub key: SshKey,
    pub ca: Ca,
    /// In order of preference.
    pub nodes: Vec<NodeContact>,
    pub ssh_config: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportFormat {
    /// `export NAME='value'`, for `eval`.
    Shell,
    /// `NAME=value` with no quoting, for `$GITHUB_ENV` and `docker --env-file`.
    Env,
}

impl Access {
    /// The settings to store. An empty value means that the setting is to be removed.
    pub fn fields(&self) -> Vec<(SettingKey, String)> {
        let first =
            |part: fn(&NodeContact) -> String| self.nodes.first().map(part).unwrap_or_default();
        let ssh_config = self.ssh_config.iter().map(|path| path.to_string_lossy()).collect();
        vec![
            (SettingKey::URL, first(|node| node.api.to_string())),
            (SettingKey::TOKEN_ID, self.token.id.to_string()),
            (SettingKey::TOKEN_SECRET, self.token.secret.expose_secret().to_owned()),
            (SettingKey::CA, self.ca.pem().to_owned()),
            (SettingKey::SSH, first(|node| node.ssh.to_string())),
            (SettingKey::SSH_CONFIG, ssh_config),
            (SettingKey::SSH_KEY, self.key.expose().to_owned()),
            (SettingKey::SSH_HOST_KEY, first(|node| node.host_key.to_string())),
            (SettingKey::NODES, self.nodes.iter().map(|node| node.to_string() + "\n").collect()),
            // Left over from other credentials, these would undo the pinned CA.
            (SettingKey::FINGERPRINT, String::new()),
            (SettingKey::INSECURE, String::new()),
        ]
    }

    pub fn values(&self, source: SettingSource) -> SettingValues {
        let pairs = self.fields().into_iter().map(|(field, value)| (field.key, value));
        SettingValues::new(source, pairs)
    }

    /// One variable a line, since many CI systems cannot hold or mask more.
    pub fn exports(&self, format: ExportFormat) -> String {
        let line = |(field, value): (SettingKey, String)| {
            let value = match field {
                SettingKey::CA | SettingKey::SSH_KEY => STANDARD.encode(value),
                _ => value.lines().join(";"),
            };
            match format {
                ExportFormat::Shell => format!("export {}={}\n", field.variable, quoted(&value)),
                ExportFormat::Env => format!("{}={value}\n", field.variable),
            }
        };
        self.fields().into_iter().filter(|(_, value)| !value.is_empty()).map(line).collect()
    }
}
