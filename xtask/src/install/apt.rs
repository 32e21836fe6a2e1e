//! Installs or unpacks Debian packages.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};

use crate::process::{RunCommand, command, is_root, which};

/// While this file exists, Debian starts the system's sshd neither at installation nor at boot. No
/// other package that xtask installs starts a server.
const NO_SSHD: &str = "/etc/ssh/sshd_not_to_be_run";

pub fn install(packages: &[&str]) -> Result<()> {
    if which("apt-get").is_none() {
        eprintln!(
            "This system has no apt. Install the equivalents of these Debian packages yourself: {}.",
            packages.join(", ")
        );
        return Ok(());
    }
    let mut missing: Vec<_> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    missing.sort_unstable();
    eprintln!("Installing with apt: {}.", missing.join(", "));
    update()?;
    for name in &missing {
        ensure!(
            is_known(name),
            "apt has no package {name}\nfix: use Debian 12, Ubuntu 24.04 with `universe`, or later"
        );
    }
    if missing.contains(&"openssh-server") {
        eprintln!("Only the lab will run sshd. To let this machine run it too, remove {NO_SSHD}.");
        as_root("install")?.args(["-D", "-m", "644", "/dev/null", NO_SSHD]).run()?;
    }
    let mut install = apt_get()?;
    install.args(["install", "--yes", "--no-install-recommends"]).args(&missing);
    if missing.contains(&"qemu-system-x86") && qemu_utils_is_too_new() {
        let release = os_release("VERSION_CODENAME");
        eprintln!(
            "The installed qemu-utils conflicts with {release}'s QEMU, so {release}'s own replaces it."
        );
        install.args(["--allow-downgrades", &format!("qemu-utils/{release}")]);
    }
    install.run()
}

/// Extracts the files of `packages` into `folder`. None of their scripts runs, so no server starts.
pub fn unpack(packages: &[String], folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    let archives = tempfile::tempdir_in(folder)?;
    command("apt-get").arg("download").args(packages).current_dir(&archives).capture_stdout()?;
    for archive in archives.path().read_dir()? {
        command("dpkg").arg("-x").arg(archive?.path()).arg(folder).capture_stdout()?;
    }
    Ok(())
}

/// `packages`, and those of their dependencies that this machine lacks.
pub fn with_missing_dependencies(packages: &[&str]) -> Result<Vec<String>> {
    let simulation = ["install", "--simulate", "--reinstall", "--no-install-recommends"];
    let plan = command("apt-get").args(simulation).args(packages).capture_stdout()?;
    let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    Ok(names.map(str::to_owned).collect())
}

/// Refreshes apt's lists, once in a run.
pub fn update() -> Result<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Ordering::Relaxed) {
        // One broken third-party source fails the update, and is no reason to stop.
        if let Err(error) = apt_get()?.arg("update").run() {
            eprintln!("warning: {error:#}");
        }
    }
    Ok(())
}

pub fn is_known(package: &str) -> bool {
    command("apt-cache")
        .args(["show", package])
        .capture_stdout()
        .is_ok_and(|record| !record.is_empty())
}

fn is_installed(package: &str) -> bool {
    let status = command("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}", package])
        .capture_stdout();
    status.is_ok_and(|status| status == "installed")
}

/// A `qemu-utils` from backports conflicts with the release's `qemu-system-x86`.
fn qemu_utils_is_too_new() -> bool {
    let simulation =
        ["install", "--simulate", "--no-remove", "--no-install-recommends", "qemu-system-x86"];
    is_installed("qemu-utils") && command("apt-get").args(simulation).capture_stdout().is_err()
}

fn os_release(key: &str) -> String {
    let text = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    value.unwrap_or_default().trim_matches('"').to_owned()
}

fn apt_get() -> Result<Command> {
    let mut apt = as_root("env")?;
    // Ubuntu's needrestart would restart unrelated services.
    apt.args(["DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1"]);
    apt.args(["apt-get", "--quiet", "-o", "DPkg::Lock::Timeout=600"]);
    Ok(apt)
}

pub fn as_root(program: &str) -> Result<Command> {
    if is_root() {
        return Ok(command(program));
    }
    let mut sudo = command(which("sudo").context("apt needs root, and there is no sudo\nfix: run `apt-get install` as root, with the packages named above")?);
    sudo.arg(program);
    Ok(sudo)
}
