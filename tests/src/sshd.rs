//! Starts real SSH servers on the lab's guests.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::{Lab, Run, Running, wait_until};

/// Makes a new Ed25519 key in `file`, and returns its public half as `TYPE BASE64`.
pub fn keygen(file: &Path) -> String {
    let _ = fs::remove_file(file);
    Command::new("ssh-keygen")
        .args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"])
        .arg(file)
        .succeeds();
    let public = fs::read_to_string(format!("{}.pub", file.display()));
    public.expect("ssh-keygen wrote it").trim().to_owned()
}

/// The fingerprint of the key in `file`, as `ssh-keygen -l` prints it.
pub fn fingerprint(file: &Path) -> String {
    let listing = Command::new("ssh-keygen").arg("-lf").arg(file).succeeds().stdout;
    listing.split(' ').nth(1).expect("the second word is the fingerprint").to_owned()
}

/// Makes `host` reject connections to port 22 unless they come from `address`.
pub fn allow_ssh_only_from(lab: &Lab, host: &str, address: &str) {
    let rule = format!("tcp dport 22 ip saddr != {address} reject with tcp reset");
    let chain = format!("chain input {{ type filter hook input priority 0; {rule}; }}");
    lab.sh(host, &format!("nft 'table ip only_jump {{ {chain}; }}'"));
}

/// A running SSH server. It stops with its guest, or earlier through [`Sshd::stop`].
pub struct Sshd {
    /// The public host key, as `TYPE BASE64`.
    pub host_key: String,
    server: Running,
}

impl Sshd {
    /// Starts a server with a new host key. Its files, including `log`, go into `folder`. Lines in
    /// `config` override the defaults.
    pub fn start(
        lab: &Lab,
        host: &str,
        folder: &Path,
        authorized_keys: &str,
        config: &str,
    ) -> Self {
        let write =
            |name: &str, text: &str| fs::write(folder.join(name), text).expect("it is ours");
        fs::create_dir_all(folder).expect("it is ours");
        let (host_key, at) = (keygen(&folder.join("host_key")), folder.display());
        write("authorized_keys", &format!("{authorized_keys}\n"));
        write("log", "");
        // The sntrup key exchange is slow. ML-KEM stays enabled, because newer clients warn without
        // it.
        let defaults = format!(
            "HostKey {at}/host_key\nAuthorizedKeysFile {at}/authorized_keys\nPidFile none\n\
             PermitRootLogin yes\nUsePAM no\nStrictModes no\nKbdInteractiveAuthentication no\n\
             PrintMotd no\nPrintLastLog no\nKexAlgorithms -sntrup*\n\
             Subsystem sftp internal-sftp\n"
        );
        write("sshd_config", &format!("{config}\n{defaults}"));
        // Output goes to the log. Otherwise a session that outlives the server would keep our pipes
        // open, and `stop` would hang.
        let script = format!(
            "mkdir -p /run/sshd; exec /usr/sbin/sshd -D -f {at}/sshd_config -E {at}/log >>{at}/log 2>&1"
        );
        let mut server = lab.on(host, &["sh", "-ec", &script]).begin();
        let log = || fs::read_to_string(folder.join("log")).unwrap_or_default();
        wait_until("sshd listens", || server.has_ended() || log().contains("Server listening"));
        assert!(!server.has_ended(), "sshd ended: {}{}", log(), server.stderr());
        Self { host_key, server }
    }

    pub fn stop(self) {
        self.server.kill();
    }
}
