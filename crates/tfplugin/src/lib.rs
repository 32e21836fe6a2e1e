//! Version 6 of the protocol between Terraform or OpenTofu and a provider.
//!
//! It knows nothing of what is provided, and has no opinion on plans: no defaults, no diffs.
//!
//! It is written by hand because HashiCorp's SDKs exist only for Go, and none of the Rust crates
//! could set `legacy_type_system`, authenticate the client, or tell a resource to stop.
//!
//! Implement [`Provider`], [`Resource`] and [`DataSource`] in terms of [`Value`], and hand them to
//! a [`Plugin`]. All calls run on one thread, so nothing has to be `Send`, and nothing may block.

mod diagnostic;
mod encoding;
mod grpc;
mod messages;
mod plugin;
mod resource;
mod schema;
mod server;
mod tls;
mod value;

pub use diagnostic::{Diagnostic, Path, PathStep, Severity};
pub use plugin::Plugin;
pub use resource::{Call, Change, DataSource, Plan, Provider, Resource, State, Stop};
pub use schema::{Attribute, Block, Mode, NestedBlock, Nesting, Type};
pub use server::was_started_as_plugin;
pub use value::Value;
