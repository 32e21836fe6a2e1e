//! Compares the output of `pvelink ip --format json` with what a case expects.

use std::net::IpAddr;

use serde::Deserialize;

use crate::case::{CaseExpectation, CaseGuest, NetworkCase};

#[derive(Deserialize)]
pub struct IpOutput {
    guests: Vec<ReportedGuest>,
}

#[derive(Deserialize)]
struct ReportedGuest {
    vmid: u32,
    ipv4: Option<IpAddr>,
    ipv6: Option<IpAddr>,
    problem: Option<ReportedProblem>,
    nics: Vec<ReportedNic>,
}

#[derive(Deserialize)]
struct ReportedProblem {
    code: String,
    message: String,
}

#[derive(Deserialize)]
struct ReportedNic {
    id: String,
    addresses: Vec<ReportedAddress>,
}

#[derive(Deserialize)]
struct ReportedAddress {
    ip: IpAddr,
    vlan: Option<u16>,
    verified: bool,
}

impl IpOutput {
    /// One sentence for each thing that is not as `case` expects.
    pub fn mismatches(&self, case: &NetworkCase) -> Vec<String> {
        let ipv6 = case.arguments.iter().any(|argument| argument == "-6");
        let mut mismatches = Vec::new();
        for guest in &case.guests {
            let found = match (self.guests.iter().find(|it| it.vmid == guest.vmid), &guest.expect) {
                (Some(report), Some(expect)) => {
                    let primary = report.primary_mismatch(expect, ipv6);
                    primary.into_iter().chain(report.address_mismatches(guest, expect)).collect()
                }
                (Some(_), None) => vec!["is reported, and the case expects nothing".to_owned()],
                (None, Some(_)) => vec!["is not reported".to_owned()],
                (None, None) => Vec::new(),
            };
            mismatches.extend(found.iter().map(|mismatch| format!("{} {mismatch}", guest.vmid)));
        }
        mismatches
    }
}

impl ReportedGuest {
    fn primary_mismatch(&self, expect: &CaseExpectation, ipv6: bool) -> Option<String> {
        let address = if ipv6 { self.ipv6 } else { self.ipv4 };
        let code = self.problem.as_ref().map(|problem| problem.code.as_str());
        let message = self.problem.as_ref().map_or("", |problem| &problem.message);
        let expected_code = expect.conflict.map(|_| "conflict").or(expect.problem.as_deref());
        if (address, code) != (expect.address, expected_code) {
            let (got, expected) =
                (describe(address, code), describe(expect.address, expected_code));
            return Some(format!("got {got}, expected {expected}. {message}"));
        }
        let conflict = expect.conflict.map(|ip| ip.to_string());
        let missing =
            expect.says.iter().chain(&conflict).find(|words| !message.contains(*words))?;
        Some(format!("has a message without `{missing}`: {message}"))
    }

    fn address_mismatches(&self, guest: &CaseGuest, expect: &CaseExpectation) -> Vec<String> {
        let mut mismatches = Vec::new();
        let mut verified = Vec::new();
        for nic in &self.nics {
            for &ReportedAddress { ip, vlan, .. } in nic.addresses.iter().filter(|it| it.verified) {
                verified.push(ip);
                if !guest.addresses.iter().any(|held| held.ip == ip && held.vlan() == vlan) {
                    let vlan = vlan.map_or("untagged".to_owned(), |tag| format!("on VLAN {tag}"));
                    mismatches.push(format!("does not hold {ip} {vlan}, as listed for {}", nic.id));
                }
            }
        }
        // `primary_mismatch` already reports a missing primary address.
        let primary = expect.address.filter(|ip| [self.ipv4, self.ipv6].contains(&Some(*ip)));
        let missing = expect.also.iter().chain(&primary).filter(|ip| !verified.contains(ip));
        mismatches.extend(missing.map(|ip| format!("lacks {ip} among its verified addresses")));
        mismatches
    }
}

fn describe(address: Option<IpAddr>, code: Option<&str>) -> String {
    let parts =
        address.map(|ip| ip.to_string()).into_iter().chain(code.map(|it| format!("`{it}`")));
    parts.reduce(|address, code| format!("{address} and {code}")).unwrap_or("nothing".to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn mismatches(ipv4: Option<&str>, problem: &Value, addresses: &Value) -> Vec<String> {
        let case = r#"
            node = { bridge = "plain" }
            [[guest]]
            vmid = 200
            addresses = [{ ip = "198.18.20.50", on = "eth0.20" }]
            expect = { address = "198.18.20.50" }"#;
        let nics = json!([{"id": "net0", "addresses": addresses}]);
        let answer =
            json!({"guests": [{"vmid": 200, "ipv4": ipv4, "problem": problem, "nics": nics}]});
        let answer: IpOutput = serde_json::from_value(answer).unwrap();
        answer.mismatches(&toml::from_str(case).unwrap())
    }

    #[test]
    fn the_right_address_on_the_wrong_vlan_is_a_mismatch() {
        let ip = "198.18.20.50";
        let listed = |vlan: Option<u16>| json!([{"ip": ip, "vlan": vlan, "verified": true}]);
        assert_eq!(mismatches(Some(ip), &Value::Null, &listed(Some(20))), [""; 0]);
        assert_eq!(
            mismatches(Some(ip), &Value::Null, &listed(None)),
            ["200 does not hold 198.18.20.50 untagged, as listed for net0"]
        );
    }

    #[test]
    fn a_problem_in_place_of_the_address_is_shown_with_its_message() {
        let problem = json!({"code": "silent", "message": "nothing answered"});
        assert_eq!(
            mismatches(None, &problem, &json!([])),
            ["200 got `silent`, expected 198.18.20.50. nothing answered"]
        );
    }
}
