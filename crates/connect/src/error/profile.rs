//! Why the file of profiles could not be used.

use std::io;
use std::path::PathBuf;

use pvelink_model::advice::{Advice, Hint, SettingHint};

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error("there is no folder for profiles: HOME is not set")]
    NoHome,
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {why}", path.display())]
    Damaged { path: PathBuf, why: String },
    #[error("{} has format {found}, and this pvelink reads only format {known}", path.display())]
    Newer { path: PathBuf, found: i64, known: i64 },
    #[error("there is no profile '{name}' in {}\n{others}", path.display())]
    Unknown { path: PathBuf, name: String, others: String },
    #[error("{} has several profiles and no default: {names}", path.display())]
    NoDefault { path: PathBuf, names: String },
}

impl Advice for ProfileError {
    fn hint(&self) -> Hint {
        match self {
            Self::NoHome => "set HOME or XDG_CONFIG_HOME".into(),
            Self::Io { .. } => "correct that, or set XDG_CONFIG_HOME to another folder".into(),
            Self::Damaged { .. } => {
                "correct it, or move it away and run `pvelink setup --rotate`".into()
            }
            Self::Newer { .. } => "upgrade pvelink".into(),
            Self::Unknown { name, .. } => {
                format!("pvelink setup root@NODE --profile {name}").into()
            }
            Self::NoDefault { .. } => SettingHint::Profile.into(),
        }
    }
}
