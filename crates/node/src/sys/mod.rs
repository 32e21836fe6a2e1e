//! The kernel's side: network devices and the packet socket. Nothing here changes the network.

mod filter;
mod links;
mod socket;

pub use links::{Device, LinkEvents, Links, counters, neighbours};
pub use socket::PacketSocket;
