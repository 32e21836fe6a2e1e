//! Which cluster to reach and how: flags, else the environment, else Vault or a profile.

mod flags;
mod layers;
mod resolve;
#[cfg(test)]
mod tests;

use std::time::Duration;

use pvelink_api::http::HttpServer;
use pvelink_api::{Client, first_to_succeed};
use pvelink_model::Subnet;
use pvelink_model::advice::Message;

use crate::ssh::SshLogin;
use crate::{ConnectError, NodeContact, NodeProgram, Nodes, SettingSource, SettingValues};
pub use flags::Flags;

/// How long to wait for a login before also trying the next node.
const HEAD_START: Duration = Duration::from_secs(2);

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
    pub async fn nodes(&self, program: NodeProgram) -> Result<Nodes, ConnectError> {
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
                let most_useful = errors
                    .iter()
                    .position(|error| !matches!(error, ConnectError::Unreachable { .. }));
                Err(errors.swap_remove(most_useful.unwrap_or(0)))
            }
        }
    }
}
