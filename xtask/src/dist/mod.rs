//! `cargo xtask dist`: a release's files for this platform, in `target/dist`.

mod pack;
pub mod smoke_test;

use std::path::PathBuf;

use anyhow::Result;

use crate::install::apt;
use crate::process::{RunCommand, cargo, command};
use crate::workspace;

const IS_LINUX: bool = cfg!(target_os = "linux");

pub fn folder() -> PathBuf {
    workspace::target().join("dist")
}

pub fn run() -> Result<()> {
    let program = build()?;
    if folder().exists() {
        std::fs::remove_dir_all(folder())?;
    }
    pack::all(&program, &folder())?;
    sums()
}

/// Builds the release binary, and returns its path.
pub fn build() -> Result<PathBuf> {
    let target = format!(
        "{}-{}",
        std::env::consts::ARCH,
        if IS_LINUX { "unknown-linux-musl" } else { "apple-darwin" }
    );
    if IS_LINUX {
        apt::install(&["musl-tools", "zip"])?;
    }
    // The second target is for the node program.
    command("rustup").args(["target", "add", &target, "x86_64-unknown-linux-musl"]).run()?;
    let mut build = cargo(&format!("build --release --locked -p pvelink --target {target}"));
    build.env(format!("CC_{}", target.replace('-', "_")), if IS_LINUX { "musl-gcc" } else { "cc" });
    build.run()?;
    Ok(workspace::target().join(&target).join("release/pvelink"))
}

/// Writes the checksums. The folder may hold the files of several platforms.
pub fn sums() -> Result<()> {
    pack::sums(&folder())?.iter().for_each(|name| println!("{}", folder().join(name).display()));
    Ok(())
}

/// Type-checks pvelink for macOS, and xtask too, since it packs the release there. A check links
/// nothing, so `true` can stand in for the C compiler.
pub fn check_mac() -> Result<()> {
    const TARGET: &str = "aarch64-apple-darwin";
    command("rustup").args(["target", "add", TARGET]).run()?;
    let mut check = cargo(&format!("check --locked -p pvelink -p xtask --target {TARGET}"));
    check.envs([("CC_aarch64_apple_darwin", "true"), ("AR_aarch64_apple_darwin", "true")]).run()
}
