//! The kernel's side: network devices and the packet socket. Nothing here changes the network.

mod counters;
mod fdb;
mod filter;
mod links;
mod netlink;
mod ovs;
mod socket;

pub use counters::counters;
pub use fdb::Fdb;
pub use filter::Filter;
pub use links::{Links, arp_cache};
pub use netlink::{LinkEvents, Netlink};
pub use socket::PacketSocket;
