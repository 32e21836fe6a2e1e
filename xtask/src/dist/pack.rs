//! Packs the built program into release archives, and writes their checksums.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::IS_LINUX;
use crate::process::{RunCommand, command};
use crate::workspace;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const PROVIDER: &str = "terraform-provider-proxmox";
const SYSTEM: &str = if IS_LINUX { "linux" } else { "darwin" };
/// The CPU architecture, as both Debian and Terraform name it.
const PROCESSOR: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub fn archive() -> String {
    format!("pvelink_{VERSION}_{SYSTEM}_{PROCESSOR}.tar.gz")
}

pub fn deb() -> String {
    format!("pvelink_{VERSION}_{PROCESSOR}.deb")
}

pub fn provider_zip() -> String {
    format!("{PROVIDER}_{VERSION}_{SYSTEM}_{PROCESSOR}.zip")
}

pub fn all(program: &Path, out: &Path) -> Result<()> {
    fs::create_dir_all(out)?;
    let scratch = tempfile::tempdir_in(out)?;
    let (package, prefix) = (scratch.path().join("deb"), scratch.path().join("deb/usr"));
    lay_out(program, &prefix)?;
    let mut tar = command("tar");
    if IS_LINUX {
        tar.args(["--owner=0", "--group=0", "--numeric-owner"]);
        put(&package.join("DEBIAN/control"), control().as_bytes())?;
    }
    // The modes must not depend on the builder's umask.
    command("chmod").args(["-R", "u=rwX,go=rX"]).arg(&package).capture_stdout()?;
    tar.arg("-czf")
        .arg(out.join(archive()))
        .arg("-C")
        .arg(&prefix)
        .args(["bin", "share"])
        .capture_stdout()?;
    if IS_LINUX {
        let mut dpkg = command("dpkg-deb");
        dpkg.args(["--root-owner-group", "-Zxz", "--build"]).arg(&package).arg(out.join(deb()));
        dpkg.capture_stdout()?;
    }
    let plugin = scratch.path().join(format!("{PROVIDER}_v{VERSION}"));
    fs::copy(program, &plugin)?;
    command("zip").arg("-jX").arg(out.join(provider_zip())).arg(plugin).capture_stdout().map(drop)
}

/// Writes the files that are installed below `/usr` or `~/.local` into `prefix`.
fn lay_out(program: &Path, prefix: &Path) -> Result<()> {
    fs::create_dir_all(prefix.join("bin"))?;
    fs::copy(program, prefix.join("bin/pvelink"))?;
    for (shell, file) in [
        ("bash", "bash-completion/completions/pvelink"),
        ("zsh", "zsh/vendor-completions/_pvelink"),
        ("fish", "fish/vendor_completions.d/pvelink.fish"),
    ] {
        let script = Command::new(program).args(["completions", shell]).capture_stdout()?;
        put(&prefix.join("share").join(file), script.as_bytes())?;
    }
    let pages = prefix.join("share/man/man1");
    Command::new(program).arg("man").arg(&pages).capture_stdout()?;
    command("gzip").arg("-9nr").arg(&pages).capture_stdout()?;

    let (root, docs) = (workspace::root(), prefix.join("share/doc/pvelink"));
    let is_doc = |path: &Path| {
        path.starts_with(root.join("docs"))
            || path.starts_with(root.join("examples"))
                && !path.to_string_lossy().contains("tfstate")
            || ["README.md", "LICENSE-MIT", "LICENSE-APACHE"].iter().any(|it| path == root.join(it))
    };
    for file in workspace::files(is_doc)? {
        put(&docs.join(&file), &fs::read(root.join(&file))?)?;
    }
    Ok(())
}

fn control() -> String {
    format!(
        "Package: pvelink\nVersion: {}\nArchitecture: {PROCESSOR}\nSection: admin\nPriority: optional\n\
         Maintainer: The pvelink maintainers\nDepends: openssh-client (>= 1:8.5)\n\
         Recommends: ca-certificates\n\
         Description: addresses, access and templates for Proxmox VE guests\n \
         Finds the addresses of guests that have no agent, and hands them to\n \
         Terraform, SSH, Ansible and AWX. It is also a Terraform provider.\n",
        // So that a release candidate sorts before its release.
        VERSION.replace('-', "~")
    )
}

/// Writes the registry's manifest and two lists of checksums. Returns the names of all files.
pub fn sums(out: &Path) -> Result<Vec<String>> {
    let manifest = serde_json::json!({"version": 1, "metadata": {"protocol_versions": ["6.0"]}});
    fs::write(out.join(format!("{PROVIDER}_{VERSION}_manifest.json")), format!("{manifest:#}\n"))?;
    let names = || -> Result<Vec<String>> {
        let name =
            |entry: std::io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
        let mut names = out.read_dir()?.map(name).collect::<Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    };
    // Terraform's registry needs a checksum list with only the provider's files.
    for stem in ["pvelink", PROVIDER] {
        let is_listed = |name: &String| name.starts_with(stem) && !name.contains("SHA256SUMS");
        let mut shasum = if IS_LINUX { command("sha256sum") } else { command("shasum") };
        shasum.args(["-a", "256"].iter().filter(|_| !IS_LINUX)).current_dir(out);
        let sums = shasum.args(names()?.into_iter().filter(is_listed)).capture_stdout()?;
        fs::write(out.join(format!("{stem}_{VERSION}_SHA256SUMS")), sums)?;
    }
    names()
}

fn put(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::write(path, bytes)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn each_archive_has_its_layout_and_its_checksum() {
        let folder = tempfile::tempdir().unwrap();
        let (program, out) = (folder.path().join("pvelink"), folder.path().join("dist"));
        let script = "#!/bin/sh\n[ $1 = man ] && mkdir -p $2 && echo page >$2/pvelink.1\necho $2\n";
        // Another process writes the script. If this one forked while it had the file open for
        // writing, running the file would fail.
        command("sh")
            .args(["-c", "printf %s \"$0\" >\"$1\"", script])
            .arg(&program)
            .capture_stdout()
            .unwrap();
        fs::set_permissions(&program, PermissionsExt::from_mode(0o700)).unwrap();
        all(&program, &out).unwrap();
        assert_eq!(sums(&out).unwrap().len(), 6);

        let run = |line: &str| {
            command("sh").args(["-ec", line]).current_dir(&out).capture_stdout().unwrap()
        };
        assert_eq!(run("sha256sum -c *SHA256SUMS").matches(": OK").count(), 4);
        assert_eq!(run("unzip -Z1 *.zip"), format!("{PROVIDER}_v{VERSION}\n"));
        assert_eq!(run("dpkg-deb -f *.deb Package"), "pvelink\n");
        for (listing, prefix) in [(run("dpkg-deb -c *.deb"), "./usr/"), (run("tar -tvf *.gz"), "")]
        {
            for (mode, file) in [
                ("-rwxr-xr-x", "bin/pvelink"),
                ("-rw-r--r--", "share/man/man1/pvelink.1.gz"),
                ("-rw-r--r--", "share/bash-completion/completions/pvelink"),
                ("-rw-r--r--", "share/doc/pvelink/LICENSE-MIT"),
            ] {
                let end = format!(" {prefix}{file}");
                let is_it = |line: &str| line.starts_with(mode) && line.ends_with(&end);
                assert!(listing.lines().any(is_it), "{file} in {listing}");
            }
        }
    }
}
