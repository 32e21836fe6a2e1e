//! Why a secret could not be read from Vault or written to it.

use pvelink_model::advice::Advice;

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("{0}: {1}")]
    Variable(&'static str, String),
    #[error(
        "'{0}' is not a secret's path\nfix: give the mount and the name, as in secret/proxmox/terraform"
    )]
    Path(String),
    #[error(
        "there is no Vault token\nfix: run `vault login`, or set VAULT_TOKEN; with a token helper, to \"$(vault print token)\""
    )]
    NoToken,
    #[error(
        "no answer from Vault\n{0}\nfix: check VAULT_ADDR and VAULT_CACERT with `vault status`"
    )]
    Unreachable(String),
    #[error("Vault refused to {action} {path}: {message}\nfix: {fix}")]
    Refused { action: &'static str, path: String, message: String, fix: String },
    #[error("{0} is not a KV version 2 mount\nfix: vault kv enable-versioning {0}")]
    NotKv2(String),
    #[error(
        "Vault has no secret at {0}\nThe path is as for `vault kv get`, without data/.\nfix: pvelink setup root@NODE --vault {0}"
    )]
    Missing(String),
    #[error(
        "version {version} of Vault's {path}, the newest, was deleted\nfix: vault kv undelete -versions={version} {path}"
    )]
    Deleted { path: String, version: u64 },
}

impl Advice for VaultError {}
