//! From settings to live connections.
//!
//! This crate knows where credentials come from and how to reach a node with them. It never
//! decides what to ask for or what to change.
//!
//! Start at [`Settings`], which opens [`Nodes`].

mod access;
mod environment;
mod error;
mod field;
mod files;
mod node;
mod nodes;
mod profile;
mod retry;
mod settings;
mod slot;
pub mod ssh;
mod values;
pub mod vault;

pub use access::{Access, Contact, ExportFormat};
pub use environment::{Environment, switch};
pub use error::Error;
pub use field::Field;
pub use files::{draft, read_ca, read_text};
pub use node::{Node, Program, Reports};
pub use nodes::Nodes;
pub use profile::{ProfileError, Profiles};
pub use retry::{thrice, until_admitted};
pub use settings::{Flags, Settings, SettingsError};
pub use values::{Source, Values, looks_like_secret};
pub use vault::VaultError;
