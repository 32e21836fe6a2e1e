//! Why access could not be set up or removed.

use pvelink_connect::{ConnectError, ProfileError, SettingSource, SettingsError, VaultError};
use pvelink_model::advice::{Advice, Hint, SettingHint};
use pvelink_model::{Invalid, NodeName, PoolName, Vmid};

use super::{AccessStep, AccountName};

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error("cannot write to standard output: {0}")]
    Output(std::io::Error),
    #[error("the key used on {0} is a restricted one, and `setup` needs an administrator's")]
    Restricted(NodeName),
    #[error("this is Proxmox {0}, and pvelink needs 8.2 or later")]
    TooOld(String),
    #[error("cannot make sense of {0} on the node")]
    Unreadable(String),
    #[error("the {what} exists, and `setup` did not make it")]
    NameTaken { what: String, deletion: AccessStep },
    #[error("the user {0} is disabled or has expired")]
    Disabled(String),
    #[error("the service account's scope, in its user's comment, cannot be read: {0}")]
    UnknownScope(Invalid),
    #[error("{0}")]
    Contradiction(String),
    #[error("there is no pool '{0}'")]
    NoPool(PoolName),
    #[error(
        "that key is in root's authorized_keys already, so it would not be restricted as asked"
    )]
    KeyInUse,
    #[error("{0} is not a template")]
    NoTemplate(Vmid),
    #[error("{0} holds other credentials, perhaps their only copy")]
    DestinationInUse(SettingSource),
    #[error(
        "the service account '{name}' exists, and its secrets are not here\nThey were put in: {locations}"
    )]
    SecretsElsewhere { name: AccountName, locations: String },
    #[error("`{step}` failed\n{cause}")]
    StepFailed { step: AccessStep, cause: Box<ConnectError> },
    #[error("the {what} does not work from this machine, so nothing was saved\n{why}")]
    VerificationFailed { what: &'static str, why: String, hint: Hint },
    #[error("{cause}\n{where_secrets_are}")]
    SaveFailed { cause: Box<Self>, where_secrets_are: String },
}

impl Advice for AccessError {
    fn hint(&self) -> Hint {
        match self {
            Self::Connect(error) => error.hint(),
            Self::Settings(error) => error.hint(),
            Self::Profile(error) => error.hint(),
            Self::Vault(error) => error.hint(),
            Self::Output(_) => Hint::NONE,
            Self::Restricted(_) => "unset PVELINK_SSH_KEY, or set it to root's key".into(),
            Self::TooOld(_) => "upgrade the node".into(),
            Self::Unreadable(_) => "check `pveversion` there; pvelink knows Proxmox 8 and 9".into(),
            Self::NameTaken { deletion, .. } => {
                Hint::from(SettingHint::AccountName).or(format!("if nothing uses it: {deletion}"))
            }
            Self::Disabled(user) => {
                format!("pveum user modify {user} --enable 1 --expire 0").into()
            }
            Self::UnknownScope(_) => Hint::from("upgrade pvelink").or(SettingHint::ResetScope),
            Self::Contradiction(_) => {
                Hint::from("leave one of them out").or(SettingHint::ResetScope)
            }
            Self::NoPool(pool) => format!("pveum pool add {pool}").into(),
            Self::KeyInUse => "use a key that is for nothing else".into(),
            Self::NoTemplate(_) => "give the vmid of a template".into(),
            Self::DestinationInUse(_) => {
                Hint::from(SettingHint::SaveElsewhere).or(SettingHint::Overwrite)
            }
            Self::SecretsElsewhere { .. } => {
                Hint::from(SettingHint::AccountName).or(SettingHint::Rotate)
            }
            Self::StepFailed { .. } => {
                "mend that, and run `pvelink setup` again: it goes on from here".into()
            }
            Self::VerificationFailed { hint, .. } => hint.clone(),
            Self::SaveFailed { cause, .. } => cause.hint(),
        }
    }
}
