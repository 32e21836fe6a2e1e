//! Hands guests to SSH, Ansible and AWX.
//!
//! It finds no addresses: it takes the reports of a search, and knows nothing of Terraform.
//!
//! Start at [`Inventory`], and at [`ssh`] for a login.

pub mod awx;
mod identity;
mod inventory;
mod jump;
pub mod ssh;

pub use identity::Identity;
pub use inventory::{Host, Inventory, Variable};
pub use jump::Jump;
