//! The endpoints for a node's version, certificates and network.

use serde_json::{Value, json};

use super::{JsonObject, sdn};
use crate::call::HandlerCall;
use crate::certificates::{CA_FILE, describe};
use crate::cluster::{NodeInterface, PveRelease};
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::PveResult;
use crate::params::text;

pub const CPUS: u64 = 2;

pub fn endpoints(release: PveRelease) -> Vec<ApiEndpoint> {
    #[rustfmt::skip]
    let kinds: &[&str] = match release {
        PveRelease::Eight => &[
            "bridge", "bond", "eth", "alias", "vlan", "OVSBridge", "OVSBond", "OVSPort",
            "OVSIntPort", "vnet", "any_bridge", "any_local_bridge",
        ],
        PveRelease::Nine => &[
            "bridge", "bond", "eth", "alias", "vlan", "fabric", "OVSBridge", "OVSBond", "OVSPort",
            "OVSIntPort", "vnet", "any_bridge", "any_local_bridge", "include_sdn",
        ],
    };
    let endpoints = [
        ApiEndpoint::new("GET /version", |call| Ok(version(call))),
        ApiEndpoint::new("GET /nodes", |call| Ok(index(call))),
        ApiEndpoint::new("GET /nodes/{node}/version", |call| Ok(version(call))),
        ApiEndpoint::new("GET /nodes/{node}/certificates/info", certificates),
        ApiEndpoint::new("GET /nodes/{node}/network", network).params([text("type").one_of(kinds)]),
    ];
    endpoints.map(|endpoint| endpoint.rule(AccessRule::LoggedIn)).into()
}

fn version(call: &HandlerCall) -> Value {
    match call.cluster.release {
        PveRelease::Eight => json!({"release": "8.4", "version": "8.4.21", "repoid": "2606ac85"}),
        PveRelease::Nine => json!({"release": "9.2", "version": "9.2.11", "repoid": "14a22df3"}),
    }
}

pub fn entry(call: &HandlerCall, name: &str) -> Value {
    let is_up = call.sees_online(name);
    let status = if is_up { "online" } else { "offline" };
    let entry =
        json!({"id": format!("node/{name}"), "node": name, "type": "node", "status": status});
    let figures = json!({
        "cpu": 0.25, "maxcpu": CPUS, "mem": 1_u64 << 31, "maxmem": 1_u64 << 34,
        "disk": super::storage::USED, "maxdisk": super::storage::SIZE, "uptime": 3600,
    });
    let shows_figures = is_up && call.has_any_privilege(&format!("/nodes/{name}"), &["Sys.Audit"]);
    entry.with("level", is_up.then_some("")).with_all(if shows_figures {
        figures
    } else {
        Value::Null
    })
}

fn index(call: &HandlerCall) -> Value {
    let names = call.cluster.nodes.iter().map(|node| &node.name);
    names
        .map(|name| entry(call, name).with("ssl_fingerprint", call.cluster.fingerprint(name)))
        .collect()
}

fn certificates(call: &HandlerCall) -> PveResult<Value> {
    let (own, mut entries) = (format!("nodes/{}/", call.node), Vec::new());
    for (folder, name) in [("", CA_FILE), (&own, "pve-ssl.pem"), (&own, "pveproxy-ssl.pem")] {
        let pem = call.cluster.folder.read(&format!("{folder}{name}"))?;
        entries.extend(pem.and_then(|pem| describe(name, &pem)));
    }
    Ok(entries.into())
}

/// Whether the caller may see a bridge. A privilege on one of its VLANs is enough.
pub fn may_see_bridge(call: &HandlerCall, zone: &str, bridge: &str) -> bool {
    let path = format!("/sdn/zones/{zone}/{bridge}");
    let vlans = call.users.acl_paths().filter(|other| other.starts_with(&format!("{path}/")));
    vlans.chain([path.as_str()]).any(|path| call.has_any_privilege(path, &["SDN.Audit", "SDN.Use"]))
}

fn network(call: &HandlerCall) -> PveResult<Value> {
    let (filter, mut entries) = (call.text("type"), Vec::new());
    for (interface, priority) in call.cluster.node(&call.node)?.interfaces.iter().zip(3..) {
        let is_listed = match interface.bridge_ports {
            Some(_) => {
                ["", "include_sdn", "bridge", "any_bridge", "any_local_bridge"].contains(&filter)
                    && may_see_bridge(call, "localnetwork", &interface.name)
            }
            None => ["", "include_sdn", "eth"].contains(&filter),
        };
        entries.extend(is_listed.then(|| show_interface(interface, priority)));
    }
    if ["any_bridge", "include_sdn", "vnet"].contains(&filter) {
        entries.extend(sdn::vnet_interfaces(call)?);
    }
    Ok(entries.into())
}

fn show_interface(interface: &NodeInterface, priority: u32) -> Value {
    let mut entry = json!({
        "iface": interface.name, "type": "eth", "active": 1, "priority": priority,
        "families": ["inet"], "method": "manual", "method6": "manual",
    });
    if let Some(ports) = &interface.bridge_ports {
        entry = entry.with_all(json!({
            "type": "bridge", "autostart": 1, "bridge_ports": ports,
            "bridge_stp": "off", "bridge_fd": "0",
        }));
    }
    if let Some((address, prefix)) = interface.cidr.as_ref().and_then(|cidr| cidr.split_once('/')) {
        entry = entry.with_all(json!({
            "method": "static", "cidr": interface.cidr, "address": address, "netmask": prefix,
        }));
    }
    entry.with("gateway", interface.gateway.as_deref())
}
