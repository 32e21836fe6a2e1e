//! Runs the real Ansible versions that `cargo xtask tools` installs.

use std::path::PathBuf;
use std::process::Command;

/// An installed Ansible, identified by the name of its folder in `target/tools`.
#[derive(Clone, Copy, Debug)]
pub struct AnsibleInstall(&'static str);

pub const OLDEST: AnsibleInstall = AnsibleInstall("ansible-oldest");
pub const NEWEST: AnsibleInstall = AnsibleInstall("ansible-newest");

impl AnsibleInstall {
    /// The folder that holds this Ansible's programs and its `python`.
    pub fn bin(self) -> PathBuf {
        let test = std::env::current_exe().expect("the test has a path");
        let target = test.ancestors().nth(3).expect("tests are built into PROFILE/deps/");
        let bin = target.join("tools").join(self.0).join("bin");
        assert!(bin.exists(), "{} is missing\nfix: cargo xtask tools", bin.display());
        bin
    }

    /// A command for one of Ansible's programs, such as `ansible-playbook`. The others are on its
    /// `PATH`.
    pub fn command(self, program: &str) -> Command {
        let rest = std::env::var_os("PATH").unwrap_or_default();
        let path =
            std::env::join_paths([self.bin()].into_iter().chain(std::env::split_paths(&rest)));
        let mut command = Command::new(self.bin().join(program));
        command.env("PATH", path.expect("no folder has a colon")).env("LC_ALL", "C.UTF-8");
        // Deprecation warnings from Python libraries would look like warnings about pvelink's
        // output.
        command.env("PYTHONWARNINGS", "ignore");
        command
    }
}
