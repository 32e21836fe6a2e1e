//! Measures how each command scales from 100 to 1,000 guests on five nodes. Each size has its own
//! lab.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Goal::{self, AtMost};
use super::provider::{prepare, time_the_provider};
use super::{clear_address_cache, inventory, median, print_result};
use crate::process::RunCommand;
use crate::{lab, workspace};

pub const LABS: &[&str] =
    &["--nodes 5 --prefix 20 --guests 100", "--nodes 5 --prefix 20 --guests 1000"];

const RUNS: u32 = 5;

/// Appends the seconds and the peak in KiB to `usage`.
const TIME: &str = "/usr/bin/time -q -a -o usage -f %e,%M";

const VMS: &str = r#"
variable "nodes" { default = ["pve", "pve2", "pve3", "pve4", "pve5"] }
variable "vms" {}
resource "proxmox_vm_qemu" "web" {
  count       = var.vms
  name        = "vm-${200 + count.index}"
  target_node = var.nodes[count.index % 5]
  lifecycle { ignore_changes = all }
}
output "addresses" {
  value = zipmap(proxmox_vm_qemu.web[*].vmid, proxmox_vm_qemu.web[*].default_ipv4_address)
}
"#;

/// The seconds and peak megabytes of each measured command.
type Usages = BTreeMap<String, [f64; 2]>;

pub fn measure() -> Result<()> {
    let (project, guests) = (prepare()?, lab::real_addresses()?.len());
    let run = |mut command: Command| {
        clear_address_cache();
        command.capture_stdout()
    };
    // The medians of the runs since the last call.
    let usage = |file: &str| {
        let text = fs::read_to_string(project.0.join(file))?;
        fs::remove_file(project.0.join(file))?;
        let column = |index: usize| {
            let cell = |line: &str| line.split(',').nth(index)?.parse::<f64>().ok();
            text.lines().map(cell).collect::<Option<_>>().map(median).context("GNU time's figures")
        };
        anyhow::Ok([column(0)?, column(1)? * 1024.0 / 1e6])
    };
    let timed = |line: &str| project.command(&format!("{TIME} {line}"));
    let mut usages = Usages::new();

    for _ in 0..RUNS {
        lab::check(&run(timed("pvelink ip --format map"))?)?;
    }
    usages.insert("ip".into(), usage("usage")?);
    for _ in 0..RUNS {
        inventory::check(&run(timed("pvelink inventory --list"))?)?;
    }
    usages.insert("inventory".into(), usage("usage")?);

    let mut syncs = project.command("pvelink-lab awx -- sh -ec");
    let sync = format!("{TIME} pvelink awx sync");
    syncs.arg(format!("{sync}; mv usage first; echo ===; {sync}"));
    let printed = run(syncs)?;
    let (first, second) = printed.split_once("===").context("both syncs ran")?;
    ensure!(first.matches("+ host ").count() == guests, "the first sync said:\n{first}");
    ensure!(second.trim().is_empty(), "the second sync said:\n{second}");
    usages.insert("awx sync, the first".into(), usage("first")?);
    usages.insert("awx sync, the second".into(), usage("usage")?);

    let import = |index: usize| {
        format!(
            "import {{\n  to = proxmox_vm_qemu.web[{index}]\n  id = \"${{var.nodes[{}]}}/qemu/{}\"\n}}\n",
            index % 5,
            200 + index
        )
    };
    fs::write(project.0.join("main.tf"), VMS)?;
    fs::remove_file(project.0.join("terraform.tfvars"))?;
    fs::write(project.0.join("imports.tf"), (0..guests).map(import).collect::<String>())?;
    project.terraform(&format!("apply -auto-approve -var vms={guests}"))?;
    fs::remove_file(project.0.join("imports.tf"))?;
    let provider = time_the_provider(&project)?;
    let refresh =
        format!("terraform apply -refresh-only -auto-approve -no-color -var vms={guests}");
    for _ in 0..RUNS {
        let printed = run(timed(&refresh))?;
        ensure!(!printed.contains("Warning"), "the refresh said:\n{printed}");
    }
    lab::check(&project.terraform("output -json addresses")?)?;
    usages.insert("refresh, Terraform".into(), usage("usage")?);
    let [cpu, megabytes] = provider()?;
    usages.insert("refresh, the provider's CPU".into(), [cpu / f64::from(RUNS), megabytes]);
    show(guests, &usages)
}

fn show(guests: usize, usages: &Usages) -> Result<()> {
    for (what, [seconds, megabytes]) in usages {
        print_result(&format!("{guests} guests: {what}"), *seconds, "s", Goal::None);
        print_result("  peak resident", *megabytes, "MB", Goal::None);
    }
    let file = workspace::target().join("scale.json");
    if guests == 100 {
        return Ok(fs::write(file, serde_json::to_vec(usages)?)?);
    }
    let before: Usages = serde_json::from_slice(&fs::read(file)?)?;
    for ((what, large), small) in usages.iter().zip(before.values()) {
        print_result(&format!("growth of time: {what}"), large[0] / small[0], "x", AtMost(10.0));
        print_result("  of memory", large[1] / small[1], "x", AtMost(10.0));
    }
    Ok(())
}
