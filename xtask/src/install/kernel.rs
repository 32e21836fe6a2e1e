//! Downloads a small kernel for the lab's QEMU guests. It is only unpacked, because this machine
//! would boot it next if it were installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::apt;
use crate::process::{RunCommand, command};
use crate::workspace;

/// Debian's metapackage, then Ubuntu's. Each is empty, and depends on the current kernel's
/// packages.
const METAPACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-virtual"];

pub fn folder() -> PathBuf {
    std::env::var_os("PVELINK_TEST_KERNEL")
        .map_or_else(|| workspace::tools().join("kernel"), PathBuf::from)
}

pub fn unpack() -> Result<()> {
    let folder = folder();
    if folder.exists() {
        return Ok(());
    }
    eprintln!(
        "Downloading a kernel for the lab's QEMU guests to {}. It is not installed.",
        folder.display()
    );
    // apt's lists are updated only if the first try fails, because the update needs sudo.
    unpack_into(&folder).or_else(|_| apt::update().and_then(|()| unpack_into(&folder)))
}

fn unpack_into(folder: &Path) -> Result<()> {
    let metapackage = METAPACKAGES.into_iter().find(|name| apt::is_known(name)).context(
        "apt has no small x86-64 kernel\n\
         fix: set PVELINK_TEST_KERNEL to a folder with such a kernel's boot/ and lib/modules/",
    )?;
    let parent = folder.parent().context("PVELINK_TEST_KERNEL names no folder")?;
    std::fs::create_dir_all(parent)?;
    let scratch = tempfile::tempdir_in(parent)?;
    let unpacked = scratch.path().join("unpacked");
    apt::unpack(&packages(metapackage)?, &unpacked)?;
    Ok(std::fs::rename(unpacked, folder)?)
}

/// The packages that hold the current kernel of `metapackage`, and its modules.
pub fn packages(metapackage: &str) -> Result<Vec<String>> {
    let (mut pending, mut packages) = (vec![metapackage.to_owned()], Vec::new());
    while let Some(package) = pending.pop() {
        let record =
            command("apt-cache").args(["show", "--no-all-versions", &package]).capture_stdout()?;
        for part in kernel_parts(&record) {
            packages.push(part.to_owned());
            pending.push(part.to_owned());
        }
    }
    Ok(packages)
}

/// The dependencies in a package's record that hold the kernel or its modules.
fn kernel_parts(record: &str) -> Vec<&str> {
    let depends =
        record.lines().find_map(|line| line.strip_prefix("Depends: ")).unwrap_or_default();
    let names = depends.split(',').filter_map(|choice| choice.split_whitespace().next());
    let kinds = ["linux-image-", "linux-binary-", "linux-modules-"];
    names.filter(|name| kinds.iter().any(|kind| name.starts_with(kind))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ubuntus_separate_modules_come_with_the_kernel_and_nothing_else_does() {
        let record = "Package: linux-image-6.8.0-51-generic\n\
            Depends: kmod, linux-base (>= 4.5ubuntu1~16.04.1), linux-modules-6.8.0-51-generic\n\
            Suggests: linux-modules-extra-6.8.0-51-generic\n";
        assert_eq!(kernel_parts(record), ["linux-modules-6.8.0-51-generic"]);
    }
}
