//! The settings that the environment, a profile and a Vault secret can all hold.

use derive_more::Display;
use pvelink_model::text::excerpt;

/// Where a setting was read from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Display)]
pub enum SettingSource {
    #[default]
    #[display("the environment")]
    Environment,
    #[display("the profile '{}'", excerpt(_0))]
    Profile(String),
    #[display("Vault's {}", excerpt(_0))]
    Vault(String),
}

/// A setting's key in a profile or in Vault, and its environment variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SettingKey {
    pub key: &'static str,
    pub variable: &'static str,
}

macro_rules! setting_keys {
    ($($name:ident $key:literal $variable:literal,)+) => {
        impl SettingKey {
            $(pub const $name: Self = Self { key: $key, variable: $variable };)+
            pub const ALL: &[Self] = &[$(Self::$name),+];
        }
    };
}

setting_keys! {
    URL "url" "PM_API_URL",
    TOKEN_ID "token_id" "PM_API_TOKEN_ID",
    TOKEN_SECRET "token_secret" "PM_API_TOKEN_SECRET",
    USER "user" "PM_USER",
    PASSWORD "password" "PM_PASS",
    OTP "otp" "PM_OTP",
    CA "ca" "PVELINK_CA",
    FINGERPRINT "fingerprint" "PVELINK_FINGERPRINT",
    INSECURE "insecure" "PM_TLS_INSECURE",
    SSH "ssh" "PVELINK_SSH",
    SSH_CONFIG "ssh_config" "PVELINK_SSH_CONFIG",
    SSH_KEY "ssh_key" "PVELINK_SSH_KEY",
    SSH_HOST_KEY "ssh_host_key" "PVELINK_SSH_HOST_KEY",
    NODES "nodes" "PVELINK_NODES",
    SUBNETS "subnets" "PVELINK_SUBNETS",
}
