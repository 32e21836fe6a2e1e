//! Why a secret could not be read from Vault or written to it.

use pvelink_model::advice::{Advice, Hint, Message};

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("{0}: {why}", why = .1.text)]
    Variable(&'static str, Message),
    #[error("'{0}' is not a secret's path")]
    Path(String),
    #[error("there is no Vault token")]
    NoToken,
    #[error("no answer from Vault\n{0}")]
    Unreachable(String),
    #[error("Vault refused to {action} {path}: {message}")]
    Refused { action: &'static str, path: String, message: String, hint: Hint },
    #[error("{0} is not a KV version 2 mount")]
    NotKv2(String),
    #[error("Vault has no secret at {0}\nThe path is as for `vault kv get`, without data/.")]
    Missing(String),
    #[error("version {version} of Vault's {path}, the newest, was deleted")]
    Deleted { path: String, version: u64 },
}

impl Advice for VaultError {
    fn hint(&self) -> Hint {
        match self {
            Self::Variable(_, why) => why.hint.clone(),
            Self::Path(..) => "give the mount and the name, as in secret/proxmox/terraform".into(),
            Self::NoToken => "run `vault login`, or set VAULT_TOKEN; with a token helper, to \"$(vault print token)\"".into(),
            Self::Unreachable(..) => "check VAULT_ADDR and VAULT_CACERT with `vault status`".into(),
            Self::Refused { hint, .. } => hint.clone(),
            Self::NotKv2(mount) => format!("vault kv enable-versioning {mount}").into(),
            Self::Missing(path) => format!("pvelink setup root@NODE --vault {path}").into(),
            Self::Deleted { path, version } => format!("vault kv undelete -versions={version} {path}").into(),
        }
    }
}
