//! IPv6 addresses that come and go while a guest is asked.

use std::net::IpAddr;

use ipnet::IpNet;
use pvelink_model::ProblemCode;
use pvelink_probe::{FrameDirection, Time};
use pvelink_scenario::{Scenario, ScenarioGuest, ScenarioNic};

use crate::network::{Impairments, Simulation, tap};

const STABLE: &str = "2001:db8:18:0:e828:8ffa:7ff3:f64f/64";
const TEMPORARY: &str = "2001:db8:18:0:6354:adb5:4e7c:b3dc/64";

fn net(text: &str) -> IpNet {
    text.parse().unwrap()
}

fn guests(count: u32, wait_ms: Option<u64>) -> Simulation {
    let guest = |vmid| ScenarioGuest {
        vmid,
        nics: vec![ScenarioNic::default()],
        ..ScenarioGuest::default()
    };
    let mut scenario =
        Scenario { guests: (200..200 + count).map(guest).collect(), ..Scenario::default() };
    (scenario.ask.ipv6, scenario.ask.wait_ms) = (true, wait_ms);
    Simulation::new(&scenario, Impairments::default())
}

/// The first guest checks `address` for duplicates at once, and can use it from `usable` on.
fn takes(simulation: &mut Simulation, address: IpNet, usable: Time) {
    let (IpAddr::V6(ip), mut frame) = (address.addr(), Vec::new()) else { unreachable!() };
    let packet = etherparse::PacketBuilder::ethernet2(simulation.hosts[0].mac(0).0, [0x33; 6]);
    let packet = packet.ipv6([0; 16], [0xff; 16], 255).icmpv6_raw(135, 0, [0; 4]);
    packet.write_to_vec(&mut frame, &ip.octets()).unwrap();
    simulation.inject(Time::ZERO, tap(0, 0), FrameDirection::Incoming, frame);
    // The simulated kernel prefers its last address, as a real one does a temporary.
    let place = usize::from(address == net(TEMPORARY));
    simulation.at(usable, move |it| {
        let held = &mut it.hosts[0].addresses[0];
        held.insert(place.min(held.len()), address);
    });
}

#[test]
fn the_stable_address_wins_whenever_it_and_the_temporary_one_become_usable() {
    let times = || (1000..1450).step_by(30).chain([3000]).map(Time::from_millis);
    for (stable, temporary) in times().flat_map(|a| times().map(move |b| (a, b))) {
        let mut simulation = guests(1, Some(10_000));
        takes(&mut simulation, net(STABLE), stable);
        takes(&mut simulation, net(TEMPORARY), temporary);
        let found = simulation.run().reports[&200].address(true);
        assert_eq!(found, Some(net(STABLE).addr()), "usable at {stable:?} and {temporary:?}");
    }
}

#[test]
fn a_known_address_for_which_another_guest_answers_is_a_conflict() {
    let mut simulation = guests(2, None);
    simulation.hosts[1].addresses[0].push(net(STABLE));
    simulation.question.known = vec![format!("200={}", net(STABLE).addr()).parse().unwrap()];
    let report = &simulation.run().reports[&200];
    assert_eq!(report.problem.as_ref().map(|it| it.code), Some(ProblemCode::Conflict));
    assert_eq!(report.address(true), None);
}
