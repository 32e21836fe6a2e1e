//! `cargo xtask demo`: nine guests with DHCP addresses and no agent, found over SSH.

use anyhow::Result;

use crate::install::Needs;
use crate::lab;
use crate::process::{Run, cargo};

pub fn run() -> Result<()> {
    Needs::LAB.install()?;
    cargo("build --locked -p pvelink -p pvelink-lab").run()?;
    eprintln!("Starting a lab: a node with sshd, and nine guests that have leases and no agent.");
    lab::enter("--guests 9", None, "debug", &["demo"])
}

pub fn in_lab() -> Result<()> {
    eprintln!("\n$ export PVELINK_SSH={}", std::env::var("PVELINK_SSH")?);
    lab::words("pvelink ip").run()?;
    eprintln!("\n$ pvelink ip --format map");
    let map = lab::words("pvelink ip --format map").read()?;
    println!("{map}");
    println!("All {} addresses are the ones that the guests really hold.", lab::check(&map)?.len());
    Ok(())
}
