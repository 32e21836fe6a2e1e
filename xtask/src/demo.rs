//! `cargo xtask demo`: from an empty node to nine VMs with DHCP, no agent, and known addresses.

use anyhow::Result;

use crate::install::{Prerequisites, hashicorp};
use crate::process::{RunCommand, cargo};
use crate::terraform::ExampleProject;
use crate::{lab, workspace};

pub fn run() -> Result<()> {
    Prerequisites { tools: &[hashicorp::TERRAFORM], ..Prerequisites::LAB }.install()?;
    cargo("build --locked -p pvelink -p pvelink-lab").run()?;
    eprintln!("Starting a lab: a node with sshd, a stand-in for its API, and one template.");
    lab::enter("--guests 0", None, &workspace::target().join("debug"), &["demo"])
}

pub fn in_lab() -> Result<()> {
    eprintln!("\n$ export PVELINK_SSH={}", std::env::var("PVELINK_SSH")?);
    lab::command_line("pvelink setup").run()?;
    let project = ExampleProject::clones()?;
    project.command("pvelink provider install").run()?;
    eprintln!("\n$ cd examples/clones; terraform init; terraform apply");
    project.terraform("init")?;
    let applied = project.terraform("apply -auto-approve -no-color")?;
    let results = applied.lines().skip_while(|line| !line.contains("Creation complete"));
    results.for_each(|line| println!("{line}"));
    project.command("pvelink ip").run()?;
    let checked = lab::check(&project.terraform("output -json addresses")?)?;
    println!("All {} addresses are the ones that the guests really hold.", checked.len());
    Ok(())
}
