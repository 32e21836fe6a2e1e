//! The real Ansibles that `cargo xtask tools` installs.

use std::path::PathBuf;
use std::process::Command;

/// The name of its folder among the tools.
#[derive(Clone, Copy, Debug)]
pub struct AnsibleInstall(&'static str);

pub const OLDEST: AnsibleInstall = AnsibleInstall("ansible-oldest");
pub const NEWEST: AnsibleInstall = AnsibleInstall("ansible-newest");

impl AnsibleInstall {
    /// The folder of its programs, and of its `python`.
    pub fn bin(self) -> PathBuf {
        let test = std::env::current_exe().expect("the test has a path");
        let target = test.ancestors().nth(3).expect("tests are built into PROFILE/deps/");
        let bin = target.join("tools").join(self.0).join("bin");
        assert!(bin.exists(), "{} is missing\nfix: cargo xtask tools", bin.display());
        bin
    }

    /// One of its programs, such as `ansible-playbook`, which finds the others on its `PATH`.
    pub fn command(self, program: &str) -> Command {
        let rest = std::env::var_os("PATH").unwrap_or_default();
        let path =
            std::env::join_paths([self.bin()].into_iter().chain(std::env::split_paths(&rest)));
        let mut command = Command::new(self.bin().join(program));
        command.env("PATH", path.expect("no folder has a colon")).env("LC_ALL", "C.UTF-8");
        // Its libraries' deprecations would pass for warnings about our files.
        command.env("PYTHONWARNINGS", "ignore");
        command
    }
}
