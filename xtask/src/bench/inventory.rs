//! What an inventory costs beyond the search that it rests on.

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::Target::AtMost;
use super::figure;
use super::race::{Runner, race};
use crate::lab;

pub fn measure() -> Result<()> {
    let name = "pvelink inventory --list";
    let inventory = Runner { name, command: lab::words(name), runs: 11, check };
    let [inventory, ip] = race([inventory, Runner::pvelink("pvelink ip", 11)])?;
    figure("time of pvelink ip", inventory / ip, "x", AtMost(1.2));
    Ok(())
}

pub fn check(output: &str) -> Result<()> {
    let inventory: Value = serde_json::from_str(output)?;
    let hosts = inventory["_meta"]["hostvars"].as_object().context("it has no hosts")?;
    let address = |host: &Value| (host["proxmox_vmid"].to_string(), host["ansible_host"].clone());
    let addresses: Map<String, Value> = hosts.values().map(address).collect();
    lab::check(&serde_json::to_string(&addresses)?).map(drop)
}
