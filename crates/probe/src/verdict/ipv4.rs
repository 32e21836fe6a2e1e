//! Which IPv4 addresses are a NIC's, and which of them is its primary.

use std::net::{IpAddr, Ipv4Addr};

use pvelink_model::text::listed;
use pvelink_model::{Code, Primary, Problem};

use super::{Verdict, Witness};
use crate::Time;
use crate::ipv4::Style;
use crate::nic::Cut;
use crate::ranges::block_around;

/// Evidence that an address is on one NIC rather than another. The weakest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tie {
    /// Linux answers on every NIC for every address, so this is none.
    Answered,
    InRange,
    Configured,
    SentFrom,
    Leased,
}

pub(super) fn judge(witness: &Witness, all: &[Witness], now: Time) -> Verdict {
    let others: Vec<&Witness> =
        all.iter().filter(|other| other.view.wire.id != witness.view.wire.id).collect();
    let best_elsewhere = |ip: Ipv4Addr| others.iter().filter_map(|other| tie(other, ip)).max();
    let (own, foreign): (Vec<Ipv4Addr>, Vec<Ipv4Addr>) = witness
        .nic
        .held(witness.view.windows)
        .into_iter()
        .partition(|ip| tie(witness, *ip) >= best_elsewhere(*ip).max(Some(Tie::InRange)));
    let addresses: Vec<IpAddr> = own.iter().copied().map(IpAddr::V4).collect();
    let memory = witness.view.memory;
    let primary = match (witness.named(&addresses), &own[..]) {
        (Some(named), _) => Ok(named),
        (None, []) => Err(nothing(witness, &foreign)),
        (None, _) => match by_the_guests_word(witness, &others, &own) {
            // The one address that it has so far may be a VIP.
            Ok((_, Primary::Only)) if memory.is_asking_for_lease(now) => Err(no_lease(witness)),
            _ if memory.expects_lease(now) => Err(no_lease(witness)),
            Ok((ip, why)) => Ok((ip.into(), why)),
            Err(why) => Err(witness.ambiguous(&addresses, &why)),
        },
    };
    Verdict { addresses, primary }
}

/// `None` if the guest did not answer for `ip` on this NIC.
fn tie(Witness { nic, view }: &Witness, ip: Ipv4Addr) -> Option<Tie> {
    let pass = &nic.ipv4;
    if !pass.arp.has_answered(pass.arp.answering_style()?, ip) {
        return None;
    }
    let is_close =
        |own| crate::ipv4::only_v4(own).is_some_and(|own| block_around(ip).contains(&own));
    let mut own = view.suggested().chain(pass.sources().map(IpAddr::V4));
    Some(if view.memory.lease == Some(ip) {
        Tie::Leased
    } else if pass.sources().any(|source| source == ip) {
        Tie::SentFrom
    } else if view.wire.configured.contains(&ip.into()) {
        Tie::Configured
    } else if view.ranges.contains(ip) || own.any(is_close) {
        Tie::InRange
    } else {
        Tie::Answered
    })
}

/// The primary when nothing outside the guest names one, or the end of a sentence on why not.
fn by_the_guests_word(
    witness: &Witness,
    others: &[&Witness],
    own: &[Ipv4Addr],
) -> Result<(Ipv4Addr, Primary), String> {
    let (pass, view) = (&witness.nic.ipv4, &witness.view);
    let mut sources: Vec<Ipv4Addr> = pass.sources().collect();
    if let (None, Some(near)) = (pass.far, pass.near) {
        // If its gateway is dead, its ARP for that gateway is all we see of its default route.
        sources.extend(own.iter().filter(|ip| **ip != near && view.memory.has_used(**ip)));
    }
    match sources[..] {
        [] => {}
        [source] if own.contains(&source) => return Ok((source, Primary::Preferred)),
        ref sources => return Err(format!("and sends from {}", listed(sources))),
    }
    let [only] = own[..] else { return Err("and does not show which is its own".to_owned()) };
    let rival = others.iter().find(|other| match tie(other, only) {
        Some(Tie::Answered) => {
            other.view.ranges.ipv4().next().is_none() && other.nic.ipv4.sources().next().is_none()
        }
        tie => tie.is_some(),
    });
    // With the address on this NIC, Linux would have a route to the node, and would have used it.
    let should_echo = pass.arp.answering_style() == Some(Style::SelfProbe)
        && view.ranges.network.neighbour_of(only).is_some();
    match rival {
        _ if !pass.finished => {
            Err("but the search for other addresses lost frames or ran out of time".to_owned())
        }
        _ if pass.echoed.contains(&only) => Ok((only, Primary::Only)),
        Some(rival) => Err(format!("and so does {}", rival.view.wire.id)),
        None if should_echo => {
            Err("but sends nothing from it, so it may be a VIP on another interface".to_owned())
        }
        None => Ok((only, Primary::Only)),
    }
}

/// Why a NIC has no address at all. `foreign` are those that it answered for on another's behalf.
fn nothing(witness: &Witness, foreign: &[Ipv4Addr]) -> Problem {
    let (pass, view) = (&witness.nic.ipv4, &witness.view);
    let (id, segment) = (view.wire.id, &view.wire.segment);
    let setting = format!("--subnet {segment}=CIDR (or PVELINK_SUBNETS)");
    let unsure: Vec<IpAddr> = pass.arp.answered(Style::Ordinary).map(IpAddr::V4).collect();
    if let Some(obstacle) = witness.obstacle() {
        return obstacle;
    }
    if foreign.is_empty() && !unsure.is_empty() {
        let message = format!(
            "{id} answers for {}, but so would proxy ARP; let it answer ping, or use --wait as it boots",
            listed(unsure.iter().take(8))
        );
        return Problem::new(Code::Ambiguous, message);
    }
    if view.memory.has_open_exchange() {
        return no_lease(witness);
    }
    let message = if !foreign.is_empty() {
        format!(
            "{id} shows no address of its own, only {} of another NIC; use --wait, choose that NIC with --nic, or add {setting}",
            listed(foreign.iter().take(8))
        )
    } else if let Some(source) = pass.sources().next() {
        format!("{id} sends from {source}, but answers no ARP for it; check its ARP filter")
    } else if witness.nic.cut == Some(Cut::OutOfTime) {
        format!(
            "{id} did not answer before the sweep ran out of time; name a smaller range with {setting}"
        )
    } else if view.ranges.ipv4().next().is_none() {
        format!("{id} did not answer, and no range is known for {segment}; add {setting}")
    } else {
        let ranges = listed(view.ranges.ipv4().take(8));
        format!(
            "{id} did not answer in {ranges}; if it is booting use --wait, and if its address is elsewhere add {setting}"
        )
    };
    Problem::new(Code::Silent, message)
}

fn no_lease(witness: &Witness) -> Problem {
    let (id, segment) = (witness.view.wire.id, &witness.view.wire.segment);
    let message = match witness.view.memory.lease {
        Some(lease) => {
            format!("{id} was leased {lease}, but does not answer for it yet; wait longer")
        }
        None => format!(
            "{id} asks for a DHCP lease and has got none; wait longer, or check the DHCP server on {segment}"
        ),
    };
    Problem::new(Code::NoLease, message)
}
