//! Where to log in over SSH, with which key, and which host keys to accept.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use pvelink_model::HostKey;
use tokio::sync::OnceCell;

use super::{SshAgent, SshKey, SshTarget};

/// The name under which pinned keys are shown to `ssh`.
pub(super) const PINNED_NAME: &str = "pvelink-pinned";

/// One way to log in to a node.
#[derive(Clone, Debug)]
pub struct SshLogin {
    pub target: SshTarget,
    /// In place of `~/.ssh/config`.
    pub config: Option<PathBuf>,
    /// If given, no other key and no password is tried.
    pub key: Option<SshKey>,
    /// If given, no other host key is accepted.
    pub host_keys: Vec<HostKey>,
    /// Another member of the cluster, reached with the user, port and jump host of `target`.
    pub address: Option<IpAddr>,
    pub(crate) agent: Arc<OnceCell<SshAgent>>,
}

impl SshLogin {
    pub fn new(target: SshTarget) -> Self {
        Self {
            target,
            config: None,
            key: None,
            host_keys: Vec::new(),
            address: None,
            agent: Arc::default(),
        }
    }

    /// Where this goes, for messages.
    pub fn destination(&self) -> String {
        self.address.map_or_else(|| self.target.to_string(), |address| address.to_string())
    }
}
