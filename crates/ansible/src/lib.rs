//! Hands guests to Ansible and AWX.
//!
//! It finds no addresses: it takes the reports of a search, and knows nothing of Terraform.
//!
//! Start at [`Inventory`], and at [`awx::sync`] for AWX.

pub mod awx;
mod inventory;

pub use inventory::{Inventory, InventoryHost, Variable};
