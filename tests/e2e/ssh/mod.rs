//! Tests how pvelink reaches a node through the user's own `ssh`.

mod failures;
mod login;
mod node_program;
mod sudo;
mod supplied_keys;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use pvelink_tests::sshd::fingerprint;
use pvelink_tests::terraform::write_script;
use pvelink_tests::{Lab, Run, RunOutcome, Running, wait_until};

const ONE_GUEST: &[&str] = &["--guests", "1"];
const KNOWN_HOSTS: &str = "/run/lab/known_hosts";
pub const PASSWORD: &str = "open sesame";
pub const PASSWORD_HASH: &str =
    "$6$lab$I.0i8Ksc.lN9iVs/m3SmK/rBaLctOcxVSFdJpteYBvbhDjbBu2bI8xm1BMSPnLWqqnOzOivwtNbs5ux7crNka0";

const NOT_STARTED_FIX: &str = "check that the login gives a shell and that /var/lib has room; for a restricted key, run `pvelink setup` again";

/// A prefix for a shell line, which leaves only the user's own SSH setup.
const AS_USER: &str = "unset PVELINK_SSH PVELINK_SSH_KEY PVELINK_SSH_HOST_KEY;";

/// `pvelink ip` for all guests, with the lab's supplied key and pinned host key.
fn ip_command(lab: &Lab, target: &str) -> Command {
    lab.pvelink(&["ip", "--format", "map", "--ssh", target])
}

/// `pvelink ip` for all guests, with only the user's own SSH setup.
fn ip_command_as_user(lab: &Lab, target: &str) -> Command {
    let mut command = ip_command(lab, target);
    command.env_remove("PVELINK_SSH_KEY").env_remove("PVELINK_SSH_HOST_KEY");
    command
}

#[track_caller]
fn assert_finds_all(lab: &Lab, command: &mut Command) {
    let outcome = run_without_input(command).exits(0);
    assert_eq!((outcome.json(), outcome.stderr.as_str()), (lab.real_addresses(), ""));
}

/// Checks the first and the last line of the error. The lines between them come from OpenSSH.
#[track_caller]
fn assert_fails(command: &mut Command, error: &str, fix: &str) -> RunOutcome {
    let outcome = run_without_input(command).exits(1);
    let lines: Vec<_> = outcome.stderr.lines().collect();
    assert_eq!(lines[0], format!("error: {error}"), "{outcome}");
    assert_eq!(lines[lines.len() - 1], format!("fix: {fix}"), "{outcome}");
    assert_eq!(outcome.stdout, "");
    outcome
}

#[track_caller]
fn run_without_input(command: &mut Command) -> RunOutcome {
    let mut running = command.begin();
    wait_until("pvelink ends by itself", || running.has_ended());
    running.outcome()
}

/// Writes `~/.ssh/config`: `text`, then the lab's user, key and known hosts for every host.
fn write_ssh_config(text: &str) {
    let defaults = fs::read_to_string("/run/lab/ssh_config").unwrap();
    fs::create_dir_all("/run/lab/home/.ssh").unwrap();
    fs::write("/run/lab/home/.ssh/config", format!("{text}\nHost *\n{defaults}")).unwrap();
}

/// Starts another sshd on `host`.
fn start_sshd(lab: &Lab, host: &str, port: u16, options: &str) {
    let log = format!("/run/lab/log/sshd-{host}-{port}.log");
    lab.sh(
        host,
        &format!("mkdir -p /run/sshd; /usr/sbin/sshd -p {port} -E {log} -o PidFile=none {options}"),
    );
    wait_until("sshd listens", || fs::read_to_string(&log).unwrap().contains("Server listening"));
}

/// Makes the router a known SSH host that accepts the user's key. Returns the lines of SSH config
/// that name it `bastion`.
fn start_bastion(lab: &Lab) -> &'static str {
    append(KNOWN_HOSTS, &format!("198.19.255.1 {}", new_key("bastion").public));
    fs::copy("/run/lab/admin_key.pub", "/run/lab/bastion_users").unwrap();
    let options = "-f /dev/null -h /run/lab/bastion -o AuthorizedKeysFile=/run/lab/bastion_users \
                   -o StrictModes=no -o PermitRootLogin=yes";
    start_sshd(lab, "lan", 22, options);
    "Host bastion\n  HostName 198.19.255.1\n"
}

struct KeyPair {
    private: String,
    public: String,
    fingerprint: String,
}

/// Makes a key in `/run/lab/NAME`.
fn new_key(name: &str) -> KeyPair {
    let file = format!("/run/lab/{name}");
    Command::new("ssh-keygen")
        .args(["-q", "-t", "ed25519", "-N", "", "-C", name, "-f", &file])
        .succeeds();
    let fingerprint = fingerprint(Path::new(&file));
    KeyPair {
        private: fs::read_to_string(&file).unwrap(),
        public: fs::read_to_string(file + ".pub").unwrap(),
        fingerprint,
    }
}

/// The line that `pve`'s own sshd logged for each login so far.
fn logins() -> Vec<String> {
    let log = fs::read_to_string("/run/lab/log/sshd-pve.log").unwrap();
    log.lines()
        .filter(|line| line.starts_with("Accepted "))
        .map(|line| line.trim().into())
        .collect()
}

fn append(file: impl AsRef<Path>, text: &str) {
    let mut file = File::options().create(true).append(true).open(file).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

/// Makes `pvelink` wait for guest 200, which never gets an address, and returns once it listens.
fn start_endless_wait(lab: &Lab, pvelink: &mut Command) -> Running {
    lab.control(&["reboot", "200", "--stack", "bare"]);
    let mut waiting = pvelink.args(["200", "--wait=10m"]).begin();
    lab.await_listener("pve", &mut waiting);
    waiting
}

/// The processes in the lab whose command line starts with `words`.
fn processes(words: &str) -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let line = |id: &u32| fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
    ids.filter(|id| line(id).starts_with(words.as_bytes())).collect()
}
