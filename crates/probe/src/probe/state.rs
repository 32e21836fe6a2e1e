//! The data of a [`Probe`], which its main loop and its final checks share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;

use pvelink_model::{GuestReport, Question, Vmid};

use crate::conflict::ProxyTests;
use crate::guest::GuestProbe;
use crate::segments::{SegmentId, Segments};
use crate::{IfIndex, Outbox};

/// Answers one [`Question`].
///
/// The driver loops: it hands in frames and counters, calls [`Self::advance`], sends all of
/// [`Self::poll_transmit`], and takes [`Self::poll_report`]. If it sent nothing, it then sleeps
/// until a frame comes or the time that `advance` returned.
#[derive(Debug)]
pub struct Probe {
    pub(super) question: Question,
    pub(super) rng: fastrand::Rng,
    pub(super) segments: Segments,
    pub(super) guests: BTreeMap<Vmid, GuestProbe>,
    pub(super) taps: BTreeMap<IfIndex, Vmid>,
    pub(super) outbox: Outbox,
    /// The addresses that have been checked for a conflict. A reply for any other is ignored.
    pub(super) claims: BTreeSet<IpAddr>,
    pub(super) proxies: ProxyTests,
    /// The segments for which the driver has been asked for neighbours.
    pub(super) has_neighbours: BTreeSet<SegmentId>,
    /// The guest whose turn it is to send.
    pub(super) turn: Option<Vmid>,
    pub(super) reports: VecDeque<GuestReport>,
}
