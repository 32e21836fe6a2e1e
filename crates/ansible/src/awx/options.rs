//! What a caller gives to a sync: its options, the guests, and somewhere to report to.

use std::collections::BTreeSet;

use pvelink_connect::ssh::SshTarget;
use pvelink_model::HostKey;
use pvelink_model::advice::Message;

use super::{ClusterFingerprint, ContainerGroup, HostPatterns, JumpHost, KeySource};
use crate::Inventory;

pub struct SyncOptions {
    pub organization: Option<String>,
    /// The inventory that guests go to. Without guests, it is only read.
    pub inventory: Option<String>,
    /// Whether the guests may take the place of another cluster's there.
    pub replace_cluster: bool,
    pub jump: Option<JumpOptions>,
    pub dry_run: bool,
}

pub struct JumpOptions {
    pub host: JumpHost,
    pub key: KeySource,
    /// If given, the jump host must have this key, whatever the credential says.
    pub host_key: Option<HostKey>,
    pub credential: String,
    /// `None` keeps the credential's, which at first is every host.
    pub targets: Option<HostPatterns>,
    /// Hosts behind the jump host that no inventory names.
    pub hosts: Vec<SshTarget>,
    pub job_templates: BTreeSet<String>,
    /// The hosts whose keys may have changed.
    pub accept_new_keys: Vec<String>,
    pub container_group: Option<ContainerGroup>,
}

/// The guests to push.
pub struct GuestsToSync {
    pub inventory: Inventory,
    /// The selectors as text. The same selectors must always give the same text.
    pub selection: String,
    pub cluster: ClusterFingerprint,
}

pub trait SyncReporter {
    /// The step that is under way. It is shown only until the next one.
    fn progress(&self, text: &str);
    fn note(&self, text: &str);
    fn warning(&self, message: Message);
    /// A change, once it is made. In a dry run, one that would be.
    fn change(&self, text: &str);
    /// The manifest of the Kubernetes Secret.
    fn secret(&self, text: &str) -> std::io::Result<()>;
}
