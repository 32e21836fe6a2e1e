//! Why the file of profiles could not be used.

use std::io;
use std::path::PathBuf;

use pvelink_model::advice::Advice;

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error("there is no folder for profiles: HOME is not set\nfix: set HOME or XDG_CONFIG_HOME")]
    NoHome,
    #[error("cannot use {}: {cause}\nfix: mend that, or set XDG_CONFIG_HOME to another folder", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {why}\nfix: mend it, or move it away and run `pvelink setup --rotate`", path.display())]
    Damaged { path: PathBuf, why: String },
    #[error("{} has format {found}, and this pvelink reads only format {known}\nfix: upgrade pvelink", path.display())]
    Newer { path: PathBuf, found: i64, known: i64 },
    #[error("there is no profile '{name}' in {}\n{others}\nfix: pvelink setup root@NODE --profile {name}", path.display())]
    Unknown { path: PathBuf, name: String, others: String },
    #[error("{} has several profiles and no default: {names}\nfix: name one with --profile", path.display())]
    NoDefault { path: PathBuf, names: String },
}

impl Advice for ProfileError {}
