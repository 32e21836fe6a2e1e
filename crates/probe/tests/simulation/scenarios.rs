//! Every file in `lab/scenarios`.

use pvelink_model::GuestReport;
use pvelink_model::advice::SettingHint;
use pvelink_scenario::{Scenario, ScenarioExpectation, ScenarioGuest, ScenarioNic};

use crate::network::{Impairments, Simulation};

#[test]
fn every_scenario_gets_its_expected_answer() {
    let files = Scenario::files().unwrap();
    assert!(files.len() > 20);
    let mut failures = Vec::new();
    for file in files {
        let scenario = Scenario::load(&file).unwrap();
        let mut simulation = Simulation::new(&scenario, Impairments::default());
        for host in &simulation.run().hosts {
            assert_eq!(host.harm, 0, "{}", file.display());
        }
        for guest in &scenario.guests {
            let Some(expect) = &guest.expect else { continue };
            let report = &simulation.reports[&guest.vmid];
            if !fulfils(report, expect, scenario.ask.ipv6) {
                failures.push(format!("{}: wanted {expect:?}\n  got {report:?}", file.display()));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// The scenario files are shared with the command line's tests, so they name settings as flags.
fn as_flag(setting: &SettingHint) -> Option<String> {
    match setting {
        SettingHint::Subnet(subnet) => Some(format!("--subnet {subnet}")),
        SettingHint::Wait | SettingHint::Nic | SettingHint::Known => {
            Some(format!("--{setting:?}").to_lowercase())
        }
        _ => None,
    }
}

fn fulfils(report: &GuestReport, expect: &ScenarioExpectation, ipv6: bool) -> bool {
    let answer = report.address(ipv6);
    let why = answer.and_then(|_| report.chosen_nic()?.primary(ipv6)?.primary);
    let listed =
        report.nics.iter().flat_map(|nic| &nic.addresses).filter(|address| address.verified);
    let message =
        report.problem.as_ref().map(|problem| problem.worded(as_flag)).unwrap_or_default();
    answer == expect.address
        && why.map(|why| why.to_string()) == expect.primary
        && report.problem.as_ref().map(|problem| problem.code.to_string()) == expect.problem
        && expect.also.iter().all(|ip| listed.clone().any(|address| address.ip == *ip))
        && expect.says.iter().all(|words| message.contains(words))
}

/// This is not a scenario file, because a real kernel sends that ARP only for the first of two
/// quick probes.
#[test]
fn a_guests_arp_for_its_dead_gateway_keeps_a_vip_from_passing_for_its_address() {
    let addresses = ["10.8.0.79/24", "198.18.0.52/24"].map(|net| net.parse().unwrap()).into();
    let guest = ScenarioGuest {
        vmid: 200,
        nics: vec![ScenarioNic { addresses, ..ScenarioNic::default() }],
        ..ScenarioGuest::default()
    };
    let scenario = Scenario { guests: vec![guest], ..Scenario::default() };
    let mut simulation = Simulation::new(&scenario, Impairments::default());
    assert_eq!(
        simulation.run().reports[&200].problem.as_ref().unwrap().worded(as_flag),
        "net0 answers for 10.8.0.79, 198.18.0.52, and sends from 198.18.0.52, 10.8.0.79; \
         name its address in ipconfig0, or --known"
    );
}
