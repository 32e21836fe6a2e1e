//! Tests pvelink under a real kernel, with VLANs, Open vSwitch, bonds and SDN wired as on Proxmox.
//!
//! Each file in `lab/networks` is a [`case::NetworkCase`]. [`suite`] runs on this machine and boots
//! the VMs. In a VM, [`runner`] builds one case's network, runs the real `pvelink ip` on the node,
//! and compares its output with what the case expects. No product crate is used.

pub mod case;
mod guest;
mod host;
mod lan;
mod node;
mod output;
pub mod runner;
mod subnet;
pub mod suite;
mod wiring_check;
