//! Installs the oldest supported and the newest ansible-core, each with ansible-runner.

use anyhow::Result;

use super::apt;
use crate::process::{RunCommand, command, which};
use crate::workspace;

pub struct AnsibleRelease {
    /// The folder in `target/tools` where the tests look for this Ansible.
    folder: &'static str,
    /// Each ansible-core runs on only a few releases of Python.
    python: &'static str,
    core: &'static str,
}

pub const OLDEST: AnsibleRelease = AnsibleRelease {
    folder: "ansible-oldest",
    python: "python=3.11",
    core: "ansible-core==2.14.*",
};
pub const NEWEST: AnsibleRelease =
    AnsibleRelease { folder: "ansible-newest", python: "python>=3.13", core: "ansible-core" };

impl AnsibleRelease {
    pub fn install(&self) -> Result<()> {
        // Python's scripts contain their own path, so the folder cannot be built elsewhere and
        // renamed.
        let folder = workspace::tools().join(self.folder);
        let finished = folder.join("installed");
        if finished.exists() {
            return Ok(());
        }
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        eprintln!("Installing {} and ansible-runner into {}.", self.core, folder.display());
        if which("micromamba").is_some() {
            command("micromamba")
                .args(["create", "--yes", "--quiet", "--no-pyc", "--override-channels"])
                .args(["--channel", "conda-forge", "--prefix"])
                .arg(&folder)
                .args([self.python, "pip"])
                .capture_stdout()?;
        } else {
            eprintln!(
                "There is no micromamba, so Ansible will use this system's Python, whatever its version."
            );
            apt::install(&["python3-venv"])?;
            command("/usr/bin/python3").args(["-m", "venv"]).arg(&folder).capture_stdout()?;
        }
        command(folder.join("bin/python"))
            .args(["-m", "pip", "install", "--quiet", "--no-compile", self.core, "ansible-runner"])
            .capture_stdout()?;
        // Precompile only the modules that tests load, because some tests run as a user who cannot
        // write here.
        command(folder.join("bin/python"))
            .args(["-c", "import ansible_runner, ansible.executor.playbook_executor"])
            .capture_stdout()?;
        Ok(std::fs::write(finished, "")?)
    }
}
