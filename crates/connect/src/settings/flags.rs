//! The settings that a front end was given directly.

use std::path::PathBuf;

use pvelink_api::{ApiUrl, Fingerprint};
use pvelink_model::Subnet;

use crate::Environment;
use crate::ssh::SshTarget;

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
