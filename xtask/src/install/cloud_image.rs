//! Builds a Debian cloud image with real cloud-init from Debian's packages.

use std::path::PathBuf;

use anyhow::Result;

use super::apt;
use crate::process::RunCommand;
use crate::workspace;

const PACKAGES: [&str; 7] = [
    "debian-archive-keyring",
    "e2fsprogs",
    "fdisk",
    "mmdebstrap",
    "mtools",
    "syslinux",
    "syslinux-common",
];

/// Returns the image's path. The image is built if it is missing or older than its build script.
pub fn build() -> Result<PathBuf> {
    let recipe = workspace::root().join("xtask/src/install/cloud_image.sh");
    let image = workspace::tools().join("debian.qcow2");
    let changed = recipe.metadata()?.modified()?;
    if !image.metadata().and_then(|it| it.modified()).is_ok_and(|built| built > changed) {
        apt::install(&PACKAGES)?;
        eprintln!("Building {}, as root. It takes a few minutes, and 550 MB.", image.display());
        std::fs::create_dir_all(workspace::tools())?;
        apt::as_root("sh")?.arg(recipe).arg(&image).run()?;
    }
    Ok(image)
}
