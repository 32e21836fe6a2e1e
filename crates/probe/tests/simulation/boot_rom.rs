//! A guest that tries a network boot before its operating system starts.

use pvelink_model::ProblemCode;
use pvelink_probe::{FrameDirection, Time};
use pvelink_scenario::ScenarioGuest;

use crate::guest::dhcp;
use crate::network::{Simulation, tap};
use crate::waiting::{ADDRESS, answer, configure, one_guest};

const PXE: &[u8] = b"\x3c\x0ePXEClient:Arch";
const UEFI: &[u8] = b"\x5d\x02\x00\x07";
const IPXE: &[u8] = b"\x4d\x04iPXE";

/// At `second`, the guest asks with `options`, is leased `address` and starts to use it.
fn lease(simulation: &mut Simulation, second: u64, options: &[u8], address: &str) {
    let (at, mac) = (Time::from_secs(second), simulation.hosts[0].mac(0));
    let net: ipnet::Ipv4Net = address.parse().unwrap();
    simulation.inject(at, tap(0, 0), FrameDirection::Incoming, dhcp(mac, None, options));
    simulation.inject(at, tap(0, 0), FrameDirection::Outgoing, dhcp(mac, Some(net.addr()), &[]));
    simulation.at(at, move |it| it.hosts[0].addresses[0] = vec![net.into()]);
}

fn booting() -> Simulation {
    one_guest(ScenarioGuest::default(), 24, Some(9000))
}

#[test]
fn a_boot_roms_lease_does_not_end_a_wait() {
    for options in [PXE, UEFI, IPXE] {
        for first in ["198.18.0.50/24", ADDRESS] {
            let mut simulation = booting();
            lease(&mut simulation, 1, options, first);
            lease(&mut simulation, 4, &[], ADDRESS);
            assert_eq!(answer(simulation.run()).as_deref(), Ok(ADDRESS));
            assert!(simulation.now > Time::from_secs(4));
        }
    }
}

#[test]
fn a_guest_that_stays_in_its_boot_rom_is_told_so() {
    let mut simulation = booting();
    lease(&mut simulation, 1, PXE, ADDRESS);
    let message = "the boot ROM of net0 was leased 198.18.0.97, but the operating system has no \
                   address yet";
    assert_eq!(answer(simulation.run()), Err((ProblemCode::NoLease, message)));
}

#[test]
fn a_system_that_asks_for_no_lease_is_found_at_that_address_or_another() {
    for first in ["198.18.0.50/24", ADDRESS] {
        let mut simulation = booting();
        lease(&mut simulation, 1, PXE, first);
        simulation.at(Time::from_secs(3), |it| it.hosts[0].addresses[0].clear());
        simulation.at(Time::from_secs(5), configure);
        assert_eq!(answer(simulation.run()).as_deref(), Ok(ADDRESS));
        assert!(simulation.now > Time::from_secs(5));
    }
}
