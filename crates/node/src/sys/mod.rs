//! The kernel's side: network devices and the packet socket. Nothing here changes the network.

mod filter;
mod links;
mod socket;

pub use filter::Filter;
pub use links::{Device, Learnt, LinkEvents, Links, Members, counters, neighbours};
pub use socket::PacketSocket;
