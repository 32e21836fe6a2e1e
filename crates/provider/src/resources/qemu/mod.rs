//! The resource `proxmox_vm_qemu`.
//!
//! [`table`] says what each attribute is. By that table, [`spec`] maps Terraform's values to
//! `pvelink_cluster::guest::qemu`, and [`refresh`] and [`import`] map back. [`plan`] decides what
//! a configuration changes. A [`VmDialect`] adapts all this to another release's schema and states.

pub mod attr;
mod dialect;
mod identity;
pub mod import;
pub mod plan;
pub mod refresh;
mod resource;
pub mod spec;
pub mod table;
pub mod validate;

pub use dialect::{StateHistory, VmDialect};
pub use resource::VmResource;

#[cfg(test)]
pub mod tests;
