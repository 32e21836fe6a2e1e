//! The parts that time one pass over all guests.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Target::{self, AtLeast, AtMost};
use super::race::{Runner, race};
use super::{figure, start_newcomer};
use crate::lab;

pub fn nine() -> Result<()> {
    let [ours, nmap, arp_scan] =
        race([Runner::pvelink("pvelink ip", 9), Runner::nmap(5), Runner::arp_scan(9)])?;
    figure("faster than nmap", nmap / ours, "x", AtLeast(30.0));
    figure("faster than arp-scan", arp_scan / ours, "x", AtLeast(7.0));
    Ok(())
}

pub fn crowd() -> Result<()> {
    beside_arp_scan(7, 2.0)
}

pub fn wide() -> Result<()> {
    beside_arp_scan(1, 70.0)
}

fn beside_arp_scan(its_runs: usize, target: f64) -> Result<()> {
    let [ours, theirs] = race([Runner::pvelink("pvelink ip", 7), Runner::arp_scan(its_runs)])?;
    figure("faster than arp-scan", theirs / ours, "x", AtLeast(target));
    Ok(())
}

pub fn ssh() -> Result<()> {
    let own_key = || {
        let mut runner = Runner::pvelink("pvelink ip, with the user's key", 11);
        runner.command.args(["--ssh", "pve", "--ssh-config", "/run/lab/ssh_config"]);
        runner.command.env_remove("PVELINK_SSH_KEY").env_remove("PVELINK_SSH_HOST_KEY");
        runner
    };
    let supplied_key = || Runner::pvelink("pvelink ip, with PVELINK_SSH_KEY", 11);
    let logins = |mut runner: Runner| {
        let count = || {
            fs::read_to_string("/run/lab/log/sshd-pve.log")
                .map(|log| log.matches("Accepted ").count())
        };
        let before = count()?;
        runner.once()?;
        anyhow::Ok(f64::from(u32::try_from(count()? - before)?))
    };
    figure("logins, with the upload of the node program", logins(own_key())?, "", AtMost(1.0));
    figure("logins, later", logins(supplied_key())?, "", AtMost(1.0));

    let command = lab::words("ssh -F /run/lab/ssh_config pve true");
    let bare = Runner { name: "ssh pve true", command, runs: 11, check: |_| Ok(()) };
    let [own, supplied, bare] = race([own_key(), supplied_key(), bare])?;
    figure("time of a bare login, with the user's key", own / bare, "x", AtMost(1.3));
    figure("time of a bare login, with PVELINK_SSH_KEY", supplied / bare, "x", AtMost(1.3));
    Ok(())
}

pub fn silent() -> Result<()> {
    cost_of_silence(7, AtMost(0.3))
}

pub fn silent_wide() -> Result<()> {
    cost_of_silence(3, Target::None)
}

fn cost_of_silence(runs: usize, target: Target) -> Result<()> {
    let [without] = race([Runner::pvelink("pvelink ip, without it", runs)])?;
    start_newcomer("--stack bare")?;
    let [with] = race([Runner::pvelink("pvelink ip, with it", runs)])?;
    figure("added by the silent guest", with - without, "s", target);
    Ok(())
}

pub fn growth() -> Result<()> {
    let [slow] = race([Runner::pvelink("pvelink ip, 200 guests", 7)])?;
    let mut files = fs::read_dir("/var/lib/pvelink")?.flatten().map(|file| file.path());
    let program = files.find(|path| path.to_string_lossy().contains("/node-"));
    let program = program.context("no node program was installed")?;
    let large = peak_megabytes(&program)?;
    for vmid in 220..400 {
        lab::control(&format!("stop {vmid}"))?;
        fs::remove_file(format!("/etc/pve/qemu-server/{vmid}.conf"))?;
    }
    lab::control("refresh")?;
    let [fast] = race([Runner::pvelink("pvelink ip, 20 guests", 7)])?;
    let small = peak_megabytes(&program)?;
    figure("growth of time", slow / fast, "x", AtMost(10.0));
    figure("node program, peak resident with 200 guests", large, "MB", AtMost(20.0));
    figure("node program, peak resident with 20 guests", small, "MB", Target::None);
    figure("growth of memory", large / small, "x", AtMost(10.0));
    let bytes = f64::from(u32::try_from(program.metadata()?.len())?);
    figure("node program, size", bytes / 1e6, "MB", AtMost(2.0));
    Ok(())
}

/// Runs one pass with the installed node program wrapped in GNU time.
fn peak_megabytes(program: &Path) -> Result<f64> {
    let (real, report) = ("/var/lib/pvelink/measured", "/run/peak");
    // It may still be running, and cannot be written to then.
    fs::rename(program, real)?;
    fs::write(report, "")?;
    // No `exec`: pvelink kills the process that it started, and time must outlive that.
    fs::write(
        program,
        format!("#!/bin/sh\n/usr/bin/time -q -f %M -o {report} {real} \"$@\"\nexit\n"),
    )?;
    fs::set_permissions(program, fs::metadata(real)?.permissions())?;
    Runner::pvelink("", 1).once()?;
    let start = Instant::now();
    loop {
        if let Ok(kibibytes) = fs::read_to_string(report)?.trim().parse::<f64>() {
            fs::rename(real, program)?;
            return Ok(kibibytes * 1024.0 / 1e6);
        }
        ensure!(start.elapsed().as_secs() < 30, "the node program did not end with pvelink");
        std::thread::sleep(Duration::from_millis(50));
    }
}
