//! Represents one request as its handler sees it, whether it came over HTTP or from a tool on a
//! node.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::cluster::StandInCluster;
use crate::endpoint::ApiEndpoint;
use crate::error::{PveError, PveResult, die};
use crate::faults::{InjectedFault, InjectedFaultKind};
use crate::files::split_list;
use crate::files::user::UserConfig;
use crate::locks::LockGuard;
use crate::params::Params;

#[derive(Clone)]
pub struct HandlerCall {
    pub cluster: Arc<StandInCluster>,
    pub endpoint: Arc<ApiEndpoint>,
    /// The node on which the handler runs.
    pub node: String,
    /// The node that received the request.
    pub entry_node: String,
    /// A user or a token, or empty before a login.
    pub user: String,
    pub params: Params,
    /// `user.cfg` when the request arrived.
    pub users: UserConfig,
    pub fault: Option<InjectedFault>,
    /// For a paged result, the length of the whole list.
    pub total: OnceLock<usize>,
}

impl HandlerCall {
    pub fn new(
        cluster: &Arc<StandInCluster>,
        endpoint: Arc<ApiEndpoint>,
        entry_node: &str,
        user: &str,
        params: Params,
        fault: Option<InjectedFault>,
    ) -> PveResult<Self> {
        let named = params.get("node").filter(|_| endpoint.path.starts_with("/nodes/"));
        let node =
            named.filter(|node| *node != "localhost").map_or(entry_node, String::as_str).into();
        let users = UserConfig::read(&cluster.folder, cluster.release)?;
        let (cluster, user, total) = (cluster.clone(), user.into(), OnceLock::new());
        let entry_node = entry_node.into();
        Ok(Self { cluster, endpoint, node, entry_node, user, params, users, fault, total })
    }

    pub fn run(&self) -> PveResult<Value> {
        if let Some(InjectedFault { kind: InjectedFaultKind::Delay, duration }) = self.fault {
            thread::sleep(duration);
        }
        if self.has_fault(InjectedFaultKind::Error) {
            die!("ipcc_send_rec[1] failed: Connection refused");
        }
        (self.endpoint.verify)(&self.endpoint.params, &self.params, self.cluster.release)?;
        let writes = self.endpoint.method != "GET" && !self.endpoint.path.ends_with("/ticket");
        if writes && !self.has_quorum() {
            die!("cluster not ready - no quorum?");
        }
        (self.endpoint.handler)(self)
    }

    pub fn has_fault(&self, kind: InjectedFaultKind) -> bool {
        self.fault.is_some_and(|fault| fault.kind == kind)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    /// A parameter's value, or an empty string if it is absent.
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

    /// Whether the filter parameter `name` is absent or equals `value`.
    pub fn filter_matches(&self, name: &str, value: &str) -> bool {
        self.get(name).is_none_or(|wanted| wanted == value)
    }

    /// Whether the caller holds any one of the privileges.
    pub fn has_any_privilege(&self, path: &str, privileges: &[&str]) -> bool {
        let held = self.users.privileges(&self.user, path);
        privileges.iter().any(|privilege| held.contains_key(*privilege))
    }

    pub fn require(&self, path: &str, privileges: &[&str]) -> PveResult<()> {
        if self.has_any_privilege(path, privileges) {
            return Ok(());
        }
        Err(PveError::denied(format!("{path}, {}", privileges.join("|"))))
    }

    /// Takes the cluster-wide lock on a file of `/etc/pve`.
    pub fn lock_file(&self, name: &str) -> PveResult<LockGuard<'_>> {
        let name = format!("file-{}", name.replace('.', "_"));
        let Some(lock) = self.cluster.lock(&name, self.has_fault(InjectedFaultKind::LockTimeout))
        else {
            die!("cfs-lock '{name}' error: got lock request timeout");
        };
        Ok(lock)
    }

    /// Changes `user.cfg` under its lock. An error's message starts with `error_prefix`.
    pub fn change_users(
        &self,
        error_prefix: &str,
        change: impl FnOnce(&mut UserConfig) -> PveResult<()>,
    ) -> PveResult<Value> {
        let attempt = || {
            let _lock = self.lock_file("user.cfg")?;
            let mut users = UserConfig::read(&self.cluster.folder, self.cluster.release)?;
            change(&mut users)?;
            self.cluster.folder.write("user.cfg", &users.to_string())?;
            Ok(Value::Null)
        };
        attempt().map_err(|failure: PveError| failure.prefixed(error_prefix))
    }
}

impl StandInCluster {
    /// Waits up to ten seconds for a lock. With `forces_timeout`, the wait always times out.
    pub(crate) fn lock(&self, name: &str, forces_timeout: bool) -> Option<LockGuard<'_>> {
        if forces_timeout {
            thread::sleep(self.scaled_wait(10));
            return None;
        }
        self.locks.take(name, 1, Duration::from_secs(10))
    }
}
