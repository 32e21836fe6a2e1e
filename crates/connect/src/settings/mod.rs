//! Which cluster to reach and how: flags, else the environment, else Vault or a profile.

mod layers;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use pvelink_api::http::HttpServer;
use pvelink_api::{ApiUrl, Client, Fingerprint, first_to_succeed};
use pvelink_model::advice::Advice;
use pvelink_model::text::{excerpt, quoted};
use pvelink_model::{Question, Subnet};

use crate::ssh::{SshLogin, SshTarget};
use crate::{
    Access, ConnectError, Environment, NodeContact, NodeProgram, Nodes, ProfileError, Profiles,
    SettingKey, SettingSource, SettingValues, VaultError, vault,
};
use layers::Layers;

/// How long a login has to itself before the next node is tried beside it.
const HEAD_START: Duration = Duration::from_secs(2);

/// What the caller was told directly. It beats the environment.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub ssh: Option<SshTarget>,
    pub ssh_config: Option<PathBuf>,
    pub api: Option<ApiUrl>,
    pub ca: Option<PathBuf>,
    pub fingerprint: Option<Fingerprint>,
    pub insecure: bool,
    pub profile: Option<String>,
    pub vault: Option<String>,
    pub subnets: Vec<Subnet>,
    /// Whether a person is there to answer a prompt.
    pub interactive: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("{label}: {why}")]
    Value { label: String, why: String },
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error("more than {} ranges\nfix: give fewer, wider ones", Question::MAX_SUBNETS)]
    TooManySubnets,
    #[error(
        "no node to ask: this machine is not a Proxmox node\nfix: run `pvelink setup root@NODE` once, or name a node with --ssh root@NODE"
    )]
    NoNode,
    #[error(
        "there are no credentials for {url}{}\nfix: set PM_API_TOKEN_ID and PM_API_TOKEN_SECRET, or run `pvelink setup root@{}`",
        withheld.iter().map(|source| format!("\nThose in {source} go only to the nodes stored with them.")).collect::<Vec<_>>().concat(),
        url.origin().host()
    )]
    NoCredentials { url: ApiUrl, withheld: Option<SettingSource> },
}

impl Advice for SettingsError {}

#[derive(Default)]
pub struct Settings {
    /// In order of preference. Empty on a node that is to ask itself, and with only an API.
    pub logins: Vec<SshLogin>,
    /// In order of preference.
    pub servers: Vec<HttpServer>,
    /// The nodes that `setup` listed.
    pub contacts: Vec<NodeContact>,
    /// The source of the API's credentials.
    pub credentials: SettingValues,
    /// The profile or Vault secret in use.
    pub stored: Option<SettingSource>,
    pub subnets: Vec<Subnet>,
    /// For the caller to show.
    pub warnings: Vec<String>,
    pub interactive: bool,
    api: Option<Client>,
}

impl Settings {
    /// Reads the environment, and the profile or Vault. It does not contact the cluster.
    pub async fn resolve(flags: Flags) -> Result<Self, SettingsError> {
        Self::resolve_with(flags, &Environment::current()).await
    }

    /// Like [`Self::resolve`], for a caller that has added to the environment.
    pub async fn resolve_with(
        flags: Flags,
        environment: &Environment,
    ) -> Result<Self, SettingsError> {
        let settings = Self::resolve_in(flags, environment).await?;
        if settings.logins.is_empty() && settings.api.is_none() && !Path::new("/etc/pve").is_dir() {
            return Err(SettingsError::NoNode);
        }
        Ok(settings)
    }

    /// As [`Self::resolve`], with these variables in place of the process's own.
    pub async fn resolve_in(
        flags: Flags,
        environment: &Environment,
    ) -> Result<Self, SettingsError> {
        let (vault, profile) = flags.named_sources(environment);
        let mut layers = Layers::new(&flags, environment.values())?;
        let proxy_config = environment.proxy_config()?;
        let mut warnings = Vec::new();
        if let Some(path) = vault {
            layers.add_named(vault::Secret::read(&path, environment).await?.required()?)?;
        } else if let Some(name) = profile {
            let profiles = Profiles::locate(environment)?;
            let values = profiles.get(Some(&name))?.unwrap_or_default();
            warnings = profile_warnings(&profiles, &values);
            layers.add_named(values)?;
        } else if let Ok(profiles) = Profiles::locate(environment) {
            let added = profiles.get(None).map_err(SettingsError::from).and_then(|values| {
                let Some(values) = values else { return Ok(Vec::new()) };
                let warnings = profile_warnings(&profiles, &values);
                Ok(if layers.add_default(values)? { warnings } else { Vec::new() })
            });
            warnings = match added {
                Ok(warnings) => warnings,
                // A file that nobody asked for must not stop someone who has said where to go.
                Err(error) if layers.has_destination() => vec![error.to_string()],
                Err(error) => return Err(error),
            };
        }
        let mut settings = layers.settings(&proxy_config)?;
        settings.warnings.extend(warnings);
        Ok(settings)
    }

    /// The settings of someone who has only `access`, and this machine's route to the API.
    pub fn of_access(access: &Access) -> Result<Self, SettingsError> {
        Layers::new(&Flags::default(), access.values(SettingSource::Environment))?
            .settings(&Environment::current().proxy_config()?)
    }

    /// The API, if there are both an address and credentials.
    pub fn api(&self) -> Option<Client> {
        self.api.clone()
    }

    /// Whether [`Self::nodes`] has anywhere to go: a login, or with no settings at all this machine.
    pub fn has_node(&self) -> bool {
        !self.logins.is_empty() || self.api.is_none()
    }

    /// Logs in to the first node that answers.
    pub async fn nodes(&self, program: NodeProgram) -> Result<Nodes, ConnectError> {
        let open = |ssh: Option<&SshLogin>| Nodes::open(ssh.cloned(), program, self.interactive);
        if self.logins.len() < 2 {
            return open(self.logins.first()).await;
        }
        // Several logins at once would talk over each other's prompts.
        let proxied = self.interactive && self.logins.iter().any(|ssh| ssh.address.is_some());
        let attempts = self.logins.iter().map(|ssh| open(Some(ssh))).collect();
        match first_to_succeed(attempts, if proxied { Duration::MAX } else { HEAD_START }).await {
            Ok((_, nodes)) => Ok(nodes),
            Err(mut errors) => {
                // A node that refuses us says more than one that is down.
                let telling = errors
                    .iter()
                    .position(|error| !matches!(error, ConnectError::Unreachable { .. }));
                Err(errors.swap_remove(telling.unwrap_or(0)))
            }
        }
    }
}

impl Flags {
    /// The Vault path and the profile that were named. Either flag beats both variables.
    pub fn named_sources(&self, environment: &Environment) -> (Option<String>, Option<String>) {
        if self.vault.is_some() || self.profile.is_some() {
            return (self.vault.clone(), self.profile.clone());
        }
        let variable = |name| environment.get(name).map(str::to_owned);
        (variable("PVELINK_VAULT"), variable("PVELINK_PROFILE"))
    }

    /// The login for `setup`. It takes nothing from a profile or Vault, and not the restricted
    /// key that an earlier `setup` exported, for which `is_restricted` is true.
    pub fn administrator(
        &self,
        environment: &Environment,
        is_restricted: impl Fn(&crate::ssh::SshKey) -> bool,
    ) -> Result<Option<SshLogin>, SettingsError> {
        // `setup` needs the API only at its end, which is too late to report a bad value.
        environment.proxy_config()?;
        let login = Layers::new(self, environment.values())?.logins()?.into_iter().next();
        Ok(login.map(|mut login| {
            if login.key.take_if(|key| is_restricted(key)).is_some() {
                // These came with that key, and may be of another cluster or of a node since rebuilt.
                login.host_keys.clear();
            }
            login
        }))
    }
}

fn profile_warnings(profiles: &Profiles, values: &SettingValues) -> Vec<String> {
    let path = profiles.path().to_string_lossy();
    let keys: Vec<_> = SettingKey::ALL.iter().map(|field| field.key).collect();
    let unknown = |key: &String| {
        format!(
            "{} has an unknown setting, `{}`\nfix: use one of {}",
            values.source,
            excerpt(key),
            keys.join(", ")
        )
    };
    let mut warnings: Vec<_> = values.unknown_keys().map(unknown).collect();
    if profiles.others_can_read() {
        warnings.push(format!("other users can read {path}\nfix: chmod 600 {}", quoted(&path)));
    }
    warnings
}
