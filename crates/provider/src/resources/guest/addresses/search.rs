//! Between a guest's address attributes and [`GuestSearch`]: its options, and its notices as
//! diagnostics.

use std::time::Duration;

use pvelink_cluster::addresses::{
    AddressNotice, AddressOptions, AddressPair, GuestSearch, NoAddress, StartListener,
};
use pvelink_cluster::guest::{GuestLabel, GuestState, StartHook};
use pvelink_model::advice::{Hint, Message, SettingHint};
use pvelink_tfplugin::{Call, Diagnostic, Value};

use crate::resources::guest::Guest;
use crate::resources::guest::field::parsed;

/// The hook that has the node listen before the guest starts. `None` if the plan already has the
/// addresses.
pub fn start_hook<G: Guest>(
    resource: &G,
    planned: &Value,
    listener: &StartListener,
) -> Option<StartHook> {
    let hook = || listener.hook(resource.context().clone(), options::<G>(planned));
    planned["ssh_host"].is_unknown().then(hook)
}

/// Waits for the addresses of a guest that has just been created or changed. `has_moved` says
/// whether a NIC, such as `net0`, was on another bridge or VLAN in `prior`.
pub async fn wait<G: Guest>(
    resource: &G,
    guest: &GuestState,
    (prior, planned): (&Value, &Value),
    has_moved: impl Fn(&str) -> bool,
    listener: &StartListener,
    call: &Call,
) -> AddressPair {
    let search = GuestSearch::new(resource.context(), guest, options::<G>(planned));
    let has_moved = search.nic().is_some_and(|nic| has_moved(&nic.to_string()));
    let stale = if has_moved { recorded(prior) } else { [None; 2] };
    let is_required = G::table().is_on(planned, "require_address");
    let notify = |notice| call.report(diagnostic(guest.label(), notice, is_required));
    Box::pin(search.wait(stale, listener.take(), notify)).await
}

/// Checks the addresses in `stored`, without waiting.
pub async fn refresh<G: Guest>(
    resource: &G,
    guest: &GuestState,
    stored: &Value,
    call: &Call,
) -> AddressPair {
    let search = GuestSearch::new(resource.context(), guest, options::<G>(stored));
    let notify = |notice| call.report(diagnostic(guest.label(), notice, false));
    Box::pin(search.refresh(recorded(stored), notify)).await
}

fn options<G: Guest>(arguments: &Value) -> AddressOptions {
    let is_on = |name| G::table().is_on(arguments, name);
    let skips_both = !is_on("define_connection_info");
    let seconds = parsed(G::table().argument(arguments, "agent_timeout"));
    AddressOptions {
        skip_ipv4: skips_both || is_on("skip_ipv4"),
        skip_ipv6: skips_both || is_on("skip_ipv6"),
        wait_for_ipv6: is_on("wait_for_ipv6"),
        strict: is_on("strict_address"),
        port: parsed(&arguments["wait_for_port"]),
        timeout: Duration::from_secs(seconds.unwrap_or(0)),
    }
}

fn recorded(state: &Value) -> AddressPair {
    ["default_ipv4_address", "default_ipv6_address"].map(|name| parsed(&state[name]))
}

/// With `is_required`, a wait that ends without an address is an error and not a warning.
fn diagnostic(guest: GuestLabel, notice: AddressNotice, is_required: bool) -> Diagnostic {
    let is_error = is_required
        && matches!(notice, AddressNotice::Missing { .. } | AddressNotice::PortClosed(_));
    let explained = |what: &str, why| reason(why).prefixed(&format!("{guest} {what}\n"));
    let message = match notice {
        AddressNotice::Missing { ipv6: false, why } => explained("has no address", why),
        AddressNotice::Missing { ipv6: true, why } => explained("has no IPv6 address", why),
        AddressNotice::PortClosed(why) => explained("does not accept on its port", why),
        AddressNotice::Lost(ip, why) => explained(&format!("no longer has the address {ip}"), why),
        AddressNotice::Unchecked(ip, why) => {
            explained(&format!("keeps its last address, {ip}, unchecked"), why)
        }
        AddressNotice::KeptOnNewNetwork(ip) => Message::new(
            format!("{guest} has kept the address {ip} on its new network"),
            "if it belongs to the old one, renew the guest's lease or reboot it",
        ),
    };
    let text = message.worded(wording);
    if is_error { Diagnostic::error(text) } else { Diagnostic::warning(text) }
}

fn reason(why: NoAddress) -> Message {
    match why {
        NoAddress::Reported(Some(problem)) => {
            Message::new(format!("{}: {}", problem.code, problem.message), problem.hint)
        }
        NoAddress::Reported(None) => "".into(),
        NoAddress::NoSource => Message::new(
            "It has no guest agent, and the provider has no SSH login to its node.",
            Hint::from("run `pvelink setup root@NODE`")
                .or("install the agent and set agent = 1")
                .or("set a static ipconfig0"),
        ),
        NoAddress::OtherGuest => Message::new(
            "The node knows another guest by this vmid: its UUID or MAC address is not this one's.",
            "unless it has just been replaced, check that the SSH login and the API URL lead to the same cluster",
        ),
        NoAddress::Failed(message) => message,
    }
}

/// The arguments of a guest's resource and of the provider block.
fn wording(setting: &SettingHint) -> Option<String> {
    Some(match setting {
        SettingHint::Wait => "raise `agent_timeout`".into(),
        SettingHint::Ca => "give `ca` a copy of the node's /etc/pve/pve-root-ca.pem".into(),
        SettingHint::Ssh => "name a node in the provider's `ssh`".into(),
        SettingHint::Subnet(subnet) => format!("add \"{subnet}\" to the provider's `subnets`"),
        _ => return None,
    })
}
