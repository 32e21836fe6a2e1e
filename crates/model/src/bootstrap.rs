//! How the node program gets started on a node that has only a shell.
//!
//! The client runs [`command`] there and reads [`StartupLine`]s until the greeting. It writes nothing
//! before it is asked to, so a start-up file that reads its input cannot swallow anything.

use crate::protocol::{Greeting, encode};
pub use crate::scope::INSTALLED_PATH;

/// Only root can write here.
pub const FOLDER: &str = "/var/lib/pvelink";

const MARK: &str = "@pvelink:";

/// Where [`command`] keeps the program that has this SHA-256.
pub fn path(sha256: &str) -> String {
    format!("{FOLDER}/node-{sha256}")
}

/// A command line that starts the program with this SHA-256 and size, asking for it if missing.
///
/// The login shell may be fish or csh, so the scripts are single lines in single quotes, with no
/// `!` and no backslash.
pub fn command(sha256: &str, size: usize) -> String {
    let path = path(sha256);
    let as_root = format!(
        "set -e; umask 077; p={path}; \
         [ -x $p ] || {{ \
           m=$(uname -m); [ $m = x86_64 ] || {{ echo {MARK}foreign-cpu $m; exit 1; }}; \
           mkdir -p {FOLDER}; t=$(mktemp {FOLDER}/upload.XXXXXX); trap \"rm -f $t\" EXIT HUP PIPE TERM; \
           echo {MARK}upload; head -c {size} >$t; \
           echo \"{sha256}  $t\" | sha256sum -c --quiet; chmod 700 $t; sync $t; mv -f $t $p; \
           find {FOLDER} -name \"node-*\" -mtime +30 -delete || true; }}; \
         exec $p"
    );
    // Root owns /etc/pve. The prompt for sudo ends in a line end, which `$( )` would drop.
    let login = format!(
        "exec 2>&1; echo; [ -d /etc/pve ] || {{ echo {MARK}not-proxmox; exit 1; }}; \
         [ -O /etc/pve ] && exec sh -c \"$1\"; \
         command -v sudo >/dev/null || {{ echo {MARK}no-sudo; exit 1; }}; \
         ask=$(echo {MARK}password; echo .); echo {MARK}sudo; exec sudo -S -p \"${{ask%.}}\" sh -c \"$1\""
    );
    format!("sh -c '{login}' sh '{as_root}'")
}

/// The line with which the program announces itself.
pub fn greet(greeting: &Greeting) -> String {
    format!("{MARK}greeting {}", encode(greeting))
}

/// A line of output from before the protocol starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StartupLine {
    Greeting(Greeting),
    /// Send the program now.
    Upload,
    /// The login is not root's, and `sudo` is next.
    Sudo,
    /// Send the password for `sudo` now.
    Password,
    NoSudo,
    NotProxmox,
    ForeignCpu(String),
    /// A banner, a start-up file's output, or an error message.
    Other(String),
}

impl StartupLine {
    pub fn parse(line: &[u8]) -> Self {
        let line = String::from_utf8_lossy(line);
        let other = || Self::Other(line.trim().to_owned());
        // Whatever came before may have left its last line open.
        let Some((_, marked)) = line.split_once(MARK) else { return other() };
        match marked.trim().split_once(' ').unwrap_or((marked.trim(), "")) {
            ("greeting", json) => {
                serde_json::from_str(json).map_or_else(|_| other(), Self::Greeting)
            }
            ("upload", "") => Self::Upload,
            ("sudo", "") => Self::Sudo,
            ("password", "") => Self::Password,
            ("no-sudo", "") => Self::NoSudo,
            ("not-proxmox", "") => Self::NotProxmox,
            ("foreign-cpu", cpu) if !cpu.contains(' ') => Self::ForeignCpu(cpu.to_owned()),
            _ => other(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_reads_the_same_in_every_login_shell() {
        let command = command("00ff", 2);
        assert_eq!(command.matches('\'').count(), 4);
        assert!(!command.contains(['!', '\\', '\n']), "{command}");
    }

    #[test]
    fn a_mark_is_found_after_noise_with_no_line_end() {
        assert_eq!(StartupLine::parse(b"\xffwelcome@pvelink:upload\r\n"), StartupLine::Upload);
    }

    #[test]
    fn a_shell_that_echoes_the_command_is_only_noise() {
        assert!(matches!(StartupLine::parse(command("00ff", 2).as_bytes()), StartupLine::Other(_)));
    }
}
