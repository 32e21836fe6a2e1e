//! Why the settings do not say how to reach a cluster.

use pvelink_api::ApiUrl;
use pvelink_model::Question;
use pvelink_model::advice::{Advice, Hint, Message, SettingHint};

use crate::{ProfileError, SettingSource, VaultError};

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("{label}: {}", why.text)]
    Value { label: String, why: Message },
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error("more than {} ranges", Question::MAX_SUBNETS)]
    TooManySubnets,
    #[error("no node to ask: this machine is not a Proxmox node")]
    NoNode,
    #[error(
        "there are no credentials for {url}{}",
        withheld.iter().map(|source| format!("\nThose in {source} go only to the nodes stored with them.")).collect::<Vec<_>>().concat()
    )]
    NoCredentials { url: ApiUrl, withheld: Option<SettingSource> },
}

impl Advice for SettingsError {
    fn hint(&self) -> Hint {
        match self {
            Self::Value { why, .. } => why.hint.clone(),
            Self::Profile(error) => error.hint(),
            Self::Vault(error) => error.hint(),
            Self::TooManySubnets => "give fewer, wider ones".into(),
            Self::NoNode => Hint::from("run `pvelink setup root@NODE` once").or(SettingHint::Ssh),
            Self::NoCredentials { url, .. } => {
                Hint::from("set PM_API_TOKEN_ID and PM_API_TOKEN_SECRET")
                    .or(format!("run `pvelink setup root@{}`", url.origin().host()))
            }
        }
    }
}
