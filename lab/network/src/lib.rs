//! The lab's real-kernel tier: VLANs, Open vSwitch, bonds and SDN, wired as Proxmox wires them.
//!
//! Each file in `lab/networks` is a [`case::Case`]. [`suite`] runs on this machine and boots the
//! VMs. In a VM, [`trial`] builds one case's network, runs the real `pvelink ip` on the node, and
//! compares its output with what the case expects. No product crate is used.

mod answer;
pub mod case;
mod guest;
mod host;
mod lan;
mod node;
mod subnet;
pub mod suite;
pub mod trial;
mod wiring;
