//! What a caller asks of a search for addresses.

use std::collections::BTreeMap;
use std::time::Duration;

use pvelink_model::{GuestDetails, Question, Selector, Vmid};

#[derive(Clone, Debug, Default)]
pub struct FindRequest {
    pub selector: Selector,
    pub question: Question,
    /// Keep asking for this long, until every guest has a verified address or no source for one.
    pub wait: Option<Duration>,
    /// Accept only an address that a lease, the config or the caller names.
    pub strict: bool,
    /// Where there is no verified address, accept one that is only configured or allocated.
    pub unverified: bool,
    /// The UUID and MAC of each guest that the caller has seen before. For any other vmid, the
    /// search is about the guest that has it at the start. A guest that takes a vmid later is never
    /// reported.
    pub expected: BTreeMap<Vmid, GuestDetails>,
}

pub const DEFAULT_WAIT: &str = "2m";
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Parses a time to wait: a number of seconds, or a time with its unit.
pub fn parse_wait(text: &str) -> Result<Duration, String> {
    let time =
        text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)).ok();
    time.filter(|time| *time <= LONGEST_WAIT)
        .ok_or_else(|| "give a time such as 90s or 5m, up to 24h".to_owned())
}
