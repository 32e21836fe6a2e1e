//! Opens a terminal on a node, as Proxmox's termproxy does.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Child;

use anyhow::Result;
use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};

use crate::node::LabNode;

/// A substitute for `login -f root`, which needs PAM and more privilege than a lab may have.
const ROOTS_SHELL: &str = "cd /root; exec bash --login";
const LOGIN_PROMPT: &str = r#"while printf '%s login: ' "$(uname -n)" && read -r _; do :; done"#;

/// Returns the terminal's master side, and the leader of its session.
pub fn open(node: &LabNode, is_root: bool) -> Result<(File, Child)> {
    let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    grantpt(&master)?;
    unlockpt(&master)?;
    let mut options = File::options();
    options.read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits());
    let terminal = options.open(ptsname_r(&master)?)?;
    let script =
        format!("stty cols 80 rows 20; {}", if is_root { ROOTS_SHELL } else { LOGIN_PROMPT });
    let mut command = node.host()?.command("setsid");
    command.args(["--ctty", "sh", "-c", &script]);
    command.envs([("HOME", "/root"), ("USER", "root"), ("TERM", "xterm-256color")]);
    command.stdin(terminal.try_clone()?).stdout(terminal.try_clone()?).stderr(terminal);
    Ok((master.as_fd().try_clone_to_owned()?.into(), command.spawn()?))
}
