//! From settings to live connections.
//!
//! This crate knows where credentials come from and how to reach a node with them. It never
//! decides what to ask for or what to change.
//!
//! Start at [`Settings`], which opens [`Nodes`].

mod access;
mod error;
mod node;
mod nodes;
mod profile;
mod settings;
pub mod ssh;
mod values;
pub mod vault;

pub use access::{Access, Contact, ExportFormat};
pub use error::Error;
pub use node::{Node, Program, Reports};
pub use nodes::Nodes;
pub use profile::{ProfileError, Profiles};
pub use settings::{Flags, Settings, SettingsError};
pub use values::{
    Environment, Field, Source, Values, looks_like_secret, quoted, read_ca, read_text, switch,
};
pub use vault::VaultError;
