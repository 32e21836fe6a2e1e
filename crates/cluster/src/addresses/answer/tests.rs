//! Tests of turning the nodes' reports into answers.

use serde_json::{Value, json};

use super::*;

const IP: &str = "192.0.2.7";

/// A NIC on `vmbr0` with the tag `vlan`, whose guest answers for [`IP`] under its own tag `own`.
fn nic(id: u8, vlan: Option<u16>, own: Option<u16>) -> Value {
    let address =
        json!({"ip": IP, "vlan": own, "source": "probe", "verified": true, "primary": "only"});
    json!({"id": format!("net{id}"), "mac": "BC:24:11:00:00:01", "bridge": "vmbr0", "vlan": vlan, "addresses": [address]})
}

fn guest(vmid: u32, nics: &[Value]) -> GuestReport {
    let report = json!({"vmid": vmid, "type": "qemu", "node": "pve", "tags": [], "status": "running", "ipv4": IP, "nic": "net0", "nics": nics});
    serde_json::from_value(report).unwrap()
}

/// The address of each guest, or else its problem's code.
fn answers(reports: Vec<GuestReport>, request: &FindRequest) -> Vec<String> {
    let answer = |report: GuestReport| match report.ipv4 {
        Some(ip) => ip.to_string(),
        None => report.problem.unwrap().code.to_string(),
    };
    finish(apply_rules(reports, request), request).into_iter().map(answer).collect()
}

#[test]
fn guests_conflict_on_the_vlan_that_their_address_is_on() {
    let pair = |one, other| {
        answers(vec![guest(200, &[one]), guest(201, &[other])], &FindRequest::default())
    };
    assert_eq!(pair(nic(0, None, Some(20)), nic(0, Some(20), None)), ["conflict"; 2]);
    assert_eq!(pair(nic(0, None, Some(20)), nic(0, None, Some(30))), [IP; 2]);
    assert_eq!(pair(nic(0, None, Some(20)), nic(0, None, None)), [IP; 2]);
}

#[test]
fn a_guest_does_not_conflict_with_itself() {
    let nics = [nic(0, None, None), nic(1, None, None)];
    let twice = guest(200, &nics);
    let mut migrated = twice.clone();
    migrated.guest.node = "pve2".parse().unwrap();
    assert_eq!(answers(vec![twice.clone(), migrated], &FindRequest::default()), [IP; 2]);
    assert_eq!(shared_macs(std::slice::from_ref(&twice)), []);

    let mut silent =
        GuestReport { ipv4: None, problem: Some(Problem::new(ProblemCode::Silent, "")), ..twice };
    let configured = &mut silent.nics[0].addresses[0];
    (configured.verified, configured.primary) = (false, None);
    assert_eq!(
        answers(vec![silent], &FindRequest { unverified: true, ..FindRequest::default() }),
        [IP]
    );
}

#[test]
fn with_the_check_off_an_older_nodes_conflict_is_ignored_unless_it_may_hide_a_closed_port() {
    let mut reports = [200, 201].map(|vmid| guest(vmid, &[nic(0, None, None)]));
    (reports[1].ipv4, reports[1].problem) = (None, Some(Problem::new(ProblemCode::Conflict, "")));
    let ask = |port, strict| {
        let question = Question { skip_conflict_check: true, port, ..Question::default() };
        answers(reports.to_vec(), &FindRequest { question, strict, ..FindRequest::default() })
    };
    assert_eq!(ask(None, false), [IP; 2]);
    assert_eq!(ask(Some(22), false), [IP, "conflict"]);
    assert_eq!(ask(None, true), ["ambiguous"; 2]);
}

#[test]
fn with_the_check_off_the_other_family_gets_only_what_a_node_withheld() {
    let ipv6 = |source| {
        let mut nic = nic(0, None, None);
        let address =
            json!({"ip": "2001:db8::7", "source": source, "verified": true, "primary": "only"});
        nic["addresses"].as_array_mut().unwrap().push(address);
        let question = Question { skip_conflict_check: true, ..Question::default() };
        apply_rules(vec![guest(200, &[nic])], &FindRequest { question, ..FindRequest::default() })
            [0]
        .ipv6
    };
    assert_eq!(["agent", "probe"].map(ipv6), [None, "2001:db8::7".parse().ok()]);
}

#[test]
fn a_provisional_answer_ends_no_wait_and_the_nodes_flags_are_not_printed() {
    let plain = guest(200, &[nic(0, None, Some(20))]);
    let mut flagged = plain.clone();
    (flagged.provisional, flagged.nics[0].isolated) = (true, true);
    let reports = apply_rules(vec![flagged], &FindRequest::default());
    assert_eq!([&plain, &reports[0]].map(crate::addresses::find::is_final), [true, false]);
    let printed = json!(finish(reports, &FindRequest::default()));
    assert_eq!(printed, json!([plain]));
    assert_eq!([printed[0].get("provisional"), printed[0]["nics"][0].get("isolated")], [None; 2]);
}
