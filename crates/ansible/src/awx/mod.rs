//! Syncs guests, and an SSH route through a jump host, to AWX.
//!
//! [`sync`] reads AWX, plans, tests the route, and only then writes. It keeps no local state: AWX
//! records which objects sync created and every host key, so any machine can run it.

mod apply;
mod client;
mod contents;
mod controller;
mod credential_type;
mod destinations;
mod error;
mod fingerprint;
mod hop_check;
mod inventory_plan;
mod jump;
mod key;
mod known_hosts;
mod kubernetes;
mod options;
mod plan;
mod record;
mod refusal;
mod route_check;
mod state;
mod sync;
#[cfg(test)]
mod tests;

pub use client::AwxClient;
pub use controller::Controller;
pub use error::AwxError;
pub use fingerprint::ClusterFingerprint;
pub use jump::{HostPatterns, JumpHost};
pub use key::{JumpKey, KeySource};
pub use kubernetes::{ContainerGroup, KubernetesName};
pub use options::{GuestsToSync, JumpOptions, SyncOptions, SyncReporter};
pub use sync::sync;

use client::AwxId;
use contents::{AwxHost, AwxVariables, InventoryContents, InventoryEdit, MADE_BY};
use jump::{JUMP_ALIAS, KEY_FILE_ONLY, normalize_host, ssh_config, with_port, with_port_unless_22};
use known_hosts::KnownHosts;
