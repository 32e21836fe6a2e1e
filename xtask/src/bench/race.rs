//! Timing commands side by side, and checking what they found.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Target, figure, forget_addresses, median};
use crate::lab::{self, Map};
use crate::process::Run;

/// Linux sends about one ICMP error a second to a host. Closer runs would be answered less.
const REST: Duration = Duration::from_millis(1100);

pub struct Runner {
    pub name: &'static str,
    pub command: Command,
    pub runs: usize,
    /// Judges the output of one run.
    pub check: fn(&str) -> Result<()>,
}

impl Runner {
    pub fn pvelink(name: &'static str, runs: usize) -> Self {
        let command = lab::words("pvelink ip --format map");
        Self { name, command, runs, check: |output| lab::check(output).map(drop) }
    }

    pub fn nmap(runs: usize) -> Self {
        let mut command = lab::words("nmap -sn -n 198.18.0.0/24");
        // In an ordinary user's lab it has root's capabilities without root's uid.
        command.env("NMAP_PRIVILEGED", "1");
        Self { name: "nmap -sn -n", command, runs, check: check_scan }
    }

    pub fn arp_scan(runs: usize) -> Self {
        let command = lab::words("arp-scan -I vmbr0 -l -q -x -r 1 -t 100 -B 50M");
        Self { name: "arp-scan -l -q -x -r 1 -t 100 -B 50M", command, runs, check: check_scan }
    }

    /// Seconds until the command has ended and closed its output, as a caller would wait.
    pub fn once(&mut self) -> Result<f64> {
        for host in lab::truth()?.into_keys().chain(["pve".into(), "lan".into()]) {
            lab::control(&format!("exec {host} -- ip neigh flush all"))?;
        }
        forget_addresses();
        std::thread::sleep(REST);
        let start = Instant::now();
        let output = self.command.read()?;
        let seconds = start.elapsed().as_secs_f64();
        (self.check)(&output)?;
        Ok(seconds)
    }
}

/// Prints and returns each runner's median. They take turns, so that other load hits all alike.
pub fn race<const N: usize>(mut runners: [Runner; N]) -> Result<[f64; N]> {
    // The first contact installs the node program.
    lab::words("pvelink ip").read()?;
    let mut times = [const { Vec::new() }; N];
    for round in 0..runners.iter().map(|runner| runner.runs).max().unwrap_or(0) {
        for (runner, times) in runners.iter_mut().zip(&mut times) {
            if round < runner.runs {
                times.push(runner.once()?);
            }
        }
    }
    let medians = times.map(median);
    for (runner, seconds) in runners.iter().zip(medians) {
        figure(&format!("{} (n={})", runner.name, runner.runs), seconds, "s", Target::None);
    }
    Ok(medians)
}

/// A peer that misses guests is told on, but keeps its time.
fn check_scan(output: &str) -> Result<()> {
    let (found, truth) = (scanned(output), lab::truth()?);
    let right = truth.iter().filter(|(vmid, address)| found.get(*vmid) == Some(address)).count();
    anyhow::ensure!(right > 0, "the peer found no guest:\n{output}");
    if right < truth.len() {
        println!("  (in one run the peer found only {right} of {} guests)", truth.len());
    }
    Ok(())
}

/// Both peers print an address and then its MAC, and the lab's MACs end in the vmid.
fn scanned(output: &str) -> Map {
    let (mut found, mut address) = (Map::new(), "");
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
