//! The resource `proxmox_vm_qemu`. Starting the tool is what costs, so a test holds several cases.

mod addresses;
mod agents;
mod arguments;
mod changes;
mod clones;
mod containers;
mod examples;
mod faults;
mod migration;
mod mistakes;
mod nodes;
mod older;
mod quirks;
mod random;
mod report;
pub mod story;
mod switches;
pub mod telmate;
mod unstored;

pub use self::report::Report;
pub use self::story::{KEY, api, hcl, writes};
