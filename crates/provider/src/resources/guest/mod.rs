//! What `proxmox_vm_qemu` and `proxmox_lxc` share.
//!
//! Each implements [`GuestResource`], and [`lifecycle`] then reads, creates, changes and destroys
//! its guests. [`table`] has the attributes that both have, and [`journal`] lets a run finish a
//! guest that a killed run began.

pub mod addresses;
pub mod checks;
pub mod diagnostics;
pub mod id;
pub mod journal;
pub mod lifecycle;
mod resource;
pub mod table;
pub mod values;

pub use resource::{GuestResource, StoredIdentity};
