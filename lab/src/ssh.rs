//! Sets up each node's sshd and its keys, laid out as pve-cluster does.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::host::{self, run_with_stdin};
use crate::node::LabNode;
use crate::{pve, state};

/// Generates and authorizes the administrator's key, and writes an `ssh_config` that uses it, for
/// `ssh -F`.
pub fn authorize_administrator() -> Result<()> {
    authorize(&generate(&state::path("admin_key"), "ed25519", "admin@workstation")?)?;
    let dir = state::DIR;
    let config =
        format!("User root\nIdentityFile {dir}/admin_key\nUserKnownHostsFile {dir}/known_hosts\n");
    state::write(state::path("ssh_config"), config)
}

pub fn serve(node: &LabNode) -> Result<()> {
    let (name, comment) = (&node.name, format!("root@{}", node.name));
    let (rsa, login) = std::thread::scope(|scope| {
        let login = scope.spawn(|| generate(&node.file("/root/.ssh/id_rsa"), "rsa", &comment));
        (generate(&node.file("/etc/ssh/ssh_host_rsa_key"), "rsa", &comment), login.join())
    });
    authorize(&login.expect("making a key does not panic")?)?;
    state::write(pve::path(format!("nodes/{name}/ssh_known_hosts")), format!("{name} {}", rsa?))?;
    let ed25519 = generate(&node.file("/etc/ssh/ssh_host_ed25519_key"), "ed25519", &comment)?;
    append(&state::path("known_hosts"), &format!("{name},{} {ed25519}", node.address()))?;
    symlink("/etc/pve/priv/authorized_keys", node.file("/root/.ssh/authorized_keys"))?;

    // In an ordinary user's lab `/` belongs to nobody, which StrictModes would refuse.
    let config = format!(
        "Include /etc/ssh/sshd_config.d/*.conf\n\
         HostKey /etc/ssh/ssh_host_ed25519_key\nHostKey /etc/ssh/ssh_host_rsa_key\n\
         PermitRootLogin yes\nUsePAM no\nStrictModes no\nKbdInteractiveAuthentication no\n\
         PrintMotd no\nPrintLastLog no\nMaxStartups 10:30:100\nSubsystem sftp internal-sftp\n\
         SetEnv PATH={}\n",
        host::PATH
    );
    state::write(node.file("/etc/ssh/sshd_config"), config)?;
    fs::create_dir_all(node.file("/etc/ssh/sshd_config.d"))?;
    fs::create_dir_all(node.file("/run/sshd"))?;
    let command = ["/usr/sbin/sshd", "-D", "-e"];
    node.host()?.serve(&format!("sshd-{name}"), &command, "Server listening")?;
    Ok(())
}

/// The variables with which `pvelink` logs in to `node` as its administrator.
pub fn variables(node: &LabNode) -> Result<[(&'static str, String); 3]> {
    let host_key = state::read(node.file("/etc/ssh/ssh_host_ed25519_key.pub"))?;
    Ok([
        ("PVELINK_SSH", format!("root@{}", node.address())),
        ("PVELINK_SSH_KEY", state::read(state::path("admin_key"))?),
        ("PVELINK_SSH_HOST_KEY", host_key.split(' ').take(2).collect::<Vec<_>>().join(" ")),
    ])
}

/// Generates a key pair, and returns the public key's line.
fn generate(file: &Path, kind: &str, comment: &str) -> Result<String> {
    fs::create_dir_all(file.parent().unwrap_or(file))?;
    let mut keygen = Command::new("ssh-keygen");
    // The default size of an RSA key takes seconds. Ed25519 has only one size.
    keygen.args(["-q", "-N", "", "-b", "2048", "-t", kind, "-C", comment, "-f"]).arg(file);
    run_with_stdin(&mut keygen, "")?;
    state::read(file.with_extension("pub"))
}

fn authorize(key: &str) -> Result<()> {
    append(&pve::path("priv/authorized_keys"), key)
}

fn append(file: &Path, line: &str) -> Result<()> {
    let _lock = state::lock("keys")?;
    state::write_with_mode(file, state::read(file).unwrap_or_default() + line, 0o600)
}
