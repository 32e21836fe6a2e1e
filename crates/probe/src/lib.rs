//! Discovery as a state machine: frames and time go in, frames and reports come out.
//!
//! Every NIC of a guest ends in a tap on its node, so each guest is asked on its own wire, and
//! only what it answers there counts. This crate has no socket, clock or file: a driver supplies
//! those, and tests supply a simulation. `docs/discovery.md` explains the questions.
//!
//! Describe the node's devices as a [`Topology`] and the guests as [`Subject`]s, and run a [`Probe`].

mod boot_rom;
mod check;
mod conflict;
mod context;
mod frame;
mod inquiry;
mod interface;
mod ipv4;
mod ipv6;
mod memory;
mod nic;
mod pace;
mod probe;
mod ranges;
mod segments;
mod topology;
mod verdict;
mod vlan_search;
mod world;

pub use frame::{PING_ID, RawFrame, TCP_PORT};
pub use pace::Counters;
pub use probe::{Direction, Probe, Transmit};
pub use topology::{
    Device, DeviceKind, Link, Network, NodeAddress, Port, PortVlans, Switch, Tag, Tags, Topology,
    Untagged,
};
pub use world::{BridgeFdb, Subject, Wire, World};

/// Frames that are too few to need pacing, by the link that they are for.
type Outbox = std::collections::BTreeMap<Link, Vec<RawFrame>>;

/// Time since any fixed start.
pub type Time = std::time::Duration;

/// How long a guest gets before the next kind of question is tried.
const PAUSE: Time = Time::from_millis(50);

/// How long a guest gets in all, before it counts as silent.
const SILENCE: Time = Time::from_millis(200);
