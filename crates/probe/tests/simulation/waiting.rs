//! How long things take, in simulated time, and what reaches a tap meanwhile.

use pvelink_model::ProblemCode;
use pvelink_probe::Time;
use pvelink_scenario::{GuestOs, PowerState, Scenario, ScenarioGuest, ScenarioNic};

use crate::network::{Impairments, Simulation, tap};

pub const ADDRESS: &str = "198.18.0.97/24";

pub fn one_guest(guest: ScenarioGuest, prefix: u8, wait_ms: Option<u64>) -> Simulation {
    let guest = ScenarioGuest { vmid: 200, nics: vec![ScenarioNic::default()], ..guest };
    let mut scenario =
        Scenario { guests: vec![guest], prefix: Some(prefix), ..Scenario::default() };
    scenario.ask.wait_ms = wait_ms;
    Simulation::new(&scenario, Impairments::default())
}

pub fn configure(simulation: &mut Simulation) {
    simulation.hosts[0].addresses[0] = vec![ADDRESS.parse().unwrap()];
}

pub fn answer(simulation: &Simulation) -> Result<String, (ProblemCode, &str)> {
    let report = &simulation.reports[&200];
    match &report.problem {
        Some(problem) => Err((problem.code, &problem.message)),
        None => Ok(format!("{}/24", report.ipv4.unwrap())),
    }
}

#[test]
fn a_guest_is_found_within_half_a_second_whenever_it_comes_up() {
    for stack in [GuestOs::Linux, GuestOs::Bsd, GuestOs::Windows] {
        for no_default_route in [false, true] {
            for up in (1..450).step_by(7).map(Time::from_millis) {
                let mut simulation = one_guest(
                    ScenarioGuest { stack, no_default_route, ..ScenarioGuest::default() },
                    24,
                    Some(5000),
                );
                simulation.at(up, configure);
                assert_eq!(answer(simulation.run()).as_deref(), Ok(ADDRESS));
                let delay = simulation.now.saturating_sub(up);
                assert!(delay < Time::from_millis(450), "{stack:?} up at {up:?} took {delay:?}");
            }
        }
    }
}

#[test]
fn a_guest_that_comes_up_during_the_sweep_of_a_large_range_does_not_wait_for_its_end() {
    for up in (100..1200).step_by(190).map(Time::from_millis) {
        let mut simulation = one_guest(ScenarioGuest::default(), 16, Some(5000));
        simulation.at(up, configure);
        assert_eq!(answer(simulation.run()).as_deref(), Ok(ADDRESS));
        assert!(
            simulation.now < up + Time::from_millis(450),
            "up at {up:?}, found at {:?}",
            simulation.now
        );
    }
}

#[test]
fn a_guest_that_answers_costs_no_timeout_and_a_silent_one_costs_one() {
    let mut answering = one_guest(ScenarioGuest::default(), 24, None);
    configure(&mut answering);
    assert!(answering.run().now < Time::from_millis(15), "{:?}", answering.now);

    for (prefix, bound) in [(24, 210), (16, 1200)] {
        let mut silent = one_guest(ScenarioGuest::default(), prefix, None);
        assert!(silent.run().now < Time::from_millis(bound), "/{prefix}: {:?}", silent.now);
    }
}

#[test]
fn a_tap_that_is_not_read_gets_four_frames_however_long_the_wait() {
    let mut simulation = one_guest(
        ScenarioGuest { state: PowerState::Paused, ..ScenarioGuest::default() },
        16,
        Some(120_000),
    );
    let (code, message) = answer(simulation.run()).unwrap_err();
    assert_eq!(code, ProblemCode::Silent);
    assert!(message.contains("it is paused, or has not booted"), "{message}");
    assert_eq!(simulation.unread[&tap(0, 0)].len(), 4);
}

#[test]
fn a_guest_that_stalls_in_a_sweep_is_left_room_in_its_queue_and_is_found_afterwards() {
    let mut simulation = one_guest(ScenarioGuest::default(), 16, Some(60_000));
    simulation.at(Time::from_millis(300), |it| it.hosts[0].spec.state = PowerState::Paused);
    simulation.at(Time::from_secs(30), |it| {
        assert!(it.unread[&tap(0, 0)].len() <= 264);
        configure(it);
        it.resume(0);
    });
    assert_eq!(answer(simulation.run()).as_deref(), Ok(ADDRESS));
    assert!(simulation.now < Time::from_millis(30_450), "{:?}", simulation.now);
}

#[test]
fn a_port_must_accept_and_a_closed_one_is_told_from_a_filtered_one() {
    let check_port = |port, drop_input| {
        let mut simulation =
            one_guest(ScenarioGuest { drop_input, ..ScenarioGuest::default() }, 24, Some(1000));
        simulation.question.port = Some(port);
        configure(&mut simulation);
        let run = simulation.run();
        let worded = run.reports[&200].problem.as_ref().map(|problem| problem.worded(|_| None));
        answer(run).map_err(|(code, _)| format!("{code}: {}", worded.unwrap()))
    };
    assert_eq!(check_port(22, false).as_deref(), Ok(ADDRESS));
    assert_eq!(
        check_port(80, false).unwrap_err(),
        "port-closed: it has 198.18.0.97, but port 80 is closed; check that the service starts"
    );
    assert_eq!(
        check_port(22, true).unwrap_err(),
        "port-closed: it has 198.18.0.97, but port 22 does not answer; check its firewall"
    );
}

/// No question can tell this from a static address, so the docs warn of it.
#[test]
fn a_guest_is_believed_about_an_address_that_nothing_on_its_segment_disputes() {
    let mut simulation = one_guest(ScenarioGuest::default(), 24, None);
    simulation.hosts[0].addresses[0] = vec!["203.0.113.9/24".parse().unwrap()];
    assert_eq!(answer(simulation.run()).as_deref(), Ok("203.0.113.9/24"));
}
