//! Why `setup` stopped.

use pvelink_connect::{ProfileError, SettingSource, SettingsError, VaultError};
use pvelink_model::advice::Advice;
use pvelink_model::{Invalid, NodeName, PoolName, Vmid};

use super::{AccessStep, AccountName, without_fix};

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error(transparent)]
    Connect(#[from] pvelink_connect::ConnectError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error("cannot write to standard output: {0}")]
    Output(std::io::Error),
    #[error(
        "the key used on {0} is a restricted one, and `setup` needs an administrator's\nfix: unset PVELINK_SSH_KEY, or set it to root's key"
    )]
    Restricted(NodeName),
    #[error("this is Proxmox {0}, and pvelink needs 8.2 or later\nfix: upgrade the node")]
    TooOld(String),
    #[error(
        "cannot make sense of {0} on the node\nfix: check `pveversion` there; pvelink knows Proxmox 8 and 9"
    )]
    Unreadable(String),
    #[error(
        "the {what} exists, and `setup` did not make it\nfix: choose another --name, or if nothing uses it: {step}"
    )]
    NameTaken { what: String, step: AccessStep },
    #[error(
        "the user {0} is disabled or has expired\nfix: pveum user modify {0} --enable 1 --expire 0"
    )]
    Disabled(String),
    #[error(
        "the service account's scope, in its user's comment, cannot be read: {0}\nfix: upgrade pvelink, or give the whole scope again with --reset-scope"
    )]
    UnknownScope(Invalid),
    #[error("{0}\nfix: leave one of them out; --reset-scope forgets those of earlier runs")]
    Contradiction(String),
    #[error("there is no pool '{0}'\nfix: pveum pool add {0}")]
    NoPool(PoolName),
    #[error(
        "that key is in root's authorized_keys already, so it would not be restricted as asked\nfix: use a key that is for nothing else"
    )]
    KeyInUse,
    #[error("{0} is not a template\nfix: give --template the vmid of one")]
    NoTemplate(Vmid),
    #[error(
        "{0} holds other credentials, perhaps their only copy\nfix: save these elsewhere with --profile NAME or --vault PATH, or add --overwrite"
    )]
    DestinationInUse(SettingSource),
    #[error(
        "the service account '{name}' exists, and its secrets are not here\nThey were put in: {locations}\n\
         fix: choose another --name for a token and key of your own, or add --rotate to replace these"
    )]
    SecretsElsewhere { name: AccountName, locations: String },
    #[error("`{step}` failed\n{}\nfix: mend that, and run `pvelink setup` again: it goes on from here", without_fix(&cause.to_string()))]
    StepFailed { step: AccessStep, cause: Box<pvelink_connect::ConnectError> },
    #[error("the {what} does not work from this machine, so nothing was saved\n{why}\nfix: {fix}")]
    VerificationFailed { what: &'static str, why: String, fix: &'static str },
    #[error("{}\n{kept}{}", without_fix(cause), &cause[without_fix(cause).len()..])]
    SaveFailed { cause: String, kept: String },
}

impl Advice for AccessError {}
