//! Continues a task inside a lab. xtask starts itself again there, as `xtask in-lab TASK...`.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{RunCommand, command};
use crate::workspace;

/// Addresses by vmid.
pub type AddressMap = BTreeMap<String, String>;

/// Runs `task` in a new lab, on `node` or else on the workstation, with `programs` first on `PATH`.
pub fn enter(options: &str, node: Option<&str>, programs: &Path, task: &[&str]) -> Result<()> {
    let path = std::iter::once(programs.to_owned()).chain(workspace::search_path());
    let mut lab = command(workspace::target().join("debug/pvelink-lab"));
    lab.env("PATH", std::env::join_paths(path)?).arg("run").args(options.split(' ')).arg("--");
    lab.args(node.into_iter().flat_map(|node| ["pvelink-lab", "exec", node, "--"]));
    let status = lab.arg(std::env::current_exe()?).arg("in-lab").args(task).status()?;
    ensure!(status.success(), "`{}` failed in the lab", task.join(" "));
    Ok(())
}

/// Builds a command from a space-separated `line`. It keeps the lab's own `PATH`.
pub fn command_line(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

/// Runs a command of `pvelink-lab`.
pub fn control(line: &str) -> Result<()> {
    command_line(&format!("pvelink-lab {line}")).capture_stdout().map(drop)
}

pub fn real_addresses() -> Result<AddressMap> {
    let file = std::env::var("LAB_TRUTH").context("this runs only inside the lab")?;
    Ok(serde_json::from_str(&std::fs::read_to_string(file)?)?)
}

/// Fails unless the output of `pvelink ip --format map` has exactly the guests' real addresses.
pub fn check(output: &str) -> Result<AddressMap> {
    let (found, real) = (serde_json::from_str::<AddressMap>(output)?, real_addresses()?);
    let wrong = found.keys().chain(real.keys()).find(|vmid| found.get(*vmid) != real.get(*vmid));
    if let Some(vmid) = wrong {
        let [printed, real] =
            [&found, &real].map(|map| map.get(vmid).map_or("no address", String::as_str));
        anyhow::bail!("pvelink gave {printed} for guest {vmid}, which has {real}");
    }
    Ok(found)
}
