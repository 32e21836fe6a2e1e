//! The endpoints for cluster-wide lists. The set of guests is always current, but their status
//! lags.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{JsonObject, guests, nodes, pools, storage};
use crate::call::HandlerCall;
use crate::cluster::{PveRelease, StandInCluster};
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult};
use crate::files::guest::GuestLocation;
use crate::files::sections::ConfigSection;
use crate::locks::lock_mutex;
use crate::params::{standard, text};

/// What pvestatd last reported of each guest, and when.
pub type StatusCache = BTreeMap<u32, (Instant, Value)>;

/// How long a guest's last status is still shown after its node has stopped reporting.
const STATUS_MAX_AGE: Duration = Duration::from_secs(300);

pub fn endpoints() -> Vec<ApiEndpoint> {
    vec![
        ApiEndpoint::new("GET /cluster/resources", index)
            .rule(AccessRule::LoggedIn)
            .params([text("type").one_of(&["vm", "storage", "node", "sdn"])]),
        ApiEndpoint::new("GET /cluster/status", |call| Ok(status(call)))
            .rule(AccessRule::AnyPrivilege("/", &["Sys.Audit"]))
            .protected(),
        ApiEndpoint::new("GET /cluster/nextid", next_id)
            .rule(AccessRule::LoggedIn)
            .params([standard("vmid")]),
    ]
}

impl StandInCluster {
    pub(crate) fn collect_statistics(&self) {
        let mut statistics = lock_mutex(&self.statistics);
        statistics.retain(|_, (collected_at, _)| collected_at.elapsed() < STATUS_MAX_AGE);
        let guests = GuestLocation::all(&self.folder).unwrap_or_default();
        for guest in guests.iter().filter(|guest| self.backend.is_up(&guest.node)) {
            let Ok(config) = guest.read(&self.folder) else { continue };
            let status = guests::status(self, guest, &config);
            let copied_keys = [
                "cpu", "disk", "maxdisk", "maxmem", "mem", "name", "netin", "netout", "status",
                "uptime",
            ];
            let report =
                copied_keys.into_iter().map(|key| (key, status[key].clone())).collect::<Value>();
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

pub fn guest_entry(
    call: &HandlerCall,
    GuestLocation { node, kind, vmid }: &GuestLocation,
) -> Value {
    let (kind, report) = (kind.name(), lock_mutex(&call.cluster.statistics).get(vmid).cloned());
    let id = format!("{kind}/{vmid}");
    json!({"id": id, "vmid": vmid, "node": node, "type": kind, "status": "unknown"})
        .with_all(report.map(|(_, report)| report).unwrap_or_default())
}

pub fn storage_entry(section: &ConfigSection, node: &str) -> Value {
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

fn index(call: &HandlerCall) -> PveResult<Value> {
    let (cluster, mut entries) = (&call.cluster, Vec::new());
    for id in call
        .users
        .pools
        .keys()
        .filter(|id| call.filter_matches("type", "pool") && pools::may_see(call, id))
    {
        entries.push(json!({"id": format!("/pool/{id}"), "pool": id, "type": "pool"}));
    }
    for guest in call.known_guests()? {
        if call.filter_matches("type", "vm") && guests::may_see(call, &guest) {
            let Ok(config) = guest.read(&cluster.folder) else { continue };
            let pool =
                call.users.pool_of(&guest.vmid.to_string()).filter(|id| pools::may_see(call, id));
            let hastate = crate::vm::ha::state(cluster, guest.vmid);
            let entry = guest_entry(call, &guest).with("pool", pool).with("hastate", hastate);
            entries.push(entry.with("lock", config.get("lock")).with("tags", config.get("tags")));
        }
    }
    for node in cluster.nodes.iter().filter(|_| call.filter_matches("type", "node")) {
        entries.push(nodes::entry(call, &node.name).with("cgroup-mode", Some(2)));
    }
    for section in storage::config(call)?.sections {
        if call.filter_matches("type", "storage")
            && call.has_any_privilege(&format!("/storage/{}", section.id), &["Datastore.Audit"])
        {
            let nodes =
                cluster.nodes.iter().filter(|node| storage::is_enabled(&section, &node.name));
            entries.extend(nodes.map(|node| storage_entry(&section, &node.name)));
        }
    }
    if call.has_any_privilege("/sdn/zones/localnetwork", &["SDN.Audit"]) {
        let zones = cluster.nodes.iter().map(|node| local_zone(cluster.release, &node.name));
        entries.extend(
            zones.filter(|zone| {
                call.filter_matches("type", zone["type"].as_str().unwrap_or_default())
            }),
        );
    }
    Ok(entries.into())
}

fn status(call: &HandlerCall) -> Value {
    let cluster = &call.cluster;
    let (size, mut entries) = (cluster.nodes.len(), Vec::new());
    if let Some(name) = cluster.name() {
        // A node that is down costs no quorum, as if the cluster had a QDevice.
        entries.push(json!({
            "type": "cluster", "id": "cluster", "name": name,
            "nodes": size, "version": size, "quorate": u8::from(call.has_quorum()),
        }));
    }
    for (node, number) in cluster.nodes.iter().zip(usize::from(size > 1)..) {
        entries.push(json!({
            "type": "node", "id": format!("node/{}", node.name), "name": node.name,
            "nodeid": number, "ip": node.address, "level": "",
            "local": u8::from(node.name == call.node),
            "online": u8::from(call.sees_online(&node.name)),
        }));
    }
    entries.into()
}

/// Returns a free vmid as a string, and does not reserve it.
fn next_id(call: &HandlerCall) -> PveResult<Value> {
    let guests = call.known_guests()?;
    let is_free = |vmid: &u32| guests.iter().all(|guest| guest.vmid != *vmid);
    match call.number("vmid") {
        Some(vmid) if !is_free(&vmid) => {
            Err(PveError::parameter("vmid", format!("VM {vmid} already exists")))
        }
        asked => {
            Ok(json!(asked.or_else(|| (100..1_000_000).find(is_free)).map(|vmid| vmid.to_string())))
        }
    }
}
