//! The last steps before a report: the conflict check, and then the check of a TCP port.

use std::net::IpAddr;

use pvelink_model::{GuestReport, Problem, ProblemCode};

use crate::frame::build;
use crate::snapshot::{Sender, Wire};
use crate::{Network, RawFrame, SILENCE_TIMEOUT, Tags, Time};

/// How often the conflict check is started again because its answers may have been dropped.
const REPEATS: u8 = 3;

#[derive(Debug)]
pub(crate) struct FinalChecks {
    pub report: GuestReport,
    /// When the conflict check's questions went out.
    pub since: Option<Time>,
    pub repeats: u8,
    pub port: Option<PortCheck>,
}

impl FinalChecks {
    pub fn new(report: GuestReport, port: Option<PortCheck>) -> Self {
        Self { report, since: None, repeats: 0, port }
    }

    /// Starts the checks again, because their answers may have been dropped.
    pub fn repeat(&mut self) {
        if self.since.is_some() && self.repeats < REPEATS {
            (self.since, self.repeats) = (None, self.repeats + 1);
            self.port.iter_mut().for_each(|port| port.sent = None);
        }
    }
}

/// Opens a connection to the guest on its tap, and resets it at once.
#[derive(Debug)]
pub(crate) struct PortCheck {
    to: (IpAddr, u16),
    sequence: u32,
    opening: Vec<RawFrame>,
    reset: Option<RawFrame>,
    sent: Option<Time>,
    accepted: Option<bool>,
    /// Whether the guest has been seen to have a route to the sender.
    can_answer: bool,
}

impl PortCheck {
    pub fn new(
        wire: &Wire,
        vlan: Option<u16>,
        network: &Network,
        to: (IpAddr, u16),
        has_default_route: bool,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let (sequence, tags) = (rng.u32(..), Tags::of_guest(vlan));
        let (sender, arp, is_on_link) = match to.0 {
            IpAddr::V4(ip) => {
                let sender = network.sender_for(ip, wire.tap_mac);
                // This teaches the guest the sender's MAC, so that it need not ask the LAN.
                (sender, Some(build::ordinary_arp(sender, ip)), network.neighbour_of(ip).is_some())
            }
            IpAddr::V6(_) => (Sender { mac: wire.tap_mac, ip: 0.into() }, None, true),
        };
        let tcp = |reset: bool| build::tcp(wire.mac, sender, to, sequence, reset);
        Self {
            to,
            sequence,
            opening: arp.into_iter().chain([tcp(false)]).map(|it| tags.put_on(it)).collect(),
            reset: Some(tags.put_on(tcp(true))),
            sent: None,
            accepted: None,
            can_answer: is_on_link || has_default_route,
        }
    }

    pub fn handle(&mut self, sequence: u32, accepted: bool) {
        if sequence == self.sequence {
            self.accepted.get_or_insert(accepted);
        }
    }

    /// Adds what is due to `outbox`. Returns `None` once the check is over, else when to come back.
    pub fn advance(&mut self, now: Time, outbox: &mut Vec<RawFrame>) -> Option<Time> {
        if let Some(accepted) = self.accepted {
            outbox.extend(self.reset.take().filter(|_| accepted));
            return None;
        }
        let sent = *self.sent.get_or_insert_with(|| {
            outbox.extend(self.opening.iter().cloned());
            now
        });
        Some(sent + SILENCE_TIMEOUT).filter(|end| now < *end)
    }

    /// Why the guest's address is not given yet, unless the port has accepted.
    pub fn problem(&self) -> Option<Problem> {
        let (seen, fix) = match (self.accepted, self.can_answer) {
            (Some(true), _) => return None,
            (Some(false), _) => ("is closed", "check that the service starts"),
            (None, true) => ("does not answer", "check its firewall"),
            (None, false) => (
                "does not answer",
                "the check needs it to have a default route, or the node an address in its subnet",
            ),
        };
        let (ip, port) = self.to;
        let message = format!("it has {ip}, but port {port} {seen}");
        Some(Problem::new(ProblemCode::PortClosed, message).fix(fix))
    }
}
