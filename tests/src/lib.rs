//! The support library for the end-to-end tests. Start at [`lab`].
//!
//! ```text
//! lab(&["--guests", "3"], |lab| {
//!     lab.control(&["stop", "201"]);
//!     let found = lab.pvelink(&["ip", "--format", "map"]).succeeds().json();
//!     assert_eq!(found, lab.real_addresses());
//! });
//! ```
//!
//! The programs under test must be built first: `cargo build -p pvelink -p pvelink-lab`.

pub mod ansible;
mod process;
pub mod sshd;
pub mod terraform;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

pub use crate::process::{Run, RunOutcome, Running};

/// The variable that tells a test, when it is restarted inside a lab, which case to run.
const CASE: &str = "LAB_TEST_CASE";
const FINISHED: &str = "the test in the lab ran to its end";

/// The time limit for anything that should happen at once. It is long because the machine may be
/// busy.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Runs `body` on the workstation of a new lab, which is made with `pvelink-lab run OPTIONS`.
///
/// The calling test is started again inside the lab. So code before this call runs twice, and code
/// after it runs only outside the lab. For a test with several labs, see [`try_lab`].
pub fn lab(options: &[&str], body: impl FnOnce(&Lab)) {
    if let Err(output) = try_lab("", options, body) {
        panic!("the test failed in its lab:\n{output}");
    }
}

/// Like [`lab`], for a test that uses several labs. Each lab needs a different `case` name. An
/// error holds everything that `body` printed.
pub fn try_lab(case: &str, options: &[&str], body: impl FnOnce(&Lab)) -> Result<(), String> {
    if let Ok(selected) = std::env::var(CASE) {
        if selected == case {
            body(&Lab(()));
            println!("{FINISHED}");
            std::process::exit(0);
        }
        return Ok(());
    }
    let thread = std::thread::current();
    let name = thread.name().expect("a lab is started from the test's own thread");
    let output = (Command::new(program("pvelink-lab")).arg("run").args(options).arg("--"))
        .arg(std::env::current_exe().expect("the test has a path"))
        .args([name, "--exact", "--include-ignored", "--nocapture"])
        .env(CASE, case)
        .output()
        .expect("pvelink-lab starts");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() && text.contains(FINISHED) {
        print!("{text}");
        Ok(())
    } else {
        Err(format!("{text}\nThe test did not reach its end ({}).", output.status))
    }
}

/// Like [`lab`], but the stand-in API skips its delays, such as the one after a failed login.
/// A test with several labs gives each a different `case` name.
pub fn fast_lab(case: &str, options: &[&str], body: impl FnOnce(&Lab)) {
    let outcome = try_lab(case, options, |lab| {
        lab.control(&["api", "hurry"]);
        body(lab);
    });
    outcome.unwrap_or_else(|output| panic!("the test failed in its lab {case}:\n{output}"));
}

/// The path of one of this workspace's programs, in the folder that this test was built into.
pub fn program(name: &str) -> PathBuf {
    let test = std::env::current_exe().expect("the test has a path");
    let path = test.ancestors().nth(2).expect("tests are built into deps/").join(name);
    assert!(path.exists(), "{} is not built\nfix: cargo build -p {name}", path.display());
    path
}

/// The root of the repository.
pub fn repo_root() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ has a parent").into()
}

/// Polls until `done` returns true. Panics after [`TIMEOUT`], with `what` in the message.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !done() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The lab that the current test runs in. A `host` argument is a node's name, a vmid or `lan`.
pub struct Lab(());

impl Lab {
    /// `pvelink` on the workstation, with the administrator's connection variables.
    pub fn pvelink(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(program("pvelink"));
        command.args(arguments);
        command
    }

    /// `pvelink` on a node, with no connection variables.
    pub fn pvelink_on(&self, node: &str, arguments: &[&str]) -> Command {
        let mut command = self.on(node, &[]);
        command.arg(program("pvelink")).args(arguments);
        command
    }

    /// A command that runs `words` on `host`.
    pub fn on(&self, host: &str, words: &[&str]) -> Command {
        let mut command = Command::new(program("pvelink-lab"));
        command.args(["exec", host, "--"]).args(words);
        command
    }

    /// Runs a shell script on `host`, and returns what it printed. Every command must succeed.
    #[track_caller]
    pub fn sh(&self, host: &str, script: &str) -> String {
        self.on(host, &["sh", "-ec", script]).succeeds().stdout
    }

    /// Runs a command of `pvelink-lab`, such as `["stop", "200"]`, which must succeed.
    #[track_caller]
    pub fn control(&self, arguments: &[&str]) {
        Command::new(program("pvelink-lab")).args(arguments).succeeds();
    }

    /// Each running guest's real address, in the shape of `--format map`.
    pub fn real_addresses(&self) -> Value {
        let file = std::env::var("LAB_TRUTH").expect("the lab sets LAB_TRUTH");
        let text = std::fs::read_to_string(file).expect("LAB_TRUTH is readable");
        serde_json::from_str(&text).expect("LAB_TRUTH is JSON")
    }

    /// A guest's real address, once it has one.
    #[track_caller]
    pub fn address(&self, vmid: u32) -> String {
        let mut address = None;
        wait_until(&format!("guest {vmid} has an address"), || {
            address = self.real_addresses()[vmid.to_string()].as_str().map(String::from);
            address.is_some()
        });
        address.unwrap_or_default()
    }

    /// Reads a counter of a network interface on `host`, such as `tx_packets`.
    #[track_caller]
    pub fn counter(&self, host: &str, link: &str, name: &str) -> u64 {
        let text = self.sh(host, &format!("cat /sys/class/net/{link}/statistics/{name}"));
        text.trim().parse().expect("a counter is a number")
    }

    /// Waits until `pvelink` has opened a packet socket on `node`, so that it sees all later
    /// traffic.
    #[track_caller]
    pub fn await_listener(&self, node: &str, pvelink: &mut Running) {
        let pid = std::fs::read_to_string(format!("/run/lab/hosts/{node}")).expect("it is a node");
        wait_until("pvelink listens", || {
            let sockets = std::fs::read_to_string(format!("/proc/{pid}/net/packet"));
            pvelink.has_ended() || sockets.is_ok_and(|table| table.lines().count() > 1)
        });
    }

    /// The path at which the test can read and write the file `path` of a node. `path` must be
    /// below `/etc`, `/root`, `/home`, `/run`, `/var/lib` or `/usr/local/sbin`.
    pub fn file(&self, node: &str, path: &str) -> PathBuf {
        match path.strip_prefix("/etc/pve/") {
            Some(shared) => format!("/run/lab/pve/{shared}").into(),
            None => format!("/run/lab/nodes/{node}{path}").into(),
        }
    }

    /// The path of the config file of a VM on `node`.
    pub fn vm_config(&self, node: &str, vmid: u32) -> PathBuf {
        self.file(node, &format!("/etc/pve/nodes/{node}/qemu-server/{vmid}.conf"))
    }

    /// Writes a VM's config on `node`. The lab's `start` command can then start that VM.
    #[track_caller]
    pub fn define_vm(&self, node: &str, vmid: u32, config: &str) {
        std::fs::write(self.vm_config(node, vmid), config).expect("the config is writable");
        self.control(&["refresh"]);
    }
}
