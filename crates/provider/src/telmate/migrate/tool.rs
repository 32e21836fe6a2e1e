//! Running Terraform or OpenTofu. Only it reads and writes the state, so any backend will do.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use itertools::Itertools;
use serde_json::Value;

use super::MigrationError;

const NO_WORKSPACES: &str = "workspaces not supported";

#[derive(Clone)]
pub struct TerraformCli {
    pub program: PathBuf,
    pub folder: PathBuf,
}

pub struct WorkspaceState {
    /// `None` where the backend has no workspaces.
    pub workspace: Option<String>,
    pub text: String,
    pub resources: Vec<StateResource>,
}

pub struct StateResource {
    pub address: String,
    pub kind: String,
    /// With its host.
    pub provider: String,
    /// Whether a NIC's `rate` is no whole number.
    pub has_fraction: bool,
}

impl TerraformCli {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir(&self.folder);
        command
    }

    /// In a workspace, without selecting it.
    pub fn command_in(&self, workspace: Option<&str>, arguments: &[&str]) -> Command {
        let mut command = self.command(arguments);
        command.envs(workspace.map(|name| ("TF_WORKSPACE", name)));
        command
    }

    pub fn no_tool(&self) -> impl Fn(std::io::Error) -> MigrationError {
        |cause| MigrationError::NoTool { program: self.program.clone(), cause }
    }

    pub fn output(&self, command: &mut Command) -> Result<Output, MigrationError> {
        command.env("TF_INPUT", "0").stdin(Stdio::null()).output().map_err(self.no_tool())
    }

    /// What it printed. An error quotes only stderr, as stdout may be a state.
    pub fn run(&self, command: &mut Command) -> Result<String, MigrationError> {
        let output = self.output(command)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let words = command.get_args().map(|word| word.to_string_lossy());
        let words = words.take_while(|word| !word.starts_with('-')).join(" ");
        let command = format!("{} {words}", self.program.display());
        let stderr = String::from_utf8_lossy(&output.stderr);
        let stderr = stderr.lines().filter(|line| !line.trim().is_empty()).take(40).join("\n");
        Err(MigrationError::Tool { command, stderr })
    }

    /// Installs providers, and leaves the backend and the modules as they are.
    pub fn init(&self) -> Command {
        self.command(&["init", "-no-color", "-input=false", "-backend=false", "-get=false"])
    }

    /// The state of every workspace that has one.
    pub fn states(&self) -> Result<Vec<WorkspaceState>, MigrationError> {
        let list = self.run(&mut self.command(&["workspace", "list", "-no-color"]));
        let workspaces: BTreeSet<_> = match list {
            // Blank lines set warnings off from the list, whose own lines are indented or starred.
            Ok(list) => list
                .lines()
                .filter_map(|line| line.strip_prefix("* ").or(line.strip_prefix("  ")))
                .filter(|name| !name.is_empty() && !name.contains(' '))
                .map(|name| Some(name.to_owned()))
                .collect(),
            Err(MigrationError::Tool { stderr, .. }) if stderr.contains(NO_WORKSPACES) => {
                [None].into()
            }
            Err(error) => return Err(error),
        };
        let mut states = Vec::new();
        for workspace in workspaces {
            let text = self
                .run(&mut self.command_in(workspace.as_deref(), &["state", "pull", "-no-color"]))?;
            if !text.trim().is_empty() {
                states.push(WorkspaceState { resources: self.resources(&text)?, workspace, text });
            }
        }
        Ok(states)
    }

    fn resources(&self, state: &str) -> Result<Vec<StateResource>, MigrationError> {
        let state: Value = serde_json::from_str(state)
            .map_err(|_| MigrationError::NotAState(self.program.clone()))?;
        let resource = |it: &Value| {
            // OpenTofu names a provider that has `for_each` in each instance.
            let provider = it["provider"].as_str().or(it["instances"][0]["provider"].as_str())?;
            let (_, provider) = provider.split_once("provider[\"")?;
            let mode = (it["mode"] == "data").then_some("data");
            let words = [it["module"].as_str(), mode, it["type"].as_str(), it["name"].as_str()];
            let instances = it["instances"].as_array().into_iter().flatten();
            let nics = instances.filter_map(|it| it["attributes"]["network"].as_array()).flatten();
            let mut rates = nics.filter_map(|nic| nic["rate"].as_f64());
            Some(StateResource {
                has_fraction: rates.any(|it| it.fract() > 0.0),
                address: words.into_iter().flatten().join("."),
                kind: it["type"].as_str()?.to_owned(),
                provider: provider.split('"').next()?.to_owned(),
            })
        };
        Ok(state["resources"].as_array().into_iter().flatten().filter_map(resource).collect())
    }
}
