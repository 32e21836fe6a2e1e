//! A restricted key by itself, with no user and no token.
//!
//! Its line in `authorized_keys` is like that of a service account's key, but its comment has
//! another prefix. So `setup` never touches a node key, and a node key never touches those of
//! `setup`.

use pvelink_connect::Nodes;
use pvelink_connect::ssh::{SshKey, SshLogin, SshTarget};
use pvelink_model::protocol::AdminRequest;
use pvelink_model::{HostKey, NodeName, PoolName};

use super::key_file::{self, DesiredKeys};
use super::{AccessError, AccountName, AdminSession, ClusterNodes, Rights, verify};

/// What follows [`AccountName::node_key_prefix`] in the comment.
const LABEL: &str = "terraform";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeKey {
    pub name: AccountName,
    /// `TYPE BASE64`.
    pub public: String,
    pub read_only: bool,
    pub pool: Option<PoolName>,
}

impl NodeKey {
    pub fn generate(name: &AccountName) -> SshKey {
        SshKey::generate(&(name.node_key_prefix() + LABEL))
    }

    fn desired_keys(&self) -> DesiredKeys {
        let rights =
            Rights { read_only: self.read_only, pool: self.pool.clone(), ..Rights::default() };
        let keys = [(LABEL.to_owned(), self.public.clone())].into();
        DesiredKeys { prefix: self.name.node_key_prefix(), scope: self.name.scope(&rights), keys }
    }
}

/// Root's `authorized_keys` on every node that can be reached, as they were a moment ago.
pub struct AuthorizedKeys<'a> {
    session: &'a AdminSession<'a>,
    cluster: ClusterNodes,
    files: Vec<String>,
}

impl<'a> AuthorizedKeys<'a> {
    pub async fn read(session: &'a AdminSession<'a>) -> Result<Self, AccessError> {
        let cluster = ClusterNodes::connect(&session.node).await?;
        let files = cluster.key_files().await?;
        Ok(Self { session, cluster, files })
    }

    pub fn find(&self, name: &AccountName) -> Option<NodeKey> {
        let prefix = name.node_key_prefix();
        let (public, scope) = self.files.iter().find_map(|file| key_file::first(file, &prefix))?;
        let (read_only, pool) = scope.map(|it| (it.read_only, it.pool)).unwrap_or_default();
        Some(NodeKey { name: name.clone(), public, read_only, pool })
    }

    /// Whether another line has the same key. sshd applies only the first line that matches.
    pub fn has_other_line(&self, name: &AccountName, public: &str) -> bool {
        let prefix = name.node_key_prefix();
        self.files.iter().any(|file| key_file::has_other_line(file, &prefix, public))
    }

    /// The nodes on which [`Self::install`] would change something.
    pub async fn outdated_nodes(&self, key: &NodeKey) -> Result<Vec<NodeName>, AccessError> {
        let mut outdated_nodes = Vec::new();
        for (node, file) in self.cluster.reachable().zip(&self.files) {
            if !key_file::edit(file, &key.desired_keys()).is_empty()
                || node.admin::<bool>(AdminRequest::Install { dry_run: true }).await?
            {
                outdated_nodes.push(node.name().clone());
            }
        }
        Ok(outdated_nodes)
    }

    /// Refuses a key that is already in use on another line, or whose pool does not exist.
    pub async fn check(&self, key: &NodeKey) -> Result<(), AccessError> {
        if self.has_other_line(&key.name, &key.public) {
            return Err(AccessError::KeyInUse);
        }
        self.session.check_pool(key.pool.as_ref()).await
    }

    /// Installs the node program and `key`, which replaces any other key of the same name.
    pub async fn install(&self, key: &NodeKey) -> Result<(), AccessError> {
        self.session.install_program(&self.cluster).await?;
        self.session.set_keys(&self.cluster, &key.desired_keys()).await
    }

    pub async fn remove(&self, name: &AccountName) -> Result<(), AccessError> {
        self.session.remove_keys(&self.cluster, name, name.node_key_prefix()).await
    }

    /// The SSH target for the key, and that node's host key.
    pub async fn login(&self) -> Result<(SshTarget, HostKey), AccessError> {
        let contact = self.cluster.first_contact(self.session.ssh.as_ref()).await?;
        Ok((contact.ssh, contact.host_key))
    }

    /// Checks that `login` reaches every node, and has the scope of `key` there.
    pub async fn verify(&self, key: &NodeKey, login: SshLogin) -> Result<(), AccessError> {
        let nodes = self.cluster.reachable_names();
        let login = Nodes::open(Some(login), self.session.program, false).await;
        verify::key_works(login, &key.desired_keys().scope, &nodes).await
    }
}
