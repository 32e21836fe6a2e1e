//! The Ansible inventory of a cluster's guests.

mod formats;
mod hosts;
#[cfg(test)]
pub(crate) mod tests;
mod variable;

pub use hosts::{Inventory, InventoryHost};
pub use variable::Variable;
