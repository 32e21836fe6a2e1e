//! Controls the stand-in for the Proxmox API, and reads the log of the requests that it received.

use std::process::Command;

use pvelink_tests::{Run, program};
use serde_json::Value;

/// Runs a control command of the stand-in API, such as `fault drop --method PUT`, and returns its
/// output.
#[track_caller]
pub fn api(line: &str) -> String {
    Command::new(program("pvelink-lab")).arg("api").args(line.split(' ')).succeeds().stdout
}

/// Every request that the stand-in API has received so far.
pub fn requests() -> Vec<Value> {
    api("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The requests so far that change something, such as `POST /nodes/pve/qemu/100/status/start`.
pub fn writes() -> Vec<String> {
    let line =
        |it: &Value| format!("{} {}", it["method"].as_str().unwrap(), it["path"].as_str().unwrap());
    let lines: Vec<_> = requests().iter().map(line).collect();
    lines.into_iter().filter(|it| !it.starts_with("GET") && !it.ends_with("/ticket")).collect()
}

/// The number of write requests so far whose path ends with `ending`.
pub fn count_writes(ending: &str) -> usize {
    writes().iter().filter(|line| line.ends_with(ending)).count()
}
