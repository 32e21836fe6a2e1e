//! How many frames each tap has handed to its guest, and how many it has dropped.

use std::io;

use pvelink_probe::{IfIndex, TapCounters};

use super::netlink::{Netlink, NetlinkRequest, attribute, field};

// From the kernel's `if_link.h` and `rtnetlink.h`.
const RTM_GETSTATS: u16 = 94;
const IFLA_STATS_LINK_64: u16 = 1;

/// Up to this many taps, it is quicker to ask about each than to list every device.
const MAX_SINGLE_QUERIES: usize = 10;

/// The counters of those `taps` that still exist, and possibly of other devices.
pub fn counters(
    netlink: &mut Netlink,
    taps: &[IfIndex],
) -> io::Result<Vec<(IfIndex, TapCounters)>> {
    // `struct if_stats_msg`: a family, the device, and a bit for each kind of statistics.
    let header =
        |link: IfIndex| [0, link, 1 << (IFLA_STATS_LINK_64 - 1)].map(u32::to_ne_bytes).concat();
    let mut all = Vec::new();
    let mut add = |message: &[u8]| all.extend(parse(message));
    if taps.len() > MAX_SINGLE_QUERIES {
        let request = NetlinkRequest { kind: RTM_GETSTATS, fixed: &header(0), attributes: &[] };
        netlink.dump(&request, add)?;
    } else {
        for &tap in taps {
            let request =
                NetlinkRequest { kind: RTM_GETSTATS, fixed: &header(tap), attributes: &[] };
            // It fails if the guest has just stopped.
            let _ = netlink.get(&request, &mut add);
        }
    }
    Ok(all)
}

fn parse(message: &[u8]) -> Option<(IfIndex, TapCounters)> {
    // Places in `struct rtnl_link_stats64`.
    const TX_PACKETS: usize = 1;
    const TX_DROPPED: usize = 7;
    let statistics = attribute(message.get(12..)?, IFLA_STATS_LINK_64)?;
    let counter = |place: usize| field(statistics, place * 8).map(u64::from_ne_bytes);
    let counters = TapCounters { taken: counter(TX_PACKETS)?, dropped: counter(TX_DROPPED)? };
    Some((IfIndex::from_ne_bytes(field(message, 4)?), counters))
}
