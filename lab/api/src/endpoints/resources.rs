//! The cluster-wide lists. Which guests exist is always current; their status lags.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Object, guests, nodes, pools, storage};
use crate::call::Call;
use crate::cluster::{PveRelease, StandInCluster};
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Failure, Result};
use crate::files::guest::Guest;
use crate::files::sections::Section;
use crate::params::{standard, text};
use crate::slots::locked;

/// What pvestatd last reported of each guest, and when.
pub type Statistics = BTreeMap<u32, (Instant, Value)>;

/// How long the last report from a silent node is still shown.
const REPORT_LIFE: Duration = Duration::from_secs(300);

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::new("GET /cluster/resources", index)
            .rule(Rule::Anyone)
            .params([text("type").one_of(&["vm", "storage", "node", "sdn"])]),
        Endpoint::new("GET /cluster/status", |call| Ok(status(call)))
            .rule(Rule::Holds("/", &["Sys.Audit"]))
            .protected(),
        Endpoint::new("GET /cluster/nextid", next_id).rule(Rule::Anyone).params([standard("vmid")]),
    ]
}

impl StandInCluster {
    pub(crate) fn collect_statistics(&self) {
        let mut statistics = locked(&self.statistics);
        statistics.retain(|_, (made, _)| made.elapsed() < REPORT_LIFE);
        let guests = Guest::all(&self.folder).unwrap_or_default();
        for guest in guests.iter().filter(|guest| self.host.is_up(&guest.node)) {
            let Ok(config) = guest.read(&self.folder) else { continue };
            let status = guests::status(self, guest, &config);
            let same = [
                "cpu", "disk", "maxdisk", "maxmem", "mem", "name", "netin", "netout", "status",
                "uptime",
            ];
            let report = same.into_iter().map(|key| (key, status[key].clone())).collect::<Value>();
            let report = report
                .with("memhost", (self.release == PveRelease::Nine).then_some(0))
                .with_all(json!({
                    "maxcpu": status["cpus"], "template": u8::from(config.is_template()),
                    "diskread": 0, "diskwrite": 0,
                }));
            statistics.insert(guest.vmid, (Instant::now(), report));
        }
    }
}

pub fn guest_entry(call: &Call, Guest { node, kind, vmid }: &Guest) -> Value {
    let (kind, report) = (kind.name(), locked(&call.cluster.statistics).get(vmid).cloned());
    let id = format!("{kind}/{vmid}");
    json!({"id": id, "vmid": vmid, "node": node, "type": kind, "status": "unknown"})
        .with_all(report.map(|(_, report)| report).unwrap_or_default())
}

pub fn storage_entry(section: &Section, node: &str) -> Value {
    json!({
        "id": format!("storage/{node}/{}", section.id), "storage": section.id, "node": node,
        "type": "storage", "plugintype": section.kind, "status": "available",
        "shared": u8::from(section.get("shared") == "1"), "content": section.get("content"),
        "maxdisk": storage::SIZE, "disk": storage::USED,
    })
}

/// The zone that stands for a node's own bridges.
fn local_zone(release: PveRelease, node: &str) -> Value {
    json!({"node": node, "status": "ok"}).with_all(match release {
        PveRelease::Eight => {
            json!({"id": format!("sdn/{node}/localnetwork"), "type": "sdn", "sdn": "localnetwork"})
        }
        PveRelease::Nine => json!({
            "id": format!("network/{node}/zone/localnetwork"), "type": "network",
            "network": "localnetwork", "network-type": "zone",
        }),
    })
}

fn index(call: &Call) -> Result<Value> {
    let (cluster, mut entries) = (&call.cluster, Vec::new());
    for id in
        call.users.pools.keys().filter(|id| call.wants("type", "pool") && pools::may_see(call, id))
    {
        entries.push(json!({"id": format!("/pool/{id}"), "pool": id, "type": "pool"}));
    }
    for guest in Guest::all(&cluster.folder)? {
        if call.wants("type", "vm") && guests::may_see(call, &guest) {
            let Ok(config) = guest.read(&cluster.folder) else { continue };
            let pool =
                call.users.pool_of(&guest.vmid.to_string()).filter(|id| pools::may_see(call, id));
            let hastate = crate::vm::ha::state(cluster, guest.vmid);
            let entry = guest_entry(call, &guest).with("pool", pool).with("hastate", hastate);
            entries.push(entry.with("lock", config.get("lock")).with("tags", config.get("tags")));
        }
    }
    for node in cluster.nodes.iter().filter(|_| call.wants("type", "node")) {
        entries.push(nodes::entry(call, &node.name).with("cgroup-mode", Some(2)));
    }
    for section in storage::config(call)?.sections {
        if call.wants("type", "storage")
            && call.may(&format!("/storage/{}", section.id), &["Datastore.Audit"])
        {
            let nodes =
                cluster.nodes.iter().filter(|node| storage::is_enabled(&section, &node.name));
            entries.extend(nodes.map(|node| storage_entry(&section, &node.name)));
        }
    }
    if call.may("/sdn/zones/localnetwork", &["SDN.Audit"]) {
        let zones = cluster.nodes.iter().map(|node| local_zone(cluster.release, &node.name));
        entries.extend(
            zones.filter(|zone| call.wants("type", zone["type"].as_str().unwrap_or_default())),
        );
    }
    Ok(entries.into())
}

fn status(call: &Call) -> Value {
    let cluster = &call.cluster;
    let (size, mut entries) = (cluster.nodes.len(), Vec::new());
    if let Some(name) = cluster.name() {
        // The lab's clusters keep their quorum however many nodes are down.
        entries.push(json!({
            "type": "cluster", "id": "cluster", "name": name,
            "nodes": size, "version": size, "quorate": 1,
        }));
    }
    for (node, number) in cluster.nodes.iter().zip(usize::from(size > 1)..) {
        entries.push(json!({
            "type": "node", "id": format!("node/{}", node.name), "name": node.name,
            "nodeid": number, "ip": node.address, "level": "",
            "local": u8::from(node.name == call.node),
            "online": u8::from(cluster.host.is_listed_online(&node.name)),
        }));
    }
    entries.into()
}

/// Reserves nothing, and answers with a string.
fn next_id(call: &Call) -> Result<Value> {
    let guests = Guest::all(&call.cluster.folder)?;
    let is_free = |vmid: &u32| guests.iter().all(|guest| guest.vmid != *vmid);
    match call.number("vmid") {
        Some(vmid) if !is_free(&vmid) => {
            Err(Failure::parameter("vmid", format!("VM {vmid} already exists")))
        }
        asked => {
            Ok(json!(asked.or_else(|| (100..1_000_000).find(is_free)).map(|vmid| vmid.to_string())))
        }
    }
}
