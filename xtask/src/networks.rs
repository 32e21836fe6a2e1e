//! `cargo xtask networks`: the cases of `lab/networks`, under a real kernel.

use anyhow::Result;

use crate::install::Prerequisites;
use crate::process::{RunCommand, cargo, command};
use crate::workspace;

const PREREQUISITES: Prerequisites = Prerequisites { vm: true, ..Prerequisites::LAB };

pub fn run(arguments: &[&str]) -> Result<()> {
    PREREQUISITES.install()?;
    // Building one test gives the dependencies the same features as in `cargo xtask test`, so that
    // neither task forces a rebuild for the other.
    let mut build = cargo("build --workspace --locked --bin pvelink-networks --test case_files");
    if !arguments.iter().any(|argument| argument.starts_with("--pvelink")) {
        build.args(["--bin", "pvelink"]);
    }
    build.run()?;
    run_cases(arguments)
}

/// The workspace must be built, and the VM installed.
pub fn run_cases(arguments: &[&str]) -> Result<()> {
    command(workspace::target().join("debug/pvelink-networks"))
        .current_dir(std::env::current_dir()?)
        .args(arguments)
        .run()
}
