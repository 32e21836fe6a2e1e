//! Why the settings do not say how to reach a cluster.

use pvelink_api::ApiUrl;
use pvelink_model::Question;
use pvelink_model::advice::Advice;

use crate::{ProfileError, SettingSource, VaultError};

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
