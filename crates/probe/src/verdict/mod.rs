//! From what a guest answered to what is said about it.

mod ipv4;
mod ipv6;

use std::net::IpAddr;

use pvelink_model::{Address, Code, GuestReport, Primary, Problem, Source};

use crate::Time;
use crate::nic::{Cut, Nic, View};

/// A NIC at the end of a pass.
pub(crate) struct Witness<'a> {
    pub nic: &'a Nic,
    pub view: View<'a>,
}

/// One NIC's addresses of one family, and its primary or why it has none.
struct Verdict {
    addresses: Vec<IpAddr>,
    primary: Result<(IpAddr, Primary), Problem>,
}

/// Fills `report` in. Its problem is that of the family asked for.
pub(crate) fn fill(report: &mut GuestReport, witnesses: &[Witness], wants_ipv6: bool, now: Time) {
    for witness in witnesses {
        let ipv6 = witness.nic.ipv6.as_ref().map(|pass| (true, ipv6::judge(witness, pass, now)));
        for (is_ipv6, verdict) in
            [(false, ipv4::judge(witness, witnesses, now))].into_iter().chain(ipv6)
        {
            let primary = verdict.primary.as_ref().ok().copied();
            for nic in report.nics.iter_mut().filter(|nic| nic.id == witness.view.wire.id) {
                for &ip in &verdict.addresses {
                    let primary = primary.filter(|(primary, _)| *primary == ip).map(|(_, why)| why);
                    nic.add(Address {
                        ip,
                        vlan: None,
                        source: Source::Probe,
                        verified: true,
                        primary,
                    });
                }
            }
            match verdict.primary {
                Ok((ip, _)) if witness.view.is_chosen => report.set_address(ip),
                Err(problem) if witness.view.is_chosen && is_ipv6 == wants_ipv6 => {
                    report.problem = Some(problem);
                }
                _ => {}
            }
        }
    }
}

impl Witness<'_> {
    /// The first of `addresses` that its lease, its config or the caller names.
    fn named(&self, addresses: &[IpAddr]) -> Option<(IpAddr, Primary)> {
        let View { memory, wire, .. } = self.view;
        let ip = self.view.named().find(|ip| addresses.contains(ip))?;
        let is_leased =
            memory.lease.map(IpAddr::V4) == Some(ip) || memory.lease6.map(IpAddr::V6) == Some(ip);
        let why = match (is_leased, wire.configured.contains(&ip)) {
            (true, _) => Primary::Dhcp,
            (_, true) => Primary::Config,
            _ => Primary::Known,
        };
        Some((ip, why))
    }

    /// Why nothing could have answered, if that is known.
    fn obstacle(&self) -> Option<Problem> {
        let (id, mac) = (self.view.wire.id, self.view.wire.mac);
        let (code, message) = match (self.nic.cut, self.view.memory.mismatch()) {
            (Some(Cut::Flooding), _) => (
                Code::Silent,
                format!(
                    "it floods {id} with frames, so it was not listened to; look at its console"
                ),
            ),
            (Some(Cut::Stalled), _) => (
                Code::Silent,
                format!(
                    "it takes no frames from {id}: it is paused, or has not booted; resume it, or use --wait"
                ),
            ),
            (_, Some(other)) => (
                Code::MacMismatch,
                format!(
                    "{id} is configured as {mac}, but only {other} speaks on it; stop and start the guest, or put that MAC in its config if it is not a nested guest's"
                ),
            ),
            _ => return None,
        };
        Some(Problem::new(code, message))
    }

    fn ambiguous(&self, addresses: &[IpAddr], why: &str) -> Problem {
        Problem::ambiguous(self.view.wire.id, addresses, why)
    }
}
