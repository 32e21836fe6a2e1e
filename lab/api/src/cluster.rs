//! What all nodes share, and what they need from the machine around them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use crate::auth::Secrets;
use crate::endpoint::Endpoint;
use crate::endpoints::{self, resources::Statistics};
use crate::failure::{Result, die};
use crate::faults::Faults;
use crate::files::Folder;
use crate::requests::Requests;
use crate::slots::Slots;
use crate::tasks::Task;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PveRelease {
    Eight,
    Nine,
}

#[derive(Clone, Debug)]
pub struct ClusterSettings {
    pub release: PveRelease,
    /// Stands for `/etc/pve`.
    pub folder: PathBuf,
    pub nodes: Vec<NodeSettings>,
    /// How long the proxy waits for a handler before it answers 596.
    pub patience: Duration,
}

#[derive(Clone, Debug)]
pub struct NodeSettings {
    pub name: String,
    pub address: IpAddr,
    /// In the order of `/etc/network/interfaces`.
    pub interfaces: Vec<NodeInterface>,
}

#[derive(Clone, Debug, Default)]
pub struct NodeInterface {
    pub name: String,
    /// Present for a bridge, even if it has no port.
    pub bridge_ports: Option<String>,
    pub cidr: Option<String>,
    pub gateway: Option<String>,
}

/// The part of a cluster that is no file.
pub trait ClusterBackend: Send + Sync {
    fn is_up(&self, node: &str) -> bool;
    /// What `.members` says, which is wrong for a while after a node has failed.
    fn is_listed_online(&self, node: &str) -> bool {
        self.is_up(node)
    }
    fn is_running(&self, vmid: u32) -> bool;
    /// Starts a guest as its config file describes it.
    fn start(&self, node: &str, vmid: u32) -> io::Result<()>;
    /// Whether a VM whose disk comes from a real image gets [`Self::boot`] in place of `start`.
    fn runs_qemu(&self) -> bool {
        false
    }
    fn boot(&self, _vmid: u32, _machine: &crate::VmHardware) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn stop(&self, vmid: u32) -> io::Result<()>;
    /// What `ip -json address` prints inside a running guest.
    fn addresses(&self, vmid: u32) -> io::Result<String>;
    /// Gives a running guest the NICs that its config now has.
    fn update_nics(&self, _node: &str, _vmid: u32) -> io::Result<()> {
        Ok(())
    }
    /// Moves a guest, running or not. It may leave the config file to the caller.
    fn migrate(&self, _vmid: u32, _node: &str) -> io::Result<()> {
        Ok(())
    }
    /// The master of a new terminal on a node, and what runs on it: root's shell, or a login prompt.
    fn terminal(&self, _node: &str, _is_root: bool) -> io::Result<(File, Child)> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Called when a config file has been made, moved or removed.
    fn update_vmlist(&self) -> io::Result<()> {
        Ok(())
    }
    /// A program that will run on a node.
    fn command(&self, _node: &str, program: &str) -> io::Result<Command> {
        Ok(Command::new(program))
    }
    /// The folder that stands for a node's `/`. By default it is `files/NODE` in the cluster's.
    fn root_folder(&self, _node: &str) -> Option<PathBuf> {
        None
    }
}

pub struct StandInCluster {
    pub(crate) release: PveRelease,
    pub(crate) folder: Folder,
    pub(crate) nodes: Vec<NodeSettings>,
    pub(crate) patience: Duration,
    pub(crate) host: Arc<dyn ClusterBackend>,
    pub(crate) endpoints: Vec<Arc<Endpoint>>,
    pub(crate) secrets: Mutex<Secrets>,
    pub(crate) proxies: Mutex<endpoints::shell::Proxies>,
    pub(crate) slots: Slots,
    pub(crate) tasks: Mutex<BTreeMap<String, Arc<Task>>>,
    pub(crate) statistics: Mutex<Statistics>,
    pub(crate) faults: Faults,
    pub(crate) requests: Requests,
    pub(crate) dead_agents: Mutex<BTreeSet<u32>>,
    pub(crate) vms: Mutex<crate::vm::Memory>,
    pub(crate) hurried: AtomicBool,
}

impl ClusterSettings {
    pub fn new(release: PveRelease, folder: PathBuf, nodes: Vec<NodeSettings>) -> Self {
        Self { release, folder, nodes, patience: Duration::from_secs(30) }
    }
}

impl StandInCluster {
    /// Call [`StandInCluster::install`] next, unless the folder is already set up.
    pub fn new(settings: ClusterSettings, host: Arc<dyn ClusterBackend>) -> Arc<Self> {
        Arc::new(Self {
            release: settings.release,
            folder: Folder::new(settings.folder),
            nodes: settings.nodes,
            patience: settings.patience,
            host,
            endpoints: endpoints::all(settings.release).into_iter().map(Arc::new).collect(),
            secrets: Mutex::new(Secrets::new()),
            proxies: Mutex::default(),
            slots: Slots::default(),
            tasks: Mutex::default(),
            statistics: Mutex::default(),
            faults: Faults::default(),
            requests: Requests::new(),
            dead_agents: Mutex::default(),
            vms: Mutex::default(),
            hurried: AtomicBool::new(false),
        })
    }

    /// Does what pvestatd does: collects the status of all guests, now and every ten seconds.
    pub fn start_pvestatd(self: &Arc<Self>) {
        self.collect_statistics();
        let cluster = Arc::downgrade(self);
        thread::spawn(move || {
            loop {
                thread::sleep(Duration::from_secs(10));
                let Some(cluster) = cluster.upgrade() else { return };
                cluster.collect_statistics();
            }
        });
    }

    /// One of Proxmox's fixed waits, which a test may have shortened.
    pub(crate) fn wait(&self, seconds: u64) -> Duration {
        Duration::from_secs(seconds) / if self.hurried.load(Ordering::Relaxed) { 100 } else { 1 }
    }

    pub(crate) fn by_release<T>(&self, eight: T, nine: T) -> T {
        if self.release == PveRelease::Eight { eight } else { nine }
    }

    pub(crate) fn node(&self, name: &str) -> Result<&NodeSettings> {
        let Some(node) = self.nodes.iter().find(|node| node.name == name) else {
            die!(
                "hostname lookup '{name}' failed - failed to get address info for: {name}: \
                 Temporary failure in name resolution"
            );
        };
        Ok(node)
    }

    /// A lone node is in no cluster.
    pub(crate) fn name(&self) -> Option<&'static str> {
        (self.nodes.len() > 1).then_some("lab")
    }
}

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
