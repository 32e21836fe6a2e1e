//! Builds and runs the cases, inside the VM.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};

use crate::case::NetworkCase;
use crate::host::{BACKGROUND_LOG, NODE};
use crate::output::IpOutput;
use crate::{guest, lan, node, wiring_check};

/// The VM's folder of case files.
pub const CASES: &str = "/cases";

/// The start of the line that ends a case's output. `ok NAME` or `FAILED NAME` follows.
pub const VERDICT: &str = "@verdict ";

/// The modules that the kernel does not load on demand, or whose loading changes how bridges work.
/// They are loaded first, so that a case does not depend on the cases before it.
const PRELOADED: &str = "bridge br_netfilter 8021q tun";

/// Time for carriers to come up, and for the frames of the set-up to die down.
const SETTLE_TIME: Duration = Duration::from_secs(4);

/// The exit status of `pvelink ip --wait` when a guest has no address.
const NO_ADDRESS: i32 = 3;

/// Runs this VM's share of the cases: every `step`th, from number `first`.
pub fn run_share(first: usize, step: usize, verbose: bool) -> Result<()> {
    ensure!(Path::new(CASES).is_dir(), "this runs only inside the VM");
    NODE.run(&format!("modprobe --all {PRELOADED}"))?;
    NODE.run("modprobe bonding max_bonds=0")?;
    let mut names = Vec::new();
    for entry in fs::read_dir(CASES)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    for name in names.iter().skip(first).step_by(step) {
        // When the first process of these namespaces ends, the kernel removes all that the case
        // created.
        let status = Command::new("unshare")
            .args(["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc"])
            .arg(std::env::current_exe()?)
            .args(["--in-vm-case", name])
            .args(verbose.then_some("--verbose"))
            .status()?;
        println!("{VERDICT}{} {name}", if status.success() { "ok" } else { "FAILED" });
    }
    Ok(())
}

/// Builds and runs one case in the current namespaces. Prints each mismatch, and returns whether
/// the case passed.
pub fn run_case(name: &str, verbose: bool) -> Result<bool> {
    let case = NetworkCase::load(&Path::new(CASES).join(name))?;
    build(&case)
        .inspect_err(|_| print!("{}", fs::read_to_string(BACKGROUND_LOG).unwrap_or_default()))
        .context("the lab could not build this network")?;
    let needs_wait = case.arguments.iter().any(|argument| argument.starts_with("--wait-port"));
    let waits: &[_] = match (case.has_late_events(), needs_wait) {
        (true, _) => &[Some("--wait=20s")],
        (false, true) => &[Some("--wait=3s")],
        (false, false) => &[None, Some("--wait=3s")],
    };
    let mut passed = true;
    for &wait in waits {
        for mismatch in run_pvelink(&case, wait, verbose)? {
            println!("{}: {mismatch}", wait.unwrap_or("at once"));
            passed = false;
        }
    }
    wiring_check::check(&case).context("the network is not as the case means it")?;
    Ok(passed)
}

fn build(case: &NetworkCase) -> Result<()> {
    let mounts = [
        ("sysfs", "/sys"),
        ("cgroup2", "/sys/fs/cgroup"),
        ("tmpfs", "/run"),
        ("tmpfs", "/etc/pve"),
        ("tmpfs", "/root"),
        ("tmpfs", "/var/lib/lxc"),
        ("tmpfs", "/var/lib/openvswitch"),
    ];
    for (kind, folder) in mounts {
        fs::create_dir_all(folder)?;
        let options = (kind == "tmpfs").then_some("mode=755");
        mount(Some(kind), folder, Some(kind), MsFlags::empty(), options).context(folder)?;
    }
    lan::build(case)?;
    node::build(case)?;
    for guest in &case.guests {
        guest::write_config(guest)?;
        if !guest.starts_late {
            guest::start(guest, &case.node)?;
        }
    }
    std::thread::sleep(SETTLE_TIME);
    Ok(())
}

/// Runs `pvelink ip` once, and returns the mismatches with the case's expectations.
fn run_pvelink(case: &NetworkCase, wait: Option<&str>, verbose: bool) -> Result<Vec<String>> {
    clear_address_cache()?;
    let mut arguments = vec!["ip", "--format", "json"];
    arguments.extend(case.arguments.iter().map(String::as_str).chain(wait));
    let pvelink = Command::new("timeout")
        .args(["60", "pvelink"])
        .args(&arguments)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    if case.has_late_events() {
        std::thread::sleep(Duration::from_secs(1));
        for guest in &case.guests {
            if guest.starts_late {
                guest::start(guest, &case.node)?;
            }
            guest::system::get_late_leases(guest)?;
        }
    }
    let output = pvelink.wait_with_output()?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    if verbose {
        print!("$ pvelink {}\n{stdout}{stderr}", arguments.join(" "));
    }
    let Ok(answer) = serde_json::from_str::<IpOutput>(&stdout) else {
        return Ok(vec![format!("pvelink gave no report ({}): {}", output.status, stderr.trim())]);
    };
    let mut mismatches = answer.mismatches(case);

    let mut expectations = case.guests.iter().filter_map(|guest| guest.expect.as_ref());
    let are_named = case.guests.iter().any(|it| case.arguments.contains(&it.vmid.to_string()));
    let must_fail = (wait.is_some() || are_named) && expectations.any(|it| it.address.is_none());
    let status = if must_fail { NO_ADDRESS } else { 0 };
    if mismatches.is_empty() && output.status.code() != Some(status) {
        mismatches.push(format!("pvelink ended with {}, expected {status}", output.status));
    }
    Ok(mismatches)
}

/// Removes pvelink's files from the node, except the node program, which is slow to install.
fn clear_address_cache() -> Result<()> {
    for entry in fs::read_dir("/var/lib/pvelink").into_iter().flatten() {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with("node-") {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
