//! The endpoints for SDN zones, vnets, and the addresses in Proxmox's own IPAM.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{JsonObject, nodes};
use crate::call::HandlerCall;
use crate::cluster::{PveRelease, StandInCluster};
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveError, PveResult, die};
use crate::files::guest::GuestLocation;
use crate::files::sections::{ConfigSection, SectionFile};
use crate::params::{boolean, matches, text};

pub const IPAM_FILE: &str = "sdn/pve-ipam-state.json";
const READ: &[&str] = &["SDN.Audit", "SDN.Allocate"];

pub fn endpoints() -> Vec<ApiEndpoint> {
    // Here every change is applied at once, so these two flags make no difference.
    let states = [boolean("pending"), boolean("running")];
    let endpoints = [
        ApiEndpoint::new("GET /cluster/sdn/zones", zones)
            .params(states.clone())
            .params([text("type")]),
        ApiEndpoint::new("GET /cluster/sdn/vnets", vnets).params(states),
        ApiEndpoint::new("GET /cluster/sdn/ipams/{ipam}/status", allocations).protected(),
    ];
    endpoints.map(|endpoint| endpoint.rule(AccessRule::LoggedIn)).into()
}

fn config(cluster: &StandInCluster, name: &str) -> PveResult<SectionFile> {
    Ok(SectionFile::read(&cluster.folder, &format!("sdn/{name}.cfg"))?)
}

fn may_see(call: &HandlerCall, zone: &str, vnet: &str) -> bool {
    call.has_any_privilege(&format!("/sdn/zones/{zone}/{vnet}"), READ)
}

fn zones(call: &HandlerCall) -> PveResult<Value> {
    let zones = config(&call.cluster, "zones")?;
    let is_listed = |it: &&ConfigSection| {
        call.has_any_privilege(&format!("/sdn/zones/{}", it.id), READ)
            && call.filter_matches("type", &it.kind)
    };
    Ok(zones.sections.iter().filter(is_listed).map(|zone| zones.show(zone, "zone")).collect())
}

fn vnets(call: &HandlerCall) -> PveResult<Value> {
    let vnets = config(&call.cluster, "vnets")?;
    let listed = vnets.sections.iter().filter(|vnet| may_see(call, vnet.get("zone"), &vnet.id));
    Ok(listed.map(|vnet| vnets.show(vnet, "vnet")).collect())
}

pub fn is_vnet(cluster: &StandInCluster, name: &str) -> PveResult<bool> {
    Ok(config(cluster, "vnets")?.find(name).is_some())
}

/// The vnets as a node's network list shows them.
pub fn vnet_interfaces(call: &HandlerCall) -> PveResult<Vec<Value>> {
    let zones = config(&call.cluster, "zones")?;
    let entry = |vnet: &ConfigSection| {
        let zone = zones.find(vnet.get("zone")).filter(|zone| zone.is_on(&call.node))?;
        nodes::may_see_bridge(call, &zone.id, &vnet.id).then(|| {
            json!({
                "iface": vnet.id, "type": "vnet", "active": "1",
                "comments": vnet.values.get("alias"),
                "ipam": u8::from(!zone.get("ipam").is_empty()),
                "vlanaware": u8::from(vnet.get("vlanaware") == "1"),
            })
        })
    };
    Ok(config(&call.cluster, "vnets")?.sections.iter().filter_map(entry).collect())
}

fn database(cluster: &StandInCluster) -> PveResult<Value> {
    let text = cluster.folder.read(IPAM_FILE)?.unwrap_or_else(|| "{}".into());
    serde_json::from_str(&text).map_err(|error| PveError::new(500, error))
}

/// The zone and range in a subnet's id, such as `zone-192.0.2.0-24`.
fn zone_and_cidr(subnet: &ConfigSection) -> (&str, String) {
    let (zone, range) = subnet.id.split_once('-').unwrap_or_default();
    (zone, range.replace('-', "/"))
}

fn allocations(call: &HandlerCall) -> PveResult<Value> {
    if call.text("ipam") != "pve" {
        let line = if call.cluster.release == PveRelease::Eight { 302 } else { 319 };
        die!(
            "Currently only PVE IPAM is supported! \
             at /usr/share/perl5/PVE/API2/Network/SDN/Ipams.pm line {line}."
        );
    }
    let (zones, database) = (config(&call.cluster, "zones")?, database(&call.cluster)?);
    let mut entries = Vec::new();
    for subnet in config(&call.cluster, "subnets")?.sections {
        let ((zone, range), vnet) = (zone_and_cidr(&subnet), subnet.get("vnet"));
        let is_managed = zones
            .find(zone)
            .is_some_and(|it| it.get("ipam") == "pve" && !it.get("dhcp").is_empty());
        let addresses = database["zones"][zone]["subnets"][&range]["ips"].as_object();
        for (ip, entry) in
            addresses.filter(|_| is_managed && may_see(call, zone, vnet)).into_iter().flatten()
        {
            let vmid = entry["vmid"].as_str().and_then(|vmid| vmid.parse::<u32>().ok());
            let entry = entry
                .clone()
                .with("vmid", vmid.filter(|_| call.cluster.release == PveRelease::Nine));
            entries.push(
                entry.with_all(json!({"ip": ip, "zone": zone, "vnet": vnet, "subnet": range})),
            );
        }
    }
    Ok(entries.into())
}

/// Records an address for a guest's NIC in the first subnet, as creating the NIC there would.
pub fn allocate(
    cluster: &StandInCluster,
    guest: &GuestLocation,
    nic: &str,
    ip: IpAddr,
) -> PveResult<()> {
    let guest_config = guest.read(&cluster.folder)?;
    let mut values = guest_config.get(nic).unwrap_or_default().split([',', '=']);
    let Some(mac) = values.find(|value| matches("([[:xdigit:]]{2}:){5}[[:xdigit:]]{2}", value))
    else {
        die!("guest {} has no {nic}", guest.vmid);
    };
    let subnets = config(cluster, "subnets")?;
    let Some((zone, range)) = subnets.sections.first().map(zone_and_cidr) else {
        die!("there is no subnet")
    };
    let name = guest_config.get(guest.kind.choose("name", "hostname"));
    let entry = json!({"mac": mac, "vmid": guest.vmid.to_string()}).with("hostname", name);
    let mut database = database(cluster)?;
    database["zones"][zone]["subnets"][range]["ips"][ip.to_string()] = entry;
    Ok(cluster.folder.write(IPAM_FILE, &database.to_string())?)
}
