//! Why the provider cannot be installed. Only the command line shows these, so hints name its flags.

use std::io;
use std::path::{Path, PathBuf};

use pvelink_model::advice::Advice;

use super::versions::{Platform, VERSION};

#[derive(Debug, thiserror::Error, Advice)]
pub enum InstallError {
    #[error("HOME is not set")]
    #[hint("set it, or use --project")]
    NoHome,
    #[error("{} is not a folder", .0.display())]
    #[hint("name the folder in which you run terraform")]
    NoProject(PathBuf),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the program for {0} has to come from a release")]
    #[hint("add --from FOLDER or --from URL")]
    NoRelease(Platform),
    #[error("cannot get {name}: {why}")]
    #[hint("point --from at the files of release {VERSION}")]
    Fetch { name: String, why: String },
    #[error("{0} does not match its checksum, so nothing was installed")]
    #[hint("download it again")]
    Checksum(String),
}

pub fn at(path: &Path) -> impl Fn(io::Error) -> InstallError {
    move |cause| InstallError::Io { path: path.to_owned(), cause }
}
