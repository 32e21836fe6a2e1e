//! From settings to live connections.
//!
//! This crate knows where credentials come from and how to reach a node with them. It never
//! decides what to ask for or what to change.
//!
//! Start at [`Settings`], which opens [`Nodes`].

mod error;
mod node;
mod nodes;
mod settings;
pub mod ssh;

pub use error::Error;
pub use node::{Node, Program, Reports};
pub use nodes::Nodes;
pub use settings::{Flags, Settings, SettingsError};
