//! Runs Terraform on a copy of an example project, inside a lab.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::RunCommand;
use crate::{lab, workspace};

pub struct ExampleProject(pub PathBuf);

impl ExampleProject {
    /// A copy of `examples/clones` in the lab's `HOME`, for the lab's own template.
    pub fn clones() -> Result<Self> {
        let folder = PathBuf::from(std::env::var("HOME")?).join("clones");
        fs::create_dir(&folder)?;
        for name in ["main.tf", "versions.tf"] {
            fs::copy(workspace::root().join("examples/clones").join(name), folder.join(name))?;
        }
        let variables = "node = \"pve\"\ntemplate = \"template\"\ncicustom = null\n";
        fs::write(folder.join("terraform.tfvars"), variables)?;
        Ok(Self(folder))
    }

    /// A command in the project, with the profile of `setup` and none of the administrator's
    /// variables.
    pub fn command(&self, line: &str) -> Command {
        let mut command = lab::command_line(line);
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if ["PM_", "PVELINK_", "TF_"].iter().any(|prefix| text.starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.current_dir(&self.0).env("CHECKPOINT_DISABLE", "1");
        command
    }

    pub fn terraform(&self, line: &str) -> Result<String> {
        self.command(&format!("terraform {line}")).capture_stdout()
    }
}
