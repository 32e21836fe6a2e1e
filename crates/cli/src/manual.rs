//! Shell completions and manual pages, both made from the command line's own definition.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::error::{CommandError, Outcome, Result};
use crate::{Cli, terminal};

/// Print a shell's completions for pvelink
#[derive(Args)]
#[command(after_help = "Example:\n  source <(pvelink completions bash)")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<Outcome> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "pvelink", &mut script);
        terminal::print(&String::from_utf8_lossy(&script))?;
        Ok(Outcome::Done)
    }
}

/// Write a manual page for each command
#[derive(Args)]
#[command(after_help = "Example:\n  pvelink man ~/.local/share/man/man1")]
pub struct Man {
    /// Where to put them
    folder: PathBuf,
}

impl Man {
    pub fn run(self) -> Result<Outcome> {
        let Self { folder } = self;
        std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .map_err(|error| {
                CommandError::new(
                    format!("{}: {error}", folder.display()),
                    "name a folder that you can write",
                )
            })?;
        Ok(Outcome::Done)
    }
}
