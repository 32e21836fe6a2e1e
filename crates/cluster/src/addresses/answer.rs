//! From each node's reports to the answer: what only the whole cluster shows, and the caller's rules.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use pvelink_model::text::listed;
use pvelink_model::{Code, GuestReport, Mac, NicReport, NodeName, Primary, Problem, Segment, Vmid};

use super::Request;

/// A segment, with its node if it does not leave that node.
type Place = (Option<Segment>, Option<NodeName>);

fn place(report: &GuestReport, nic: &NicReport) -> Place {
    (nic.segment(), nic.host_only.then(|| report.guest.node.clone()))
}

/// The guests that have answered for each address.
fn holders(reports: &[GuestReport]) -> BTreeMap<(Place, IpAddr), Vec<Vmid>> {
    let mut holders = BTreeMap::<(Place, IpAddr), Vec<Vmid>>::new();
    for report in reports {
        for nic in &report.nics {
            for address in nic.addresses.iter().filter(|address| address.verified) {
                holders
                    .entry((place(report, nic), address.ip))
                    .or_default()
                    .push(report.guest.vmid);
            }
        }
    }
    holders
}

/// Applies conflicts and `strict`. A report then has a problem exactly if it has no answer.
pub(super) fn compose(mut reports: Vec<GuestReport>, request: &Request) -> Vec<GuestReport> {
    let holders = holders(&reports);
    for report in &mut reports {
        for ipv6 in [false, true] {
            let Some(problem) = objection(report, ipv6, &holders, request.strict) else { continue };
            report.clear_address(ipv6);
            if ipv6 == request.question.ipv6 {
                report.problem = Some(problem);
            }
        }
    }
    reports
}

fn objection(
    report: &GuestReport,
    ipv6: bool,
    holders: &BTreeMap<(Place, IpAddr), Vec<Vmid>>,
    strict: bool,
) -> Option<Problem> {
    let nic = report.chosen_nic()?;
    let primary = nic.primary(ipv6)?;
    let holders = holders.get(&(place(report, nic), primary.ip)).into_iter().flatten();
    let others: Vec<&Vmid> = holders.filter(|vmid| **vmid != report.guest.vmid).collect();
    if !others.is_empty() {
        return Some(Problem::conflict(primary.ip, &format!("guest {}", listed(others))));
    }
    let is_refused = strict
        && report.address(ipv6).is_some()
        && !primary.primary.is_some_and(Primary::is_strict);
    is_refused.then(|| {
        let (ip, nic) = (primary.ip, nic.id.0);
        let message = format!("it has {ip}, but only on its own word, and that could be a VIP; --strict needs it in ipconfig{nic} or --known, or a lease seen by --wait");
        Problem::new(Code::Ambiguous, message)
    })
}

/// Fills in unverified addresses, if they were asked for. This comes last: they never end a wait.
pub(super) fn finish(mut reports: Vec<GuestReport>, request: &Request) -> Vec<GuestReport> {
    let holders = holders(&reports);
    let has_nothing_better = |report: &&mut GuestReport| {
        let code = report.problem.as_ref().map(|problem| problem.code);
        request.unverified
            && matches!(
                code,
                Some(Code::Stopped | Code::Silent | Code::Unverified | Code::NodeUnreachable)
            )
    };
    for report in reports.iter_mut().filter(has_nothing_better) {
        let addresses = report.chosen_nic().into_iter().flat_map(|nic| &nic.addresses);
        let mut candidates =
            addresses.filter(|address| address.ip.is_ipv6() == request.question.ipv6);
        if let (Some(&only), None) = (candidates.next(), candidates.next()) {
            let segment = report.chosen_nic().and_then(NicReport::segment);
            match holders.iter().find(|(((own, _), ip), _)| (own, *ip) == (&segment, only.ip)) {
                None => report.set_address(only.ip),
                Some((_, vmids)) => {
                    let message = format!(
                        "it should have {}, but guest {} answers for that; give each its own",
                        only.ip,
                        listed(vmids)
                    );
                    report.problem = Some(Problem::new(Code::Conflict, message));
                }
            }
        }
    }
    reports
}

/// An error of several lines, as the one line of a guest's problem.
pub(super) fn unreachable(error: &impl Display) -> Problem {
    let message =
        error.to_string().replace("\nfix: ", "; ").replace("\n  ", ": ").replace('\n', " ");
    Problem::new(Code::NodeUnreachable, message)
}

/// Running guests that have one MAC on one segment. Each still gets its own address, but the
/// bridge will deliver their traffic to either.
pub fn shared_macs(reports: &[GuestReport]) -> Vec<(Mac, Vec<Vmid>)> {
    let mut users = BTreeMap::<(Place, Mac), Vec<Vmid>>::new();
    for report in reports.iter().filter(|report| report.status == pvelink_model::Status::Running) {
        for nic in &report.nics {
            users.entry((place(report, nic), nic.mac)).or_default().push(report.guest.vmid);
        }
    }
    users
        .into_iter()
        .filter(|(_, vmids)| vmids.len() > 1)
        .map(|((_, mac), vmids)| (mac, vmids))
        .collect()
}
