//! Where a setting was read from.

use std::fmt::{self, Display};

use pvelink_model::text::excerpt;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SettingSource {
    #[default]
    Environment,
    Profile(String),
    Vault(String),
}

impl Display for SettingSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Environment => f.write_str("the environment"),
            Self::Profile(name) => write!(f, "the profile '{}'", excerpt(name)),
            Self::Vault(path) => write!(f, "Vault's {}", excerpt(path)),
        }
    }
}
