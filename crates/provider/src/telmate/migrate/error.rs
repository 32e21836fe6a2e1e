//! Why a project cannot move. All but the last few are found before anything is changed.

use std::io;
use std::path::{Path, PathBuf};

use pvelink_model::text::listed;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{} has no {}, so it is not an initialised project\n\
         fix: run `terraform init` or `tofu init` there, or name the folder in which you do",
        .0.display(), super::lock::LOCK_FILE
    )]
    NotInitialised(PathBuf),
    #[error(
        "the project does not use {0}\nIts lock file does not name it.\nfix: if it should, run init first"
    )]
    Unused(&'static str),
    #[error(
        "{provider} has no version {version}, which the project is locked to\nNothing was changed.\n\
         fix: first move the project to one of 2.9.x, 3.0.1-rcN or 3.0.2-rc01 to rc09"
    )]
    Version { provider: &'static str, version: String },
    #[error(
        "{provider} does not serve all that the state holds\n{}\n\
         Replacing a provider moves all of its resources. Nothing was changed.\n\
         fix: move those to a project of their own, or forget them with `state rm` and remove their blocks",
        resources.join("\n")
    )]
    Unserved { provider: &'static str, resources: Vec<String> },
    #[error(
        "Telmate's provider would crash on the state of {0}\n\
         A NIC's rate has a fraction there, as when Telmate has written a thousandth of it. Nothing was changed.\n\
         fix: remove that `rate` or give it another whole number, apply, and run this again"
    )]
    Fraction(String),
    #[error(
        "the configuration is not valid under {provider}\n{}\nNothing was changed.\nfix: mend that, and run this again",
        problems.join("\n")
    )]
    Invalid { provider: &'static str, problems: Vec<String> },
    #[error(
        "{provider} is required by a module that cannot be edited: {}\n\
         What init has downloaded, it will download again. Nothing was changed.\n\
         fix: copy the module into the project and give its path as `source`, then run init and this again",
        listed(modules)
    )]
    Downloaded { provider: &'static str, modules: Vec<String> },
    #[error("{} cannot be edited: {why}\nNothing was changed.\nfix: {fix}", path.display())]
    Uneditable { path: PathBuf, why: String, fix: &'static str },
    #[error("pvelink/proxmox could not be installed where init looks, so nothing was changed\n{0}")]
    Hidden(String),
    #[error(transparent)]
    Install(#[from] crate::install::Error),
    #[error("cannot run {}: {cause}\nfix: install it, or name the program with --tool", program.display())]
    NoTool { program: PathBuf, cause: io::Error },
    #[error("`{command}` failed\n{said}")]
    Tool { command: String, said: String },
    #[error(
        "the project has moved, but its plan failed\nNothing was applied.\n\
         fix: mend what it says above, and plan again; its arguments go after `--`"
    )]
    Plan,
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl pvelink_model::advice::Advice for Error {}

pub fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Io { path: path.to_owned(), cause }
}
