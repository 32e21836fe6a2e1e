//! Turning what a guest answered into its report.

mod evidence;
mod ipv4;
mod ipv6;
mod placement;
mod trunk;

use pvelink_model::{Address, AddressSource, GuestReport};

use crate::Time;
pub(crate) use evidence::Evidence;
use evidence::InterfaceVerdict;

/// Fills `report` in. Its problem is that of the family asked for. Returns for how long a wait
/// should go on after it first gets this answer, in case a better one comes.
pub(crate) fn fill(report: &mut GuestReport, all: &[Evidence], now: Time) -> Time {
    let mut delay = Time::ZERO;
    for nic in all.chunk_by(|a, b| a.view.wire.id == b.view.wire.id) {
        let view = &nic[0].view;
        for is_ipv6 in [false, true].into_iter().filter(|ipv6| !ipv6 || view.facts.wants_ipv6) {
            let decide =
                |it| if is_ipv6 { ipv6::decide(it, now) } else { ipv4::decide(it, all, now) };
            let verdicts: Vec<(&Evidence, InterfaceVerdict)> =
                nic.iter().map(|it| (it, decide(it))).collect();
            let (source, answer) = trunk::choose(&verdicts);
            let listed = report.nics.iter_mut().find(|listed| listed.id == view.wire.id);
            let Some(listed) = listed else { continue };
            for (evidence, verdict) in verdicts.iter().filter(|(it, _)| it.is_carried) {
                let vlan = evidence.view.vlan;
                let primary = answer.as_ref().ok().filter(|_| vlan == source.view.vlan);
                for &ip in &verdict.addresses {
                    let primary = primary.filter(|(own, _)| *own == ip).map(|(_, why)| *why);
                    let source = AddressSource::Probe;
                    listed.add(Address { ip, vlan, source, verified: true, primary });
                }
            }
            let is_asked_for = is_ipv6 == view.facts.wants_ipv6;
            match answer {
                _ if !view.is_chosen() => {}
                Ok((ip, why)) => {
                    report.set_address(ip);
                    if is_asked_for {
                        delay = trunk::delay(source, &nic[0], (ip, why), now);
                    }
                }
                Err(problem) if is_asked_for => report.problem = Some(problem),
                Err(_) => {}
            }
        }
    }
    delay
}
