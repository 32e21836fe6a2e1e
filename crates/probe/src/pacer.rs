//! Limiting the frames sent to a tap, so that its queue never overflows.
//!
//! A tap queues 1000 frames and then drops without an error, the guest's own traffic too. Its
//! `tx_packets` counts a frame when QEMU takes it, so that counter is our acknowledgement.

use crate::{SILENCE_TIMEOUT, Time};

/// A link's transmit counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TapCounters {
    pub taken: u64,
    pub dropped: u64,
}

/// For a tap that the guest reads: how many frames may be queued, and the time between bursts.
const FLOWING: (u64, Time) = (264, Time::from_millis(1));
/// The same limits for a tap that has not been seen to be read, such as a paused or booting
/// guest's.
const UNPROVEN: (u64, Time) = (4, Time::from_millis(20));
const SMALL_BURST: usize = 4;
/// How long a tap that was being read may pause, as it does when the node is busy.
const MAX_PAUSE: Time = Time::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct TapPacer {
    counters: Option<TapCounters>,
    unread: u64,
    flowing: bool,
    /// When frames were last sent, and how many.
    last_sent: Option<(Time, usize)>,
    /// Since when queued frames have waited without the guest reading any.
    waiting_since: Option<Time>,
}

impl TapPacer {
    /// Handles fresh counters, and says whether the tap has dropped something.
    pub fn update(&mut self, new: TapCounters) -> bool {
        let old = self.counters.replace(new).unwrap_or(new);
        let (taken, dropped) =
            (new.taken.saturating_sub(old.taken), new.dropped.saturating_sub(old.dropped));
        self.forget(taken.saturating_add(dropped));
        if taken > 0 {
            self.flowing = true;
            self.waiting_since = None;
        }
        dropped > 0
    }

    /// Stops counting `frames` as queued, because they were read, dropped or never sent.
    pub fn forget(&mut self, frames: u64) {
        self.unread = self.unread.saturating_sub(frames);
    }

    /// How many frames may go now.
    pub fn room(&self, now: Time) -> usize {
        let (window, interval) = self.limits();
        // A small burst needs no pause after it. Only a sweep must leave the guest time.
        let is_due = self.last_sent.is_none_or(|(last, frames)| {
            now >= last + interval || self.flowing && frames <= SMALL_BURST
        });
        if is_due { usize::try_from(window.saturating_sub(self.unread)).unwrap_or(0) } else { 0 }
    }

    pub fn sent(&mut self, frames: usize, now: Time) {
        if frames > 0 {
            self.unread += frames as u64;
            self.last_sent = Some((now, frames));
            self.waiting_since.get_or_insert(now);
        }
    }

    /// When to look at the counters again, if frames are waiting to go.
    pub fn next_poll(&self, now: Time) -> Time {
        let is_fresh = self.waiting_since.is_none_or(|since| now < since + UNPROVEN.1);
        now + if is_fresh { FLOWING.1 } else { UNPROVEN.1 / 2 }
    }

    /// Whether the guest has stopped taking frames.
    pub fn is_stalled(&self, now: Time) -> bool {
        let timeout = if self.flowing { MAX_PAUSE } else { SILENCE_TIMEOUT };
        self.waiting_since.is_some_and(|since| now >= since + timeout)
    }

    /// Starts a pass. A tap that has stalled goes back to the low limits.
    pub fn restart(&mut self, now: Time) {
        self.flowing &= !self.is_stalled(now);
        self.waiting_since = (self.unread > 0).then_some(now);
    }

    fn limits(&self) -> (u64, Time) {
        if self.flowing { FLOWING } else { UNPROVEN }
    }
}
