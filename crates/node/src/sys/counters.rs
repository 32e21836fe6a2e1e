//! How many frames each tap has handed to its guest, and how many it has dropped.

use std::fs;
use std::io;

use pvelink_probe::{Counters, Link};

use super::Links;

/// Up to this many taps, their own files are quicker to read than the table of every device.
const FEW: usize = 10;

/// Has those of `taps` that still exist, and maybe other devices.
pub fn counters(links: &Links, taps: &[Link]) -> io::Result<Vec<(Link, Counters)>> {
    if taps.len() <= FEW {
        return Ok(taps.iter().filter_map(|&tap| Some((tap, own(links.name(tap)?)?))).collect());
    }
    let row = |line: &str| {
        let (name, columns) = line.split_once(':')?;
        // Eight columns for receiving, then bytes, packets, errors and drops.
        let mut columns = columns.split_ascii_whitespace();
        let (taken, dropped) = (columns.nth(9)?.parse().ok()?, columns.nth(1)?.parse().ok()?);
        Some((links.get(name.trim())?.port.link, Counters { taken, dropped }))
    };
    Ok(String::from_utf8_lossy(&fs::read("/proc/net/dev")?).lines().filter_map(row).collect())
}

fn own(name: &str) -> Option<Counters> {
    let read = |counter: &str| {
        let path = format!("/sys/class/net/{name}/statistics/{counter}");
        fs::read_to_string(path).ok()?.trim().parse().ok()
    };
    Some(Counters { taken: read("tx_packets")?, dropped: read("tx_dropped")? })
}
