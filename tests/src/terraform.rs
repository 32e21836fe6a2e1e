//! Runs real Terraform and OpenTofu with the provider under test.
//!
//! ```text
//! with_both_tools(&["--guests", "1"], |lab, project| {
//!     project.write(r#"data "proxmox_addresses" "all" {} ..."#);
//!     project.apply();
//!     assert_eq!(project.output("addresses"), lab.real_addresses());
//!     project.destroy();
//! });
//! ```

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{Lab, Run, RunOutcome, fast_lab};

pub const TOOLS: [&str; 2] = ["terraform", "tofu"];

const REQUIREMENT: &str =
    "terraform {\n  required_providers {\n    proxmox = { source = \"pvelink/proxmox\" }\n  }\n}\n";

/// Runs `body` once with Terraform and once with OpenTofu, each time in a new lab after
/// `pvelink setup`.
pub fn with_both_tools(options: &[&str], body: impl Fn(&Lab, &Project)) {
    for tool in TOOLS {
        with_tool(tool, options, &body);
    }
}

/// Runs `body` with one of [`TOOLS`], in a new lab after `pvelink setup`.
pub fn with_tool(tool: &'static str, options: &[&str], body: impl FnOnce(&Lab, &Project)) {
    fast_lab(tool, options, |lab| {
        lab.pvelink(&["setup"]).succeeds();
        lab.pvelink(&["provider", "install"]).succeeds();
        body(lab, &Project::new(tool, "project"));
    });
}

/// Expands HCL that is written on one line, with `; ` between arguments, into valid HCL.
pub fn hcl(text: &str) -> String {
    text.replace("; ", "\n").replace("{ ", "{\n").replace(" }", "\n}") + "\n"
}

pub fn home() -> PathBuf {
    std::env::var_os("HOME").expect("the lab sets HOME").into()
}

/// A Terraform root module. Its commands log in with the saved profile: the administrator's
/// connection variables are removed.
pub struct Project {
    pub tool: &'static str,
    pub folder: PathBuf,
    /// Environment variables to set for every command.
    pub variables: Vec<(String, String)>,
    is_initialised: Cell<bool>,
}

impl Project {
    /// Creates a project in the lab's `HOME`, with a `versions.tf` that requires `pvelink/proxmox`.
    pub fn new(tool: &'static str, name: &str) -> Self {
        let project = Self::at(tool, home().join(name));
        std::fs::create_dir_all(&project.folder).expect("HOME is writable");
        project.write_file("versions.tf", REQUIREMENT);
        project
    }

    pub fn at(tool: &'static str, folder: PathBuf) -> Self {
        Self { tool, folder, variables: Vec::new(), is_initialised: Cell::new(false) }
    }

    /// Replaces `main.tf`.
    pub fn write(&self, configuration: &str) {
        self.write_file("main.tf", configuration);
    }

    pub fn write_file(&self, name: &str, text: &str) {
        std::fs::write(self.folder.join(name), text).expect("the project is writable");
    }

    /// Lets `init` find HashiCorp's provider `name`, whose program is on `PATH`.
    pub fn add_provider(&self, name: &str) {
        let file = format!("terraform-provider-{name}");
        let platform = if cfg!(target_arch = "aarch64") { "linux_arm64" } else { "linux_amd64" };
        for host in ["registry.terraform.io", "registry.opentofu.org"] {
            let folder = format!("terraform.d/plugins/{host}/hashicorp/{name}/99.0.0/{platform}");
            let script = self.folder.join(folder).join(&file);
            // A wrapper script is used, because Terraform would otherwise hash 100 MB on every
            // command.
            write_script(&script, &format!("exec '{}'", on_path(&file).display()));
        }
    }

    /// A Terraform or OpenTofu command in this project. It does not run `init` first.
    pub fn command_without_init(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(on_path(self.tool));
        command.args(arguments).current_dir(&self.folder);
        for (name, _) in std::env::vars() {
            if ["PM_", "PVELINK_", "TF_"].iter().any(|prefix| name.starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.envs([
            ("CHECKPOINT_DISABLE", "1"),
            ("TF_INPUT", "0"),
            ("TF_CLI_ARGS", "-no-color"),
        ]);
        command.envs(self.variables.clone());
        command
    }

    /// A Terraform or OpenTofu command in this project. The first call runs `init`.
    #[track_caller]
    pub fn command(&self, arguments: &[&str]) -> Command {
        if !self.is_initialised.replace(true) {
            self.command_without_init(&["init"]).succeeds();
        }
        self.command_without_init(arguments)
    }

    /// Applies, and checks that a second plan is empty.
    #[track_caller]
    pub fn apply(&self) -> RunOutcome {
        let applied = self.command(&["apply", "-auto-approve"]).succeeds();
        self.assert_empty_plan();
        applied
    }

    #[track_caller]
    pub fn assert_empty_plan(&self) -> RunOutcome {
        self.command(&["plan", "-detailed-exitcode"]).succeeds()
    }

    /// Destroys, and checks that the state is empty.
    #[track_caller]
    pub fn destroy(&self) -> RunOutcome {
        let destroyed = self.command(&["destroy", "-auto-approve"]).succeeds();
        assert_eq!(self.state()["resources"], Value::Array(Vec::new()));
        destroyed
    }

    /// The state file of the selected workspace. Reading it is much quicker than starting the tool.
    #[track_caller]
    pub fn state(&self) -> Value {
        let folder = match std::fs::read_to_string(self.folder.join(".terraform/environment")) {
            Ok(name) if name != "default" => self.folder.join("terraform.tfstate.d").join(name),
            _ => self.folder.clone(),
        };
        let text = std::fs::read(folder.join("terraform.tfstate")).expect("there is a state");
        serde_json::from_slice(&text).expect("the state is JSON")
    }

    #[track_caller]
    pub fn output(&self, name: &str) -> Value {
        self.state()["outputs"][name]["value"].clone()
    }
}

impl RunOutcome {
    /// Asserts that stdout or stderr contains `words`, ignoring differences in whitespace and line
    /// breaks.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        let flat = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let printed = flat(&format!("{} {}", self.stdout, self.stderr));
        assert!(printed.contains(&flat(words)), "expected `{words}` from {self}");
        self
    }
}

#[track_caller]
pub fn on_path(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
    found.unwrap_or_else(|| {
        panic!("{name} is not on PATH\nfix: cargo xtask tools, and add target/tools/bin")
    })
}

/// Writes an executable shell script, and creates its folder.
pub fn write_script(path: &Path, body: &str) {
    use std::os::unix::fs::PermissionsExt;
    std::fs::create_dir_all(path.parent().expect("it is in a folder")).expect("it is writable");
    std::fs::write(path, format!("#!/bin/sh\n{body}\n")).expect("it is writable");
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).expect("it is ours");
}
