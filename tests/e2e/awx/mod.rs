//! Tests `pvelink awx` against the stand-in for AWX and a real jump host.

mod guests;
mod jobs;
mod jump_key;
mod jump_only;
mod runner;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use pvelink_lab_awx::AwxStandIn;
use pvelink_tests::sshd::{Sshd, allow_ssh_only_from, fingerprint, keygen};
use pvelink_tests::{Lab, Run, RunOutcome};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The lab's router, as the workstation sees it.
const JUMP: &str = "root@198.19.255.1";
/// The jump host's address, as the guests see it.
const JUMP_INSIDE: &str = "198.18.0.1";
const CREDENTIAL: &str = "credential 'pvelink jump 198.19.255.1'";

/// A stand-in for AWX, and a jump host that accepts pvelink's restricted jump key.
pub struct AwxFixture<'a> {
    lab: &'a Lab,
    pub awx: AwxStandIn,
    folder: TempDir,
    jump: Option<Sshd>,
    /// The public half of the key file `machine`, which the guests accept for logins.
    machine_key: String,
}

impl<'a> AwxFixture<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        let mut fixture = Self::with_closed_jump_host(lab);
        fixture.authorize_jump_key(&lab.pvelink(&["awx", "key", "--jump", JUMP]).succeeds().stdout);
        fixture.machine_key = keygen(&fixture.path("machine"));
        fixture
    }

    fn with_closed_jump_host(lab: &'a Lab) -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let jump = Some(Sshd::start(lab, "lan", &folder.path().join("jump"), "", ""));
        Self { lab, awx: AwxStandIn::start().unwrap(), folder, jump, machine_key: String::new() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn authorize_jump_key(&self, line: &str) {
        fs::write(self.path("jump/authorized_keys"), line).unwrap();
    }

    fn change_jump_host_key(&mut self) {
        let line = fs::read_to_string(self.path("jump/authorized_keys")).unwrap();
        self.jump.take().unwrap().stop();
        self.jump = Some(Sshd::start(self.lab, "lan", &self.path("jump"), &line, ""));
    }

    /// Starts an sshd that only the jump host can reach. Its host key is the file `key`, which is
    /// generated if it is missing.
    pub fn start_sshd(&self, vmid: u32, key: &str) -> Sshd {
        if !self.path(key).exists() {
            keygen(&self.path(key));
        }
        let (host, config) = (vmid.to_string(), format!("HostKey {}", self.path(key).display()));
        allow_ssh_only_from(self.lab, &host, JUMP_INSIDE);
        Sshd::start(self.lab, &host, &self.path(&host), &self.machine_key, &config)
    }

    /// The fingerprint of the key file `key`, as `ssh-keygen -l` prints it.
    fn fingerprint(&self, key: &str) -> String {
        fingerprint(&self.path(key))
    }

    pub fn sync(&self, arguments: &[&str]) -> Command {
        let mut command = self.lab.pvelink(&["awx", "sync"]);
        command.args(arguments).envs(self.awx.variables()).env("PVELINK_JUMP", JUMP);
        command
    }

    /// The write requests that AWX received since the last call.
    fn writes(&self) -> Vec<String> {
        self.awx.take_log().into_iter().filter(|line| !line.starts_with("GET ")).collect()
    }

    #[track_caller]
    fn assert_no_change(&self, command: &mut Command) -> RunOutcome {
        self.writes();
        let outcome = command.succeeds();
        assert_eq!((outcome.stdout.as_str(), self.writes()), ("", vec![]), "{outcome}");
        assert!(outcome.stderr.ends_with("Nothing to change.\n"), "{outcome}");
        outcome
    }

    /// Checks the start of the error, and that nothing was written. Returns the whole error.
    #[track_caller]
    fn refuses(&self, command: &mut Command, status: i32, start: &str) -> String {
        self.writes();
        let outcome = command.exits(status);
        let error = outcome.stderr.split_once("error: ").unwrap().1;
        assert!(error.starts_with(start), "{outcome}");
        assert_eq!(self.writes(), [""; 0]);
        error.to_owned()
    }

    pub fn get(&self, path: &str) -> Value {
        self.awx.call("GET", path, &Value::Null)
    }

    /// The first inventory, as a job gets it.
    fn inventory(&self) -> Value {
        self.get("inventories/1/script/?hostvars=1")
    }

    fn host_variables(&self, host: &str) -> Value {
        self.inventory()["_meta"]["hostvars"][host].take()
    }

    /// Creates the inventory `proxmox` and the job template `deploy`. Returns the template's id.
    fn create_deploy_template(&self) -> u64 {
        let inventory =
            self.awx.create("inventories/", &json!({"name": "proxmox", "organization": 1}));
        self.awx.job_template("deploy", Some(inventory), Some(&json!({"username": "root"})))
    }
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().collect()
}
