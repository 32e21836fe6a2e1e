//! Muting a link that floods, so that it cannot fill the socket that all guests share.

use std::collections::HashMap;

use pvelink_probe::{FrameDirection, IfIndex, Time};

/// Frames a link may bring in one period, beyond one for each that was sent on it.
const ALLOWANCE: i64 = 500;
const PERIOD: Time = Time::from_secs(1);
/// The filter's size is limited.
const MAX_MUTED: usize = 128;

#[derive(Default)]
pub struct FloodGuard {
    balance: HashMap<(IfIndex, FrameDirection), i64>,
    period_ends: Time,
    pub muted: Vec<(IfIndex, FrameDirection)>,
}

impl FloodGuard {
    pub fn sent(&mut self, link: IfIndex, frames: usize) {
        *self.balance.entry((link, FrameDirection::Incoming)).or_default() -=
            i64::try_from(frames).unwrap_or(0);
    }

    /// Counts a frame, and says whether that has muted its link.
    pub fn received(&mut self, link: IfIndex, direction: FrameDirection) -> bool {
        let balance = self.balance.entry((link, direction)).or_default();
        *balance += 1;
        let mutes = *balance > ALLOWANCE
            && self.muted.len() < MAX_MUTED
            && !self.muted.contains(&(link, direction));
        self.muted.extend(mutes.then_some((link, direction)));
        mutes
    }

    /// Unmutes every link once a period is over.
    pub fn tick(&mut self, now: Time) {
        if now >= self.period_ends {
            *self = Self { period_ends: now + PERIOD, ..Self::default() };
        }
    }
}
