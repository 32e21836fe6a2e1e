//! Runs a job as AWX does: with the real ansible-runner, as user 1000 in group 0, with no `.ssh`.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use pvelink_tests::ansible::AnsibleInstall;
use pvelink_tests::{Run, RunOutcome};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::AwxFixture;
use crate::ssh::PASSWORD;

const PLAYBOOK: &str = r#"
- hosts: all
  gather_facts: false
  tasks:
    - shell: echo "$SSH_CLIENT"
      register: login
    - debug:
        msg: "user {{ lookup('pipe', 'id -u; ls -d ~runner/.ssh 2>/dev/null; true') }} came from {{ login.stdout.split()[0] }}."
"#;

/// How AWX's Machine credential logs in to the guest.
#[derive(Clone, Copy)]
pub enum MachineCredential {
    Key,
    Password,
}

pub struct AwxJob {
    folder: TempDir,
    ansible: AnsibleInstall,
    arguments: String,
    pub environment: Value,
    /// Shell commands that root runs first, in the job's own mount namespace.
    pub mounts: String,
}

impl AwxJob {
    /// A job on the fixture's first inventory.
    pub fn new(fixture: &AwxFixture, ansible: AnsibleInstall, login: MachineCredential) -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let at = folder.path().display();
        let passwd = fs::read_to_string("/etc/passwd").unwrap();
        let others = passwd.lines().filter(|line| !line.starts_with("runner:"));
        let others: String = others.flat_map(|line| [line, "\n"]).collect();
        fs::write("/etc/passwd", format!("{others}runner:x:1000:0::{at}:/bin/sh\n")).unwrap();
        let python = ansible.bin().join("python");
        let mut job = Self {
            arguments: format!("-u root -e ansible_python_interpreter={}", python.display()),
            environment: json!({
                "ANSIBLE_HOST_KEY_CHECKING": "False",
                "ANSIBLE_INVENTORY_UNPARSED_FAILED": "True",
                "ANSIBLE_SSH_CONTROL_PATH_DIR": format!("{at}/cp"),
                // AWX does not set this. It is here because the test machine may be busy.
                "ANSIBLE_TIMEOUT": "60",
                "ANSIBLE_NOCOLOR": "True",
            }),
            mounts: mounts_to_expose(
                &ansible.bin().join("..").canonicalize().unwrap(),
                folder.path(),
            ),
            folder,
            ansible,
        };
        job.write("project/site.yml", PLAYBOOK);
        job.write(
            "inventory/hosts",
            &format!("#!/bin/sh\ncat <<'END'\n{}\nEND\n", fixture.inventory()),
        );
        match login {
            MachineCredential::Key => {
                job.write("env/ssh_key", &fs::read_to_string(fixture.path("machine")).unwrap());
            }
            MachineCredential::Password => {
                job.write("env/passwords", &json!({"SSH password:\\s*?$": PASSWORD}).to_string());
                job.arguments += " --ask-pass";
            }
        }
        job
    }

    /// Adds the files and variables that the job template's credentials inject.
    pub fn of_template(mut self, fixture: &AwxFixture, template: u64) -> Self {
        let folder = self.folder.path().join("env").display().to_string();
        let injected = fixture.awx.inject(template, &folder);
        injected.files.iter().for_each(|(path, text)| self.write(path, text));
        for (name, value) in injected.environment {
            self.environment[name] = value.into();
        }
        let mut variables = String::new();
        for (name, value) in injected.extra_variables {
            writeln!(variables, "{name}: !unsafe '{value}'").unwrap();
        }
        self.write("env/injected", &variables);
        write!(self.arguments, " -e @{folder}/injected").unwrap();
        self
    }

    pub fn playbook(self) -> RunOutcome {
        self.run(&["-p", "site.yml"])
    }

    pub fn ad_hoc(self) -> RunOutcome {
        self.run(&["--hosts", "all", "-m", "raw", "-a", "echo came from $SSH_CLIENT"])
    }

    fn write(&self, name: &str, text: &str) {
        let file = self.folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, text).unwrap();
        let mode = if text.starts_with("#!") { 0o700 } else { 0o600 };
        fs::set_permissions(file, fs::Permissions::from_mode(mode)).unwrap();
    }

    fn run(self, what: &[&str]) -> RunOutcome {
        self.write("env/envvars", &self.environment.to_string());
        self.write("env/cmdline", &self.arguments);
        let script = format!(
            "chown -R 1000:0 .\n{}\nexec setpriv --reuid 1000 --regid 0 --clear-groups \"$@\"",
            self.mounts
        );
        let bin = self.ansible.bin().canonicalize().unwrap();
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &script, "sh", "ansible-runner", "run"]);
        command.arg(self.folder.path()).args(what).current_dir(self.folder.path()).env_clear();
        command.env("PATH", format!("{}:/usr/bin:/bin", bin.display())).env("LC_ALL", "C.UTF-8");
        command.env("HOME", self.folder.path()).outcome()
    }
}

/// Shell commands that let any user reach `tools`, even if it is inside root's home.
fn mounts_to_expose(tools: &Path, scratch: &Path) -> String {
    let is_closed =
        |folder: &&Path| folder.metadata().unwrap().permissions().mode() & 0o011 != 0o011;
    let Some(closed) = tools.ancestors().filter(is_closed).last() else { return String::new() };
    let [tools, closed, held] =
        [tools, closed, &scratch.join("tools")].map(|it| format!("'{}'", it.display()));
    format!(
        "mkdir {held}; mount --bind {tools} {held}; mount -t tmpfs tmpfs {closed}\n\
         mkdir -p {tools}; mount --bind {held} {tools}\n"
    )
}
