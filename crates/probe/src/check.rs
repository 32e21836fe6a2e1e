//! The last step before a report: who else holds the address, and whether its port accepts.

use std::net::IpAddr;

use pvelink_model::{Code, GuestReport, Mac, Problem, Question};

use crate::{SILENCE, Time};

/// How long another holder of an address gets to speak up. A wired LAN needs under a millisecond.
const OBJECTION: Time = Time::from_millis(10);
/// How long an objection stands. A wait asks again and again, and one lost answer must not end it.
const OBJECTION_STANDS: Time = Time::from_secs(3);
/// How long the lack of one does, so that a wait for a port does not keep asking the whole segment.
const CONSENT_STANDS: Time = Time::from_secs(1);
/// How often a check is started again because its answers may have been dropped.
const REPEATS: u8 = 3;

#[derive(Debug)]
pub(crate) struct Check {
    pub report: GuestReport,
    /// When its questions went out.
    pub since: Option<Time>,
    pub repeats: u8,
    pub sequence: u32,
    pub port_accepted: Option<bool>,
    /// Whether the guest has been seen to have a route to the sender of the port check.
    pub can_answer: bool,
}

/// An address that the rest of the segment is asked about: the guest's, or else the one that the
/// caller knows it by and that it no longer answers for.
#[derive(Debug)]
struct Claim {
    ip: IpAddr,
    asked: Option<Time>,
    objection: Option<(Mac, Time)>,
}

/// A guest's claims. They outlast a pass.
#[derive(Debug, Default)]
pub(crate) struct Claims(Vec<Claim>);

impl Claims {
    pub fn set(&mut self, addresses: &[IpAddr]) {
        self.0.retain(|claim| addresses.contains(&claim.ip));
        for &ip in addresses {
            if !self.addresses().any(|claimed| claimed == ip) {
                self.0.push(Claim { ip, asked: None, objection: None });
            }
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.0.iter().map(|claim| claim.ip)
    }

    /// Those that the segment must be asked about now.
    pub fn take_due(&mut self, now: Time, is_repeat: bool) -> Vec<IpAddr> {
        let is_due = |claim: &&mut Claim| {
            is_repeat
                || claim.objector(now).is_some()
                || claim.asked.is_none_or(|asked| now >= asked + CONSENT_STANDS)
        };
        let ask = |claim: &mut Claim| {
            claim.asked = Some(now);
            claim.ip
        };
        self.0.iter_mut().filter(is_due).map(ask).collect()
    }

    pub fn object(&mut self, ip: IpAddr, holder: Mac, now: Time) {
        for claim in self.0.iter_mut().filter(|claim| claim.ip == ip) {
            claim.objection = Some((holder, now));
        }
    }
}

impl Claim {
    fn objector(&self, now: Time) -> Option<Mac> {
        self.objection.filter(|(_, when)| now < *when + OBJECTION_STANDS).map(|(holder, _)| holder)
    }
}

impl Check {
    pub fn new(report: GuestReport, sequence: u32, can_answer: bool) -> Self {
        Self { report, since: None, repeats: 0, sequence, port_accepted: None, can_answer }
    }

    /// Its answers may have been dropped.
    pub fn repeat(&mut self) {
        if self.since.is_some() && self.repeats < REPEATS {
            (self.since, self.repeats) = (None, self.repeats + 1);
        }
    }

    /// The final report, or when to come back.
    pub fn conclude(
        &self,
        now: Time,
        claims: &Claims,
        question: &Question,
    ) -> Result<GuestReport, Time> {
        let knocked = self.report.address(question.ipv6).zip(question.port);
        let patience = match (knocked, self.port_accepted) {
            (Some(_), None) => SILENCE,
            _ if claims.0.is_empty() => Time::ZERO,
            _ => OBJECTION,
        };
        let end = self.since.unwrap_or(now) + patience;
        if now < end {
            return Err(end);
        }
        let mut report = self.report.clone();
        if let Some((ip, port)) = knocked.filter(|_| self.port_accepted != Some(true)) {
            let seen = match (self.port_accepted, self.can_answer) {
                (Some(_), _) => "is closed; check that the service starts",
                (None, true) => "does not answer; check its firewall",
                (None, false) => {
                    "does not answer; the check needs it to have a default route, or the node an address in its subnet"
                }
            };
            report.clear_address(question.ipv6);
            report.problem = Some(Problem::new(
                Code::PortClosed,
                format!("it has {ip}, but port {port} {seen}"),
            ));
        }
        for (ip, holder) in
            claims.0.iter().filter_map(|claim| Some((claim.ip, claim.objector(now)?)))
        {
            let holder = format!("the machine with MAC {holder}");
            let problem = if self.report.address(ip.is_ipv6()).is_some() {
                Problem::conflict(ip, &holder)
            } else {
                let message = format!(
                    "it shows no address, and {holder} now answers for {ip}; stop using that one for it"
                );
                Problem::new(Code::Conflict, message)
            };
            report.clear_address(ip.is_ipv6());
            if ip.is_ipv6() == question.ipv6 {
                report.problem = Some(problem);
            }
        }
        Ok(report)
    }
}
