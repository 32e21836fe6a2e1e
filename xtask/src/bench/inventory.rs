//! Measures how much longer `pvelink inventory` takes than the address search that it is based on.

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::Goal::AtMost;
use super::print_result;
use super::timing::{TimedCommand, time_commands};
use crate::lab;

pub fn measure() -> Result<()> {
    let name = "pvelink inventory --list";
    let inventory = TimedCommand { name, command: lab::command_line(name), runs: 11, check };
    let [inventory, ip] = time_commands([inventory, TimedCommand::pvelink("pvelink ip", 11)])?;
    print_result("time of pvelink ip", inventory / ip, "x", AtMost(1.2));
    Ok(())
}

pub fn check(output: &str) -> Result<()> {
    let inventory: Value = serde_json::from_str(output)?;
    let hosts = inventory["_meta"]["hostvars"].as_object().context("it has no hosts")?;
    let address = |host: &Value| (host["proxmox_vmid"].to_string(), host["ansible_host"].clone());
    let addresses: Map<String, Value> = hosts.values().map(address).collect();
    lab::check(&serde_json::to_string(&addresses)?).map(drop)
}
