//! Many conflict questions for one guest, as when all guests of a large segment are asked at once.
//!
//! They are paced like a sweep, so that they cannot fill the guest's tap. The last one is for the
//! guest's own address: a guest answers in order, so that answer ends the batch.

use std::collections::VecDeque;
use std::net::IpAddr;

use crate::{RawFrame, Time};

/// How long the last answer may take.
const LAST_ANSWER_TIMEOUT: Time = Time::from_millis(100);

#[derive(Debug)]
pub(crate) struct Batch {
    /// When the checks that wait for it began.
    pub since: Time,
    /// The guest's own address, which the last frame asks for.
    pub own: IpAddr,
    frames: VecDeque<RawFrame>,
    last_sent: Time,
}

impl Batch {
    pub fn new(frames: Vec<RawFrame>, own: IpAddr, now: Time) -> Self {
        Self { since: now, own, frames: frames.into(), last_sent: now }
    }

    pub fn is_sending(&self) -> bool {
        !self.frames.is_empty()
    }

    pub fn take(&mut self, room: usize, now: Time) -> Vec<RawFrame> {
        let count = room.min(self.frames.len());
        if count > 0 {
            self.last_sent = now;
        }
        self.frames.drain(..count).collect()
    }

    /// When to give up on the guest, if it has taken no frame or given no last answer by then.
    pub fn deadline(&self) -> Time {
        self.last_sent + LAST_ANSWER_TIMEOUT
    }
}
