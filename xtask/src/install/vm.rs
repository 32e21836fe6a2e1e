//! Downloads the kernel and the programs of the VM in `lab/vm`. They are only unpacked: installing
//! them would start Open vSwitch and LXC's bridge on this machine, and change the kernel that it
//! boots.

use anyhow::{Context, Result};

use super::{apt, kernel};
use crate::process::{RunCommand, command};
use crate::workspace;

/// The first that apt knows is used. Debian 12's default kernel is older than Proxmox 8's.
const KERNELS: [&str; 3] = ["linux-image-6.12-amd64", "linux-image-amd64", "linux-image-generic"];

/// The packages that the VM can use in addition to this machine's own programs.
const PACKAGES: [&str; 6] = ["ipset", "iptables", "kmod", "lxc", "openvswitch-switch", "socat"];

/// Fills `target/tools/vm`, unless it was already filled from the same lists.
pub fn unpack() -> Result<()> {
    apt::install(&["cpio", "kmod", "qemu-system-x86"])?;
    let folder = workspace::tools().join("vm");
    let contents = [&KERNELS[..], &PACKAGES].concat().join("\n");
    if std::fs::read_to_string(folder.join("contents")).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    eprintln!(
        "Downloading a full kernel and {} to {}. They are not installed.",
        PACKAGES.join(", "),
        folder.display()
    );
    apt::update()?;
    let metapackage = KERNELS.into_iter().find(|name| apt::is_known(name));
    let metapackage =
        metapackage.context("apt has no x86-64 kernel\nfix: use Debian or Ubuntu on x86-64")?;
    let packages = [kernel::packages(metapackage)?, apt::with_missing_dependencies(&PACKAGES)?];

    std::fs::create_dir_all(workspace::tools())?;
    let scratch = tempfile::tempdir_in(workspace::tools())?;
    let root = scratch.path().join("root");
    apt::unpack(&packages.concat(), &root)?;

    // Some releases keep the modules below /lib, and some below /usr/lib.
    let old_place = root.join("lib/modules");
    if old_place.exists() {
        std::fs::rename(old_place, root.join("usr/lib/modules"))?;
    }
    for version in root.join("usr/lib/modules").read_dir()? {
        command("depmod")
            .arg("-b")
            .arg(root.join("usr"))
            .arg(version?.file_name())
            .capture_stdout()?;
    }
    std::fs::write(root.join("contents"), contents)?;
    if folder.exists() {
        std::fs::remove_dir_all(&folder)?;
    }
    Ok(std::fs::rename(root, folder)?)
}
