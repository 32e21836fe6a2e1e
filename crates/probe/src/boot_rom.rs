//! Telling the lease of a guest's network boot firmware from that of its operating system.
//!
//! PXE takes a lease and answers for it, and the system that boots then often gets another. So the
//! firmware's lease is no answer. The system may also keep that address and ask for no lease, as
//! with the kernel's `ip=`. We accept that once the address has gone away and come back.

use std::net::IpAddr;

use crate::Time;

/// How long the firmware may take to start using its lease.
const SETTLING: Time = Time::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct BootRom {
    /// Whether the latest DHCP request came from the firmware.
    is_running: bool,
    /// By family: IPv4, then IPv6.
    leases: [Option<IpAddr>; 2],
    leased_at: Option<Time>,
    /// Whether the guest has failed to answer in a pass that began well after the lease.
    has_gone_away: bool,
}

impl BootRom {
    pub fn handle_request(&mut self, is_from_boot_rom: bool) {
        let leases = if is_from_boot_rom { self.leases } else { [None; 2] };
        *self = Self { is_running: is_from_boot_rom, leases, ..Self::default() };
    }

    /// Says whether the lease is the firmware's.
    pub fn handle_lease(&mut self, ip: IpAddr, now: Time) -> bool {
        if self.is_running {
            self.leases[usize::from(ip.is_ipv6())] = Some(ip);
            self.leased_at = Some(now);
        }
        self.is_running
    }

    /// `may_be_os` is whether there is evidence of an operating system other than its ARP answers.
    pub fn after_pass(&mut self, started: Time, has_answered: bool, may_be_os: bool) {
        if has_answered && self.has_gone_away && may_be_os {
            *self = Self::default();
        }
        let is_late = self.leased_at.is_some_and(|leased| started >= leased + SETTLING);
        self.has_gone_away |= is_late && !has_answered;
    }

    pub fn lease(&self, ipv6: bool) -> Option<IpAddr> {
        self.leases[usize::from(ipv6)]
    }
}
