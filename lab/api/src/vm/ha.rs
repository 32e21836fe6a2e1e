//! High availability. A request for a managed VM only tells the manager, which acts a while later.

use std::time::Duration;

use serde_json::{Value, json};

use super::Vm;
use crate::call::Call;
use crate::cluster::{PveRelease, StandInCluster};
use crate::endpoint::{Endpoint, Rule};
use crate::endpoints::power;
use crate::failure::{Failure, Result, die};
use crate::files::guest::Guest;
use crate::files::sections::{Section, Sections};
use crate::params::{Format, boolean, count, text};
use crate::tasks::Task;

const FILE: &str = "ha/resources.cfg";
const KEYS: [&str; 5] = ["comment", "group", "max_relocate", "max_restart", "state"];

/// The real manager takes ten seconds and more.
const REACTION: Duration = Duration::from_millis(400);

pub fn endpoints(release: PveRelease) -> Vec<Endpoint> {
    let (read, write) = (Rule::Holds("/", &["Sys.Audit"]), Rule::Holds("/", &["Sys.Console"]));
    let settings = [
        text("comment"),
        text("group").format(Format::ConfigId),
        count("max_relocate"),
        count("max_restart"),
        text("state").one_of(&["started", "stopped", "enabled", "disabled", "ignored"]),
    ];
    let kind = text("type").one_of(&["ct", "vm"]);
    vec![
        Endpoint::new("GET /cluster/ha/resources", index).rule(read).params([kind.clone()]),
        Endpoint::new("GET /cluster/ha/resources/{sid}", show).rule(read),
        Endpoint::new("POST /cluster/ha/resources", create)
            .rule(write)
            .params(settings.clone())
            .params([text("sid").required(), kind]),
        Endpoint::new("PUT /cluster/ha/resources/{sid}", update)
            .rule(write)
            .params(settings)
            .params([text("delete"), text("digest")]),
        Endpoint::new("DELETE /cluster/ha/resources/{sid}", delete)
            .rule(write)
            .params((release == PveRelease::Nine).then(|| boolean("purge"))),
    ]
}

pub fn resource(cluster: &StandInCluster, vmid: u32) -> Option<Section> {
    let all = Sections::read(&cluster.folder, FILE).ok()?.sections;
    all.into_iter().find(|it| it.id == vmid.to_string())
}

pub fn manages(cluster: &StandInCluster, vmid: u32) -> bool {
    resource(cluster, vmid).is_some_and(|it| it.get("state") != "ignored")
}

/// The state that is asked of a resource.
pub fn state(cluster: &StandInCluster, vmid: u32) -> Option<String> {
    resource(cluster, vmid).map(|it| match it.get("state") {
        "" | "enabled" => "started".into(),
        state => state.into(),
    })
}

/// What a guest's status says under `ha`.
pub fn status(cluster: &StandInCluster, vmid: u32) -> Value {
    let Some(resource) = resource(cluster, vmid).filter(|_| manages(cluster, vmid)) else {
        return json!({"managed": 0});
    };
    json!({"managed": 1, "state": state(cluster, vmid), "group": resource.values.get("group")})
}

fn change(
    cluster: &StandInCluster,
    edit: impl FnOnce(&mut Vec<Section>) -> Result<()>,
) -> Result<()> {
    let _lock = cluster.lock("domain-ha", false);
    let mut config = Sections::read(&cluster.folder, FILE)?;
    edit(&mut config.sections)?;
    Ok(config.write(&cluster.folder, FILE)?)
}

pub fn forget(cluster: &StandInCluster, vmid: u32) -> Result<()> {
    change(cluster, |all| {
        all.retain(|it| it.id != vmid.to_string());
        Ok(())
    })
}

fn set(cluster: &StandInCluster, vmid: u32, edit: impl FnOnce(&mut Section)) -> Result<()> {
    change(cluster, |all| {
        let Some(resource) = all.iter_mut().find(|it| it.id == vmid.to_string()) else {
            die!("no such resource 'vm:{vmid}'");
        };
        edit(resource);
        Ok(())
    })
}

/// Answers a request to `start` or `stop` a managed VM.
pub fn request(call: &Call, verb: &'static str) -> Value {
    call.fork(&format!("ha{verb}"), move |call, task| {
        let (vmid, state) = (call.vm().vmid, if verb == "start" { "started" } else { "stopped" });
        task.log(format!("Requesting HA {verb} for VM {vmid}"));
        set(&call.cluster, vmid, |it| drop(it.values.insert("state".into(), state.into())))?;
        enforce(call, vmid);
        Ok(())
    })
}

/// Has the manager do something, in a task of its own.
pub fn later(
    call: &Call,
    kind: &str,
    work: impl FnOnce(&Call, &Task) -> Result<()> + Send + 'static,
) {
    Call { fault: None, user: "root@pam".into(), ..call.clone() }.fork(kind, |call, task| {
        std::thread::sleep(REACTION);
        work(call, task)
    });
}

fn enforce(call: &Call, vmid: u32) {
    later(call, "ha", move |call, task| {
        let _lock = task.lock(&Vm { vmid, ..call.vm() }.lock_file())?;
        let guest = find(call, vmid)?;
        let vm = Vm::of(&call.cluster, &guest);
        match (state(vm.cluster, vmid).as_deref(), vm.is_running()) {
            (Some("started"), false) => power::boot(task, &guest, vm.load_as(guest.kind)?),
            (Some("stopped" | "disabled"), true) => {
                power::halt(task, &guest, vm.load_as(guest.kind)?)
            }
            _ => Ok(()),
        }
    });
}

fn find(call: &Call, vmid: u32) -> Result<Guest> {
    let found = Guest::all(&call.cluster.folder)?.into_iter().find(|it| it.vmid == vmid);
    found
        .ok_or_else(|| Failure::new(500, format!("resource 'vm:{vmid}' does not exist in cluster")))
}

fn named(call: &Call) -> Result<u32> {
    let sid = call.text("sid");
    let Ok(vmid) = sid.trim_start_matches("vm:").trim_start_matches("ct:").parse() else {
        die!("unable to parse service id '{sid}'");
    };
    Ok(vmid)
}

fn entry(config: &Sections, resource: &Section) -> Value {
    let mut entry = config.show(resource, "sid");
    entry["sid"] = format!("{}:{}", resource.kind, resource.id).into();
    entry
}

fn index(call: &Call) -> Result<Value> {
    let config = Sections::read(&call.cluster.folder, FILE)?;
    let listed = config.sections.iter().filter(|it| call.wants("type", &it.kind));
    Ok(listed.map(|resource| entry(&config, resource)).collect())
}

fn show(call: &Call) -> Result<Value> {
    let (config, vmid) = (Sections::read(&call.cluster.folder, FILE)?, named(call)?);
    let Some(resource) = config.find(&vmid.to_string()) else {
        die!("no such resource 'vm:{vmid}'")
    };
    Ok(entry(&config, resource))
}

fn settings(call: &Call) -> impl Iterator<Item = (String, String)> {
    KEYS.into_iter().filter_map(|key| Some((key.into(), call.get(key)?.into())))
}

/// On 9 groups have given way to rules, unless some are left from an upgrade.
fn check_group(call: &Call, must_exist: bool) -> Result<()> {
    let Some(group) = call.get("group") else { return Ok(()) };
    let groups = Sections::read(&call.cluster.folder, "ha/groups.cfg")?;
    if call.cluster.release == PveRelease::Nine && groups.sections.is_empty() {
        die!("invalid parameter 'group': ha groups have been migrated to rules");
    } else if must_exist && groups.find(group).is_none() {
        die!("HA group '{group}' does not exist");
    }
    Ok(())
}

fn create(call: &Call) -> Result<Value> {
    let vmid = named(call)?;
    check_group(call, false)?;
    let kind = find(call, vmid)?.kind.choose("vm", "ct");
    change(&call.cluster, |all| {
        if all.iter().any(|it| it.id == vmid.to_string()) {
            die!("create resource failed: resource ID '{kind}:{vmid}' already defined");
        }
        all.push(Section {
            kind: kind.into(),
            id: vmid.to_string(),
            values: settings(call).collect(),
        });
        Ok(())
    })?;
    enforce(call, vmid);
    Ok(Value::Null)
}

fn update(call: &Call) -> Result<Value> {
    let vmid = named(call)?;
    check_group(call, true)?;
    let updated = set(&call.cluster, vmid, |resource| {
        resource.values.extend(settings(call));
        resource.values.retain(|key, _| call.list("delete").all(|it| it != key));
    });
    updated.map_err(|failure| failure.during("update resource failed"))?;
    enforce(call, vmid);
    Ok(Value::Null)
}

fn delete(call: &Call) -> Result<Value> {
    let vmid = named(call)?;
    if resource(&call.cluster, vmid).is_none() {
        die!("cannot delete service 'vm:{vmid}', not HA managed!");
    }
    forget(&call.cluster, vmid).map(|()| Value::Null)
}
