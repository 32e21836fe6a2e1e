//! Runs the stand-in on loopback, for tests that need no lab.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use crate::locks::lock_mutex;
use crate::{
    AdminCredentials, ClusterBackend, ClusterSettings, NodeInterface, NodeSettings, PveRelease,
    StandInCluster, ToolOutput,
};

/// A backend whose nodes and guests are only entries in lists, which a test can change.
#[derive(Default)]
pub struct LoopbackBackend {
    pub down: Mutex<BTreeSet<String>>,
    /// What `ip -json address` would print in each running guest.
    pub running: Mutex<BTreeMap<u32, String>>,
}

impl ClusterBackend for LoopbackBackend {
    fn is_up(&self, node: &str) -> bool {
        !lock_mutex(&self.down).contains(node)
    }

    fn is_running(&self, vmid: u32) -> bool {
        lock_mutex(&self.running).contains_key(&vmid)
    }

    fn start(&self, _node: &str, vmid: u32) -> io::Result<()> {
        lock_mutex(&self.running).insert(vmid, "[]".into());
        Ok(())
    }

    fn stop(&self, vmid: u32) -> io::Result<()> {
        lock_mutex(&self.running).remove(&vmid);
        Ok(())
    }

    fn addresses(&self, vmid: u32) -> io::Result<String> {
        lock_mutex(&self.running).get(&vmid).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

/// A running cluster on loopback. It starts with no guests: write their configs into `folder`. The
/// status in `/cluster/resources` changes only after `api refresh`.
pub struct Loopback {
    /// The first node's URL, ending in `/api2/json`.
    pub url: String,
    /// Each node's port on 127.0.0.1.
    pub ports: Vec<u16>,
    pub ca: PathBuf,
    pub token_id: String,
    pub token_secret: String,
    pub root_password: String,
    pub folder: PathBuf,
    pub machines: Arc<LoopbackBackend>,
    cluster: Arc<StandInCluster>,
    _scratch: TempDir,
}

impl Loopback {
    /// Starts a cluster with the nodes `pve` and `pve2`.
    pub fn start(release: PveRelease) -> io::Result<Self> {
        Self::start_with(release, |_| {})
    }

    pub fn start_with(
        release: PveRelease,
        adjust: impl FnOnce(&mut ClusterSettings),
    ) -> io::Result<Self> {
        let scratch = TempDir::new()?;
        let bridge = NodeInterface {
            name: "vmbr0".into(),
            bridge_ports: Some(String::new()),
            ..NodeInterface::default()
        };
        let node = |name: &str| NodeSettings {
            name: name.into(),
            address: Ipv4Addr::LOCALHOST.into(),
            interfaces: vec![bridge.clone()],
        };
        let mut settings =
            ClusterSettings::new(release, scratch.path().into(), vec![node("pve"), node("pve2")]);
        adjust(&mut settings);
        let (folder, machines) = (settings.folder.clone(), Arc::new(LoopbackBackend::default()));
        let cluster = StandInCluster::new(settings, machines.clone());
        let AdminCredentials { token_id, token_secret, root_password, ca } = cluster.install()?;
        let mut ports = Vec::new();
        for node in &cluster.nodes {
            for kind in ["lxc", "qemu-server"] {
                std::fs::create_dir_all(folder.join("nodes").join(&node.name).join(kind))?;
            }
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            ports.push(listener.local_addr()?.port());
            cluster.serve(&node.name, listener);
        }
        let url = format!("https://127.0.0.1:{}/api2/json", ports[0]);
        Ok(Self {
            url,
            ports,
            ca,
            token_id,
            token_secret,
            root_password,
            folder,
            machines,
            cluster,
            _scratch: scratch,
        })
    }

    /// The names of all endpoints, such as `GET /pools/{poolid}`.
    pub fn endpoints(&self) -> Vec<String> {
        self.cluster.endpoints.iter().map(|it| format!("{} {}", it.method, it.path)).collect()
    }

    /// Runs `api`, `pvesh`, `pveum` or `pvesm` on the first node.
    pub fn run(&self, line: &[&str]) -> ToolOutput {
        self.cluster.run(&self.cluster.nodes[0].name, line)
    }
}
