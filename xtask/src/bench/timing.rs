//! Times commands side by side, and checks the addresses that they found.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Goal, clear_address_cache, median, print_result};
use crate::lab::{self, AddressMap};
use crate::process::RunCommand;

/// The pause before each run. Linux sends a host about one ICMP error per second, so runs closer
/// together would get fewer answers.
const PAUSE: Duration = Duration::from_millis(1100);

/// A command to time, and how often to run it.
pub struct TimedCommand {
    pub name: &'static str,
    pub command: Command,
    pub runs: usize,
    /// Checks the output of one run.
    pub check: fn(&str) -> Result<()>,
}

impl TimedCommand {
    pub fn pvelink(name: &'static str, runs: usize) -> Self {
        let command = lab::command_line("pvelink ip --format map");
        Self { name, command, runs, check: |output| lab::check(output).map(drop) }
    }

    pub fn nmap(runs: usize) -> Self {
        let mut command = lab::command_line("nmap -sn -n 198.18.0.0/24");
        // In an ordinary user's lab it has root's capabilities without root's uid.
        command.env("NMAP_PRIVILEGED", "1");
        Self { name: "nmap -sn -n", command, runs, check: check_scan }
    }

    pub fn arp_scan(runs: usize) -> Self {
        let command = lab::command_line("arp-scan -I vmbr0 -l -q -x -r 1 -t 100 -B 50M");
        Self { name: "arp-scan -l -q -x -r 1 -t 100 -B 50M", command, runs, check: check_scan }
    }

    /// Seconds until the command has ended and closed its output, as a caller would wait.
    pub fn time_once(&mut self) -> Result<f64> {
        for host in lab::real_addresses()?.into_keys().chain(["pve".into(), "lan".into()]) {
            lab::control(&format!("exec {host} -- ip neigh flush all"))?;
        }
        clear_address_cache();
        std::thread::sleep(PAUSE);
        let start = Instant::now();
        let output = self.command.capture_stdout()?;
        let seconds = start.elapsed().as_secs_f64();
        (self.check)(&output)?;
        Ok(seconds)
    }
}

/// Prints and returns each command's median time. The commands take turns, so that other load
/// affects them equally.
pub fn time_commands<const N: usize>(mut commands: [TimedCommand; N]) -> Result<[f64; N]> {
    // The first contact installs the node program.
    lab::command_line("pvelink ip").capture_stdout()?;
    let mut times = [const { Vec::new() }; N];
    for round in 0..commands.iter().map(|timed| timed.runs).max().unwrap_or(0) {
        for (timed, times) in commands.iter_mut().zip(&mut times) {
            if round < timed.runs {
                times.push(timed.time_once()?);
            }
        }
    }
    let medians = times.map(median);
    for (timed, seconds) in commands.iter().zip(medians) {
        print_result(&format!("{} (n={})", timed.name, timed.runs), seconds, "s", Goal::None);
    }
    Ok(medians)
}

/// Checks the output of nmap or arp-scan. Missed guests are reported, but the run's time still
/// counts.
fn check_scan(output: &str) -> Result<()> {
    let (found, real) = (scanned(output), lab::real_addresses()?);
    let right = real.iter().filter(|(vmid, address)| found.get(*vmid) == Some(address)).count();
    anyhow::ensure!(right > 0, "the peer found no guest:\n{output}");
    if right < real.len() {
        println!("  (in one run the peer found only {right} of {} guests)", real.len());
    }
    Ok(())
}

/// Parses the output of nmap or arp-scan. Both print an address and then its MAC, and the lab's
/// MACs end in the vmid.
fn scanned(output: &str) -> AddressMap {
    let (mut found, mut address) = (AddressMap::new(), "");
    for word in output.split_whitespace() {
        if word.parse::<std::net::Ipv4Addr>().is_ok() {
            address = word;
        } else if let Some(end) = word.to_lowercase().strip_prefix("bc:24:11:00:")
            && let Ok(vmid) = u32::from_str_radix(&end.replace(':', ""), 16)
        {
            found.insert(vmid.to_string(), address.to_owned());
        }
    }
    found
}
