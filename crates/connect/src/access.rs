//! What `setup` hands out: a token, a key, and how to reach and recognise every node.

use std::fmt::{self, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvelink_api::{ApiToken, ApiUrl, Ca, Fingerprint, TlsTrust};
use pvelink_model::property::Properties;
use pvelink_model::text::quoted;
use pvelink_model::{HostKey, NodeName};
use secrecy::ExposeSecret;

use crate::ssh::{SshKey, SshLogin, SshTarget};
use crate::{SettingKey, SettingSource, SettingValues};

/// How to reach and recognise one node. It is written as a Proxmox property string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeContact {
    pub name: NodeName,
    pub api: ApiUrl,
    pub ssh: SshTarget,
    /// Where `ssh` is an alias that only says how to get through a jump host.
    pub address: Option<IpAddr>,
    pub host_key: HostKey,
    /// Of a certificate that the cluster's CA did not sign.
    pub fingerprint: Option<Fingerprint>,
    /// The name for which the system's roots may vouch, so that an ACME renewal changes nothing.
    pub certificate_name: Option<String>,
}

impl NodeContact {
    pub(crate) fn trust(&self, ca: Option<&Ca>) -> Vec<TlsTrust> {
        let signed =
            |name: &str| ca.map(|ca| TlsTrust::Ca { ca: ca.clone(), name: Some(name.to_owned()) });
        let mut trust = Vec::from_iter(self.fingerprint.map(TlsTrust::Fingerprint));
        trust.extend(signed(self.name.as_str()));
        if let Some(name) = &self.certificate_name {
            trust.extend(signed(name));
            trust.push(TlsTrust::System { name: Some(name.clone()) });
        }
        trust
    }

    /// Whether `target` is this node's login, with or without its `root@`.
    pub(crate) fn is_at(&self, target: &SshTarget) -> bool {
        self.address.is_none() && same_login(&self.ssh, target)
    }

    pub(crate) fn login(&self) -> SshLogin {
        SshLogin {
            address: self.address,
            host_keys: vec![self.host_key.clone()],
            ..SshLogin::new(self.ssh.clone())
        }
    }
}

pub(crate) fn same_login(stored: &SshTarget, given: &SshTarget) -> bool {
    stored == given || stored.to_string() == format!("root@{given}")
}

impl FromStr for NodeContact {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fn get<T: FromStr<Err: fmt::Display>>(
            from: &Properties,
            key: &str,
        ) -> Result<Option<T>, String> {
            from.get(key)
                .map(str::parse)
                .transpose()
                .map_err(|why| format!("a node's `{key}`: {why}"))
        }
        fn need<T: FromStr<Err: fmt::Display>>(from: &Properties, key: &str) -> Result<T, String> {
            get(from, key)?.ok_or_else(|| format!("a node has no `{key}=`"))
        }
        let from = Properties::parse(text);
        Ok(Self {
            name: need(&from, "name")?,
            api: need(&from, "api")?,
            ssh: need(&from, "ssh")?,
            address: get(&from, "address")?,
            host_key: need(&from, "host-key")?,
            fingerprint: get(&from, "fingerprint")?,
            certificate_name: get(&from, "certificate-name")?,
        })
    }
}

impl fmt::Display for NodeContact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "name={},api={},ssh={}", self.name, self.api.origin(), self.ssh)?;
        self.address.iter().try_for_each(|address| write!(f, ",address={address}"))?;
        write!(f, ",host-key={}", self.host_key)?;
        self.fingerprint.iter().try_for_each(|hash| write!(f, ",fingerprint={hash}"))?;
        self.certificate_name.iter().try_for_each(|name| write!(f, ",certificate-name={name}"))
    }
}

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
    /// Every setting that this decides. An empty value is one to remove.
    pub fn fields(&self) -> Vec<(SettingKey, String)> {
        let first =
            |part: fn(&NodeContact) -> String| self.nodes.first().map(part).unwrap_or_default();
        vec![
            (SettingKey::URL, first(|node| node.api.to_string())),
            (SettingKey::TOKEN_ID, self.token.id.to_string()),
            (SettingKey::TOKEN_SECRET, self.token.secret.expose_secret().to_owned()),
            (SettingKey::CA, self.ca.pem().to_owned()),
            (SettingKey::SSH, first(|node| node.ssh.to_string())),
            (
                SettingKey::SSH_CONFIG,
                self.ssh_config.iter().map(|path| path.to_string_lossy()).collect(),
            ),
            (SettingKey::SSH_KEY, self.key.expose().to_owned()),
            (SettingKey::SSH_HOST_KEY, first(|node| node.host_key.to_string())),
            (SettingKey::NODES, self.nodes.iter().map(|node| node.to_string() + "\n").collect()),
            // Left over from other credentials, these would undo the pinned CA.
            (SettingKey::FINGERPRINT, String::new()),
            (SettingKey::INSECURE, String::new()),
        ]
    }

    pub fn values(&self, source: SettingSource) -> SettingValues {
        SettingValues::new(
            source,
            self.fields().into_iter().map(|(field, value)| (field.key, value)),
        )
    }

    /// One variable a line, since many CI systems cannot hold or mask more.
    pub fn exports(&self, format: ExportFormat) -> String {
        let mut lines = String::new();
        for (field, value) in self.fields().into_iter().filter(|(_, value)| !value.is_empty()) {
            let value = match field {
                SettingKey::CA | SettingKey::SSH_KEY => STANDARD.encode(value),
                _ => value.lines().collect::<Vec<_>>().join(";"),
            };
            let _ = match format {
                ExportFormat::Shell => {
                    writeln!(lines, "export {}={}", field.variable, quoted(&value))
                }
                ExportFormat::Env => writeln!(lines, "{}={value}", field.variable),
            };
        }
        lines
    }
}
