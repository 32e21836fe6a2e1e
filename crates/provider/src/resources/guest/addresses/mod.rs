//! The attributes that have to do with a guest's addresses.

mod search;

use std::net::IpAddr;

use pvelink_tfplugin::Value;

use super::field::Codec::{Count, Flag, Int, Text};
use super::field::Trait::GuidesRefresh;
use super::field::{Field, field};
pub use search::{refresh, start_hook, wait};

pub const ADDRESSES: [&str; 4] =
    ["default_ipv4_address", "default_ipv6_address", "ssh_host", "ssh_port"];

/// The arguments of the search, and its results.
pub fn fields() -> Vec<Field> {
    let switch = |name, about| field(name, Flag, about).default(false);
    let results = [
        field("default_ipv4_address", Text, "Of the first connected NIC. Empty if there is none."),
        field("default_ipv6_address", Text, "Likewise. It is never link-local."),
        field("ssh_host", Text, "The IPv4 address, or else the IPv6 one."),
        field("ssh_port", Text, "`22`, if there is an address."),
    ];
    let arguments = [
        field("define_connection_info", Flag, "False turns the search for addresses off.")
            .default(true)
            .with(GuidesRefresh),
        field("agent_timeout", Int, "Seconds to wait for an address, from the agent or not.")
            .default(90)
            .between(1, 86_400),
        switch("skip_ipv4", "Looks for no IPv4 address, and waits for an IPv6 one."),
        switch("skip_ipv6", "Looks for no IPv6 address."),
        switch("wait_for_ipv6", "Waits for an IPv6 address too."),
        switch("require_address", "Makes it an error if the wait ends with no address."),
        switch(
            "strict_address",
            "Accepts only an address that a lease or the guest's config names, and so never a VIP.",
        )
        .with(GuidesRefresh),
        field("wait_for_port", Count, "Waits until this TCP port accepts on the address.")
            .between(1, 65_535),
    ];
    arguments.into_iter().chain(results.map(Field::computed)).collect()
}

pub fn store(value: &mut Value, [ipv4, ipv6]: [Option<IpAddr>; 2]) {
    let text = |ip: Option<IpAddr>| ip.map(|ip| ip.to_string()).unwrap_or_default();
    let port = if ipv4.or(ipv6).is_some() { "22" } else { "" };
    let texts = [text(ipv4), text(ipv6), text(ipv4.or(ipv6)), port.to_owned()];
    for (name, text) in ADDRESSES.into_iter().zip(texts) {
        // Telmate stores null for some of these, and a refresh should not show that as a change.
        if !(text.is_empty() && value[name].is_null()) {
            value.set(name, text);
        }
    }
}
