//! The kernel's side: network devices and the packet socket. Nothing here changes the network.

mod counters;
mod filter;
mod links;
mod socket;

pub use counters::counters;
pub use filter::Filter;
pub use links::{Learnt, LinkEvents, Links, Members, neighbours};
pub use socket::PacketSocket;
