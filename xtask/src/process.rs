//! Runs other programs, and turns their failures into errors.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::workspace;

/// A command that runs at the top of the checkout and finds the cached tools.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let path = std::env::join_paths(workspace::search_path()).expect("no folder has a colon");
    let mut command = Command::new(program);
    command.current_dir(workspace::root()).env("PATH", path).env("CHECKPOINT_DISABLE", "1");
    command
}

/// A command for the cargo that started this program, with the space-separated `arguments`.
pub fn cargo(arguments: &str) -> Command {
    let mut cargo = command(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(arguments.split(' '));
    // `cargo run` sets these variables for xtask's package. Build scripts that watch them, such as
    // ring's, would rerun whenever a manual build follows one by xtask.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub fn which(program: &str) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
    };
    workspace::search_path().into_iter().map(|folder| folder.join(program)).find(runnable)
}

pub fn is_root() -> bool {
    Path::new("/proc/self").metadata().is_ok_and(|process| process.uid() == 0)
}

pub trait RunCommand {
    /// The command line, for use in messages.
    fn line(&self) -> String;
    /// Shows the command line, and runs it on our terminal. It must succeed.
    fn run(&mut self) -> Result<()>;
    /// Runs the command without showing its output, and returns its stdout. It must succeed.
    fn capture_stdout(&mut self) -> Result<String>;
}

impl RunCommand for Command {
    fn line(&self) -> String {
        let program = Path::new(self.get_program()).file_name().unwrap_or_default();
        let words = std::iter::once(program).chain(self.get_args());
        words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
    }

    fn run(&mut self) -> Result<()> {
        eprintln!("$ {}", self.line());
        let status = self.status().with_context(|| format!("cannot start `{}`", self.line()))?;
        ensure!(status.success(), "`{}` failed ({status})", self.line());
        Ok(())
    }

    fn capture_stdout(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot start `{}`", self.line()))?;
        let printed = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "`{}` failed ({})\n  {}",
            self.line(),
            output.status,
            printed.trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
