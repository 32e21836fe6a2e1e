//! Which interface gives a NIC's answer, when the guest has VLAN interfaces on it.

use std::net::IpAddr;

use pvelink_model::advice::SettingHint;
use pvelink_model::text::listed;
use pvelink_model::{PrimaryReason, Problem, ProblemCode};

use super::evidence::{Evidence, InterfaceVerdict};
use crate::Time;
use crate::ipv4::only_v4;

/// How long a wait goes on for an untagged address, once a tagged one with a lease or the default
/// route is there. A booting guest brings its interfaces up within moments of each other.
const SHORT_DELAY: Time = Time::from_secs(2);
/// The same for a tagged address with neither. That looks like a side network, such as for storage,
/// which is up at once while the main interface waits for its lease.
const LONG_DELAY: Time = Time::from_secs(10);

type PrimaryResult = Result<(IpAddr, PrimaryReason), Problem>;

/// `verdicts` has one entry for each interface of a NIC, the untagged one first.
///
/// The untagged address is the answer, unless the user has named a tagged one and not that. Without
/// one it is the tagged address with the best reason, then the default route, then the lowest VLAN.
pub(super) fn choose<'a, 'b>(
    verdicts: &[(&'a Evidence<'b>, InterfaceVerdict)],
) -> (&'a Evidence<'b>, PrimaryResult) {
    let ((untagged, own), tagged) = (&verdicts[0], &verdicts[1..]);
    let usable = tagged.iter().filter(|(evidence, _)| evidence.is_carried);
    let best = usable
        .filter_map(|(evidence, verdict)| Some((*evidence, *verdict.primary.as_ref().ok()?)))
        .min_by_key(|(it, (_, why))| {
            (!is_users_choice(*why), *why, !has_default_route(it), it.view.vlan)
        });
    let has_untagged = !own.addresses.is_empty()
        || own.primary.as_ref().is_err_and(|problem| problem.code == ProblemCode::Ambiguous);
    let is_untagged_named = own.primary.as_ref().is_ok_and(|(_, why)| why.is_strict());
    let is_doubtful =
        matches!(own.primary, Ok((ip, PrimaryReason::Only)) if may_be_tagged(untagged, ip));
    match best {
        Some((evidence, (ip, why)))
            if !has_untagged
                || is_users_choice(why) && !is_untagged_named
                || is_doubtful && has_default_route(evidence) =>
        {
            (evidence, Ok((ip, why)))
        }
        _ if has_untagged => (untagged, own.primary.clone()),
        _ => (untagged, Err(most_useful_problem(verdicts))),
    }
}

fn is_users_choice(why: PrimaryReason) -> bool {
    matches!(why, PrimaryReason::Config | PrimaryReason::Known)
}

fn has_default_route(evidence: &Evidence) -> bool {
    evidence.view.facts.default_route == Some(evidence.view.id())
}

/// When no interface has an answer: the problem of the interface that came closest to one.
fn most_useful_problem(verdicts: &[(&Evidence, InterfaceVerdict)]) -> Problem {
    let problems = verdicts.iter().filter_map(|(evidence, verdict)| {
        let problem = match (evidence.view.vlan.filter(|_| !evidence.is_carried), &verdict.primary)
        {
            (Some(vlan), _) => not_carried(evidence, vlan, &verdict.addresses),
            (None, primary) => primary.clone().err()?,
        };
        let is_bare = verdict.addresses.is_empty() && problem.code == ProblemCode::Silent;
        // A guest that tags a VLAN most likely has its address there.
        Some(((is_bare, is_bare && evidence.view.vlan.is_none(), evidence.view.vlan), problem))
    });
    let best = problems.min_by_key(|(order, _)| *order).map(|(_, problem)| problem);
    best.unwrap_or_else(|| {
        Problem::new(ProblemCode::Silent, "it shows no address").fix(SettingHint::Wait)
    })
}

fn not_carried(evidence: &Evidence, vlan: u16, addresses: &[IpAddr]) -> Problem {
    let id = evidence.view.wire.id;
    let seen = match addresses {
        [] => format!("tags frames with VLAN {vlan}"),
        _ => format!("has {} on VLAN {vlan}", listed(addresses.iter().take(8))),
    };
    let (why, fix) = if evidence.view.wire.segment.vlan == Some(vlan) {
        ("Proxmox tags that VLAN too", format!("remove tag={vlan} from {id}"))
    } else {
        let why = "its bridge port does not carry that VLAN tagged";
        (why, format!("add {vlan} to trunks= in {id}"))
    };
    let message = format!("{id} {seen}, but {why}");
    Problem::new(ProblemCode::Silent, message).fix(fix).fix("stop tagging in the guest")
}

/// How long a wait should go on after it gets this answer from `source`, for an untagged address.
pub(super) fn delay(
    source: &Evidence,
    untagged: &Evidence,
    (ip, why): (IpAddr, PrimaryReason),
    now: Time,
) -> Time {
    match source.view.vlan {
        _ if is_users_choice(why) => Time::ZERO,
        None if why == PrimaryReason::Only && may_be_tagged(source, ip) => LONG_DELAY,
        None => Time::ZERO,
        Some(_) if untagged.view.observations.expects_lease(now) => Time::MAX,
        Some(_) if why == PrimaryReason::Dhcp || has_default_route(source) => SHORT_DELAY,
        Some(_) => LONG_DELAY,
    }
}

/// Linux also answers untagged ARP for an address on a VLAN interface that we know nothing of. That
/// is likely if the address is outside the node's subnet on the untagged segment.
fn may_be_tagged(untagged: &Evidence, ip: IpAddr) -> bool {
    let (view, ranges) = (&untagged.view, untagged.view.ranges);
    (untagged.is_trunk || view.wire.segment.vlan.is_none())
        && ranges.network.node_ipv4_count() > 0
        && only_v4(ip).is_some_and(|ip| !ranges.surely_contains(ip))
}
