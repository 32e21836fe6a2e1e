//! Which cluster to reach and how: flags, else the environment, else Vault or a profile.

mod layers;
mod resolve;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use pvelink_api::http::HttpServer;
use pvelink_api::{ApiUrl, Client, Fingerprint, first_to_succeed};
use pvelink_model::Subnet;
use pvelink_model::advice::Message;

use crate::ssh::{SshLogin, SshTarget};
use crate::{
    ConnectError, ConnectResult, Environment, NodeContact, NodeProgram, Nodes, SettingSource,
    SettingValues,
};

/// How long to wait for a login before also trying the next node.
const HEAD_START: Duration = Duration::from_secs(2);

/// Command-line flags, or their equivalents in the provider. They override the environment.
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

impl Flags {
    /// The Vault path and the profile that were named. Either flag overrides both variables.
    pub fn named_sources(&self, environment: &Environment) -> (Option<String>, Option<String>) {
        if self.vault.is_some() || self.profile.is_some() {
            return (self.vault.clone(), self.profile.clone());
        }
        let variable = |name| environment.get(name).map(str::to_owned);
        (variable("PVELINK_VAULT"), variable("PVELINK_PROFILE"))
    }
}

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
    pub warnings: Vec<Message>,
    pub interactive: bool,
    api: Option<Client>,
}

impl Settings {
    /// The API, if there are both an address and credentials.
    pub fn api(&self) -> Option<Client> {
        self.api.clone()
    }

    /// Whether [`Self::nodes`] has anywhere to go: a login, or with no settings at all this machine.
    pub fn has_node(&self) -> bool {
        !self.logins.is_empty() || self.api.is_none()
    }

    /// Logs in to the first node that answers.
    pub async fn nodes(&self, program: NodeProgram) -> ConnectResult<Nodes> {
        let open = |ssh: Option<&SshLogin>| Nodes::open(ssh.cloned(), program, self.interactive);
        if self.logins.len() < 2 {
            return open(self.logins.first()).await;
        }
        // Several logins at once would mix their prompts on the terminal.
        let proxied = self.interactive && self.logins.iter().any(|ssh| ssh.address.is_some());
        let attempts = self.logins.iter().map(|ssh| open(Some(ssh))).collect();
        match first_to_succeed(attempts, if proxied { Duration::MAX } else { HEAD_START }).await {
            Ok((_, nodes)) => Ok(nodes),
            Err(mut errors) => {
                // A refusal tells the user more than a node that is down.
                let is_useful = |error: &_| !matches!(error, ConnectError::Unreachable { .. });
                Err(errors.swap_remove(errors.iter().position(is_useful).unwrap_or(0)))
            }
        }
    }
}
