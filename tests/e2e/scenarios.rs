//! Runs every scenario in `lab/scenarios` against the real kernel. `SCENARIO=NAME` picks one.

use std::path::Path;

use pvelink_scenario::{GuestOs, Scenario, ScenarioExpectation};
use pvelink_tests::{Lab, Run, RunOutcome, try_lab};
use serde_json::{Value, json};

#[test]
fn every_scenario_gets_its_expected_answer() {
    let selected = std::env::var("SCENARIO").ok();
    let mut files = Scenario::files().unwrap();
    files.retain(|file| selected.as_ref().is_none_or(|selected| name(file) == selected));
    assert!(!files.is_empty(), "lab/scenarios has no file for SCENARIO={selected:?}");

    let mut failed = Vec::new();
    for file in &files {
        let scenario = Scenario::load(file).unwrap();
        // A DHCP ACK can be observed only once, so with a late lease each run needs a lab of its
        // own.
        let mut nics = scenario.guests.iter().flat_map(|guest| &guest.nics);
        let has_late_lease = nics.any(|nic| nic.lease_after_ms > 0);
        let labs: &[&[bool]] =
            if has_late_lease { &[&[false], &[true]] } else { &[&[false, true]] };
        for questions in labs {
            let case = format!("{} (strict: {questions:?})", name(file));
            let options = ["--scenario", file.to_str().unwrap()];
            let result = try_lab(&case, &options, |lab| {
                for &strict in *questions {
                    check(&scenario, strict, &ask(lab, &scenario, strict));
                }
                assert_no_harm(lab, &scenario);
            });
            if let Err(output) = result {
                println!("==== {case}\n{output}");
                failed.push(case);
            }
        }
    }
    assert!(failed.is_empty(), "these scenarios failed:\n{}", failed.join("\n"));
}

fn name(file: &Path) -> &str {
    file.file_stem().unwrap().to_str().unwrap()
}

fn ask(lab: &Lab, scenario: &Scenario, strict: bool) -> RunOutcome {
    let ask = &scenario.ask;
    let mut command = lab.pvelink_on("pve", &["ip", "--format", "json"]);
    command.args(ask.guests.iter().map(u32::to_string));
    command.args(ask.subnets.iter().map(|subnet| format!("--subnet={subnet}")));
    command.args(ask.nic.iter().map(|nic| format!("--nic={nic}")));
    command.args(ask.known.iter().map(|(vmid, address)| format!("--known={vmid}={address}")));
    command.args(ask.ipv6.then_some("-6")).args(strict.then_some("--strict"));
    let Some(wait) = ask.wait_ms else { return command.outcome() };

    // A wait that should succeed ends early anyway, so it gets a longer limit for busy machines.
    let mut expected = scenario.guests.iter().flat_map(|guest| &guest.expect);
    let succeeds = expected.all(|it| it.address.is_some() && !(strict && is_weak(it)));
    let mut pvelink =
        command.arg(format!("--wait={}ms", wait * if succeeds { 10 } else { 1 })).begin();
    lab.await_listener("pve", &mut pvelink);
    lab.control(&["release"]);
    pvelink.outcome()
}

/// Whether `--strict` must refuse the address.
fn is_weak(expect: &ScenarioExpectation) -> bool {
    matches!(expect.primary.as_deref(), Some("preferred" | "only"))
}

fn check(scenario: &Scenario, strict: bool, outcome: &RunOutcome) {
    println!("{outcome}");
    let mut is_complete = true;
    for guest in &scenario.guests {
        let Some(expect) = &guest.expect else { continue };
        let (vmid, report) = (guest.vmid, outcome.guest(guest.vmid));
        let nics = report["nics"].as_array().unwrap();
        let listed = nics.iter().flat_map(|nic| nic["addresses"].as_array().unwrap());
        let verified: Vec<&Value> = listed.filter(|it| it["verified"] == true).collect();

        let is_refused = strict && is_weak(expect);
        let address = json!(expect.address.filter(|_| !is_refused));
        let wants_ipv6 = expect.address.map_or(scenario.ask.ipv6, |it| it.is_ipv6());
        assert_eq!(report[if wants_ipv6 { "ipv6" } else { "ipv4" }], address, "guest {vmid}");
        is_complete &= !address.is_null();
        for also in &expect.also {
            let is_listed = verified.iter().any(|it| it["ip"] == json!(also));
            assert!(is_listed, "guest {vmid} lacks the verified address {also}");
        }
        if is_refused {
            assert!(report["problem"].is_object(), "guest {vmid} has no address and no reason");
            continue;
        }
        if let Some(primary) = &expect.primary {
            let has_reason =
                verified.iter().any(|it| it["ip"] == address && it["primary"] == *primary);
            assert!(
                has_reason,
                "guest {vmid}: {address} is not primary for the reason `{primary}`"
            );
        }
        assert_eq!(report["problem"]["code"], json!(expect.problem), "guest {vmid}");
        for words in &expect.says {
            let message = report["problem"]["message"].as_str().unwrap_or_default();
            assert!(message.contains(words), "guest {vmid}: `{message}` lacks `{words}`");
        }
    }
    // The tests of `--wait` cover whether a wait for all guests includes a stopped one.
    let allowed: &[i32] = match (is_complete, scenario.ask.guests.is_empty(), scenario.ask.wait_ms)
    {
        (true, ..) | (false, true, None) => &[0],
        (false, false, _) => &[3],
        (false, true, Some(_)) => &[0, 3],
    };
    assert!(allowed.iter().any(|it| outcome.status == Some(*it)), "expected status {allowed:?}");
}

fn assert_no_harm(lab: &Lab, scenario: &Scenario) {
    for guest in scenario.guests.iter().filter(|guest| guest.stack == GuestOs::Windows) {
        assert_eq!(
            harmful_frames(lab, guest.vmid),
            0,
            "guest {} got frames that harm Windows",
            guest.vmid
        );
    }
}

fn harmful_frames(lab: &Lab, vmid: u32) -> u64 {
    let list = ["nft", "--json", "list", "counter", "netdev", "lab", "harm"];
    let listed = lab.on(&vmid.to_string(), &list).succeeds().json();
    listed["nftables"][1]["counter"]["packets"].as_u64().unwrap()
}

#[test]
fn the_lab_imitates_windows_and_bsd() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let scenario = r#"guest = [
        { vmid = 200, stack = "windows", nic = [{ addresses = ["198.18.0.20/24"] }] },
        { vmid = 201, stack = "bsd", nic = [{ addresses = ["198.18.0.21/24"] }], inner.lo = ["198.18.0.22/32"] },
    ]"#;
    std::io::Write::write_all(&mut file, scenario.as_bytes()).unwrap();
    pvelink_tests::lab(&["--scenario", file.path().to_str().unwrap()], |lab| {
        let arping = |flags, to| lab.on("lan", &["busybox", "arping", "-Ivmbr0", flags, to]);
        arping("-fw30", "198.18.0.20").succeeds();
        arping("-fw30", "198.18.0.21").succeeds();
        arping("-fw1", "198.18.0.22").exits(1);
        lab.on("lan", &["busybox", "ping", "-c1", "-W1", "198.18.0.20"]).exits(1);
        assert_eq!(harmful_frames(lab, 200), 0);
        arping("-Dc1", "198.18.0.20").outcome();
        assert_eq!(harmful_frames(lab, 200), 1);
    });
}
