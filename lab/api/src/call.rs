//! One request as its handler sees it, whether it came over HTTP or from a tool on a node.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::cluster::StandInCluster;
use crate::endpoint::Endpoint;
use crate::failure::{Failure, Result, die};
use crate::faults::{Fault, Kind};
use crate::files::split_list;
use crate::files::user::UserConfig;
use crate::params::Params;
use crate::slots::Slot;

#[derive(Clone)]
pub struct Call {
    pub cluster: Arc<StandInCluster>,
    pub endpoint: Arc<Endpoint>,
    /// Where the handler runs.
    pub node: String,
    /// Where the request arrived.
    pub reached: String,
    /// A user or a token, or empty before a login.
    pub user: String,
    pub params: Params,
    /// `user.cfg` when the request arrived.
    pub users: UserConfig,
    pub fault: Option<Fault>,
    /// The length of a list of which the result is one page.
    pub total: OnceLock<usize>,
}

impl Call {
    pub fn new(
        cluster: &Arc<StandInCluster>,
        endpoint: Arc<Endpoint>,
        reached: &str,
        user: &str,
        params: Params,
        fault: Option<Fault>,
    ) -> Result<Self> {
        let named = params.get("node").filter(|_| endpoint.path.starts_with("/nodes/"));
        let node = named.filter(|node| *node != "localhost").map_or(reached, String::as_str).into();
        let users = UserConfig::read(&cluster.folder, cluster.release)?;
        let (cluster, user, total) = (cluster.clone(), user.into(), OnceLock::new());
        let reached = reached.into();
        Ok(Self { cluster, endpoint, node, reached, user, params, users, fault, total })
    }

    pub fn run(&self) -> Result<Value> {
        if let Some(Fault { kind: Kind::Delay, duration }) = self.fault {
            thread::sleep(duration);
        }
        if self.suffers(Kind::Error) {
            die!("ipcc_send_rec[1] failed: Connection refused");
        }
        (self.endpoint.verify)(&self.endpoint.params, &self.params, self.cluster.release)?;
        (self.endpoint.handler)(self)
    }

    pub fn suffers(&self, kind: Kind) -> bool {
        self.fault.is_some_and(|fault| fault.kind == kind)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    /// Empty if absent.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value == "1")
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        split_list(self.text(name))
    }

    /// Whether an optional filter lets a value through.
    pub fn wants(&self, name: &str, value: &str) -> bool {
        self.get(name).is_none_or(|wanted| wanted == value)
    }

    /// Whether the caller holds any one of the privileges.
    pub fn may(&self, path: &str, privileges: &[&str]) -> bool {
        let held = self.users.privileges(&self.user, path);
        privileges.iter().any(|privilege| held.contains_key(*privilege))
    }

    pub fn require(&self, path: &str, privileges: &[&str]) -> Result<()> {
        if self.may(path, privileges) {
            return Ok(());
        }
        Err(Failure::denied(format!("{path}, {}", privileges.join("|"))))
    }

    /// Takes the cluster-wide lock on a file of `/etc/pve`.
    pub fn lock_file(&self, name: &str) -> Result<Slot<'_>> {
        let name = format!("file-{}", name.replace('.', "_"));
        let Some(lock) = self.cluster.lock(&name, self.suffers(Kind::LockTimeout)) else {
            die!("cfs-lock '{name}' error: got lock request timeout");
        };
        Ok(lock)
    }

    /// Changes `user.cfg` under its lock. `failed` starts the message if that goes wrong.
    pub fn change_users(
        &self,
        failed: &str,
        change: impl FnOnce(&mut UserConfig) -> Result<()>,
    ) -> Result<Value> {
        let attempt = || {
            let _lock = self.lock_file("user.cfg")?;
            let mut users = UserConfig::read(&self.cluster.folder, self.cluster.release)?;
            change(&mut users)?;
            self.cluster.folder.write("user.cfg", &users.to_string())?;
            Ok(Value::Null)
        };
        attempt().map_err(|failure: Failure| failure.during(failed))
    }
}

impl StandInCluster {
    /// Waits ten seconds for a lock, in vain if a fault has `jammed` it.
    pub(crate) fn lock(&self, name: &str, jammed: bool) -> Option<Slot<'_>> {
        if jammed {
            thread::sleep(self.wait(10));
            return None;
        }
        self.slots.take(name, 1, Duration::from_secs(10))
    }
}
