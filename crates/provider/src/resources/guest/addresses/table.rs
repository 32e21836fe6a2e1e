//! The arguments of the search for a guest's addresses, and its results.

use std::net::IpAddr;

use pvelink_cluster::addresses::AddressPair;
use pvelink_tfplugin::Value;

use crate::schema::AttributeFlag::UsedByRefresh;
use crate::schema::Codec::{Count, Flag, Int, Text};
use crate::schema::{AttributeName, AttributeSpec, Attributes, attribute, names};

names! { crate::schema::block("", "").attributes(attributes()) =>
    AGENT_TIMEOUT, DEFAULT_IPV4_ADDRESS, DEFAULT_IPV6_ADDRESS, DEFINE_CONNECTION_INFO, REQUIRE_ADDRESS,
    SKIP_IPV4, SKIP_IPV6, SSH_HOST, SSH_PORT, STRICT_ADDRESS, WAIT_FOR_IPV6, WAIT_FOR_PORT,
}

/// The results. A plan makes all of them unknown, or none.
pub const ADDRESSES: [AttributeName; 4] =
    [DEFAULT_IPV4_ADDRESS, DEFAULT_IPV6_ADDRESS, SSH_HOST, SSH_PORT];

pub fn attributes() -> Vec<AttributeSpec> {
    let switch = |name, description| attribute(name, Flag, description).default(false);
    let results = [
        attribute(
            "default_ipv4_address",
            Text,
            "Of the first connected NIC. Empty if there is none.",
        ),
        attribute("default_ipv6_address", Text, "Likewise. It is never link-local."),
        attribute("ssh_host", Text, "The IPv4 address, or else the IPv6 one."),
        attribute("ssh_port", Text, "`22`, if there is an address."),
    ];
    let arguments = [
        attribute("define_connection_info", Flag, "False turns the search for addresses off.")
            .default(true)
            .with(UsedByRefresh),
        attribute("agent_timeout", Int, "Seconds to wait for an address, from the agent or not.")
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
        .with(UsedByRefresh),
        attribute("wait_for_port", Count, "Waits until this TCP port accepts on the address.")
            .between(1, 65_535),
    ];
    arguments.into_iter().chain(results.map(AttributeSpec::computed)).collect()
}

pub fn store(value: &mut Value, [ipv4, ipv6]: AddressPair) {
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
