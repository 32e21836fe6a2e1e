//! Shutting down and rebooting, which need the guest's consent.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::ha;
use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::endpoints::power;
use crate::failure::{Result, die};
use crate::params::{boolean, count};
use crate::slots::locked;
use crate::tasks::Task;

pub fn endpoints() -> Vec<Endpoint> {
    let endpoints = [
        Endpoint::new("POST /nodes/{node}/qemu/{vmid}/status/shutdown", shutdown)
            .params(["forceStop", "keepActive", "skiplock"].map(boolean)),
        Endpoint::new("POST /nodes/{node}/qemu/{vmid}/status/reboot", reboot),
    ];
    let rule = Rule::Holds("/vms/{vmid}", &["VM.PowerMgmt"]);
    endpoints.map(|endpoint| endpoint.rule(rule).params([count("timeout")])).into()
}

fn shutdown(call: &Call) -> Result<Value> {
    call.refuse_unless_root("skiplock")?;
    call.refuse_unless_root("keepActive")?;
    if ha::manages(&call.cluster, call.vm().vmid) {
        return Ok(ha::request(call, "stop"));
    }
    Ok(call.fork("qmshutdown", |call, task| {
        let _lock = task.lock(&call.vm().lock_file())?;
        power_down(call, task)
    }))
}

fn reboot(call: &Call) -> Result<Value> {
    if !call.vm().is_running() {
        die!("VM {} not running", call.vm().vmid);
    }
    Ok(call.fork("qmreboot", |call, task| {
        let _lock = task.lock(&call.vm().lock_file())?;
        power_down(call, task)?;
        // The start is a task of its own, so this one ends while the VM is still off.
        let start = |call: &Call, task: &Task| {
            let _lock = task.lock(&call.vm().lock_file())?;
            power::boot(task, &call.vm().guest(), call.vm().load()?)
        };
        Call { fault: None, user: "root@pam".into(), ..call.clone() }.fork("qmstart", start);
        Ok(())
    }))
}

fn power_down(call: &Call, task: &Task) -> Result<()> {
    let (vm, memory) = (call.vm(), &call.cluster.vms);
    let config = vm.load()?;
    call.check_lock(&config)?;
    if vm.is_running() && locked(memory).deaf.contains(&vm.vmid) {
        let deadline = Instant::now() + vm.cluster.wait(call.number("timeout").unwrap_or(60));
        locked(memory).shutting_down.insert(vm.vmid);
        while Instant::now() < deadline && locked(memory).shutting_down.contains(&vm.vmid) {
            std::thread::sleep(Duration::from_millis(10));
        }
        if !locked(memory).shutting_down.remove(&vm.vmid) {
            die!("received interrupt");
        } else if !call.is_set("forceStop") {
            die!("VM quit/powerdown failed - got timeout");
        }
        task.log("VM still running - terminating now with SIGTERM");
    }
    power::halt(task, &vm.guest(), config)
}
