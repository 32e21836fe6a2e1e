//! The life of a container, after pve-container's `PVE::API2::LXC`. Its volumes are in the same
//! ledger as a VM's disks.

mod config;
mod create;
mod options;
mod volumes;

use serde_json::Value;

use super::drives::{self, Drive};
use super::{Vm, destroy, ha, properties};
use crate::call::Call;
use crate::endpoint::{Endpoint, Rule};
use crate::failure::{Result, die};
use crate::files::guest::{Config, Guest, Kind, Values};
use crate::params::boolean;

const PENDING: &str = "pve:pending";

pub fn endpoints() -> Vec<Endpoint> {
    let removal = Endpoint::new("DELETE /nodes/{node}/lxc/{vmid}", remove)
        .rule(Rule::Holds("/vms/{vmid}", &["VM.Allocate"]))
        .params(["destroy-unreferenced-disks", "purge"].map(boolean));
    let subjects = [config::endpoints(), create::endpoints(), volumes::endpoints(), vec![removal]];
    subjects.into_iter().flatten().collect()
}

/// A container's place. It need not exist.
#[derive(Clone, Copy)]
pub struct Container<'a>(pub Vm<'a>);

impl Call {
    fn container(&self) -> Container<'_> {
        Container(self.vm())
    }
}

impl Container<'_> {
    fn guest(self) -> Guest {
        Guest { kind: Kind::Lxc, ..self.0.guest() }
    }

    fn file(self) -> std::path::PathBuf {
        self.0.cluster.folder.path(&format!("nodes/{}/lxc/{}.conf", self.0.node, self.0.vmid))
    }

    fn lock_file(self) -> String {
        format!("/run/lock/lxc/pve-config-{}.lock", self.0.vmid)
    }

    fn load(self) -> Result<Config> {
        self.0.load_as(Kind::Lxc)
    }

    fn load_unlocked(self) -> Result<Config> {
        let config = self.load()?;
        match config.get("lock") {
            Some(lock) => die!("CT is locked ({lock})"),
            None => Ok(config),
        }
    }

    /// A volume that is mounted again stops being unused.
    fn save(self, config: &mut Config) -> Result<()> {
        let sections = [config.values.clone(), config.section(PENDING)];
        let used: Vec<_> = sections.iter().flat_map(drives::all).map(|(_, it)| it.file).collect();
        config.values.retain(|key, value| !key.starts_with("unused") || !used.contains(value));
        config.sections.retain(|(_, values)| !values.is_empty());
        Ok(self.guest().write(&self.0.cluster.folder, config)?)
    }

    fn set_lock(self, lock: Option<&str>) -> Result<Config> {
        let _turn = self.0.cluster.lock(&self.lock_file(), false);
        let mut config = if lock.is_some() { self.load_unlocked() } else { self.load() }?;
        config.values.remove("lock");
        config.values.extend(lock.map(|lock| ("lock".into(), lock.into())));
        self.save(&mut config).map(|()| config)
    }

    /// Makes the config file, with nothing but a lock.
    fn reserve(self) -> Result<()> {
        let (cluster, vmid) = (self.0.cluster, self.0.vmid);
        let _turn = cluster.lock("vmlist", false);
        if let Some(holder) = Guest::all(&cluster.folder)?.into_iter().find(|it| it.vmid == vmid) {
            die!(
                "{} {vmid} already exists on node '{}'",
                holder.kind.choose("VM", "CT"),
                holder.node
            );
        }
        self.save(&mut Config::from(Values::from([("lock".into(), "create".into())])))?;
        Ok(cluster.host.update_vmlist()?)
    }

    fn remove(self) -> Result<()> {
        std::fs::remove_file(self.file())?;
        Ok(self.0.cluster.host.update_vmlist()?)
    }
}

/// The volume, the path, and then the rest in order.
fn print_mount(mut mount: Drive) -> String {
    let path = mount.options.remove("mp").map(|path| format!(",mp={path}")).unwrap_or_default();
    properties::print(
        &format!("{}{path}", mount.file),
        &mount.options,
        "acl backup quota replicate ro shared",
    )
}

/// A NIC without a MAC gets a new one.
fn print_nic(mut nic: Values) -> String {
    let random = crate::auth::uuid().to_uppercase();
    let mac = format!("BC:24:11:{}:{}:{}", &random[..2], &random[2..4], &random[4..6]);
    nic.entry("hwaddr".into()).or_insert(mac);
    nic.insert("type".into(), "veth".into());
    let name = nic.remove("name").unwrap_or_default();
    properties::print(&format!("name={name}"), &nic, "firewall link_down")
}

fn check_removal(call: &Call) -> Result<Config> {
    let (container, vmid) = (call.container(), call.vm().vmid);
    container.load()?.check_protection(&format!("can't remove CT {vmid}"))?;
    let config = container.load_unlocked()?;
    if !call.is_set("purge") && ha::resource(&call.cluster, vmid).is_some() {
        die!("unable to remove CT {vmid} - used in HA resources and purge parameter not set.");
    } else if call.vm().is_running() {
        die!("unable to destroy CT {vmid} - container is running");
    }
    Ok(config)
}

fn remove(call: &Call) -> Result<Value> {
    check_removal(call)?;
    Ok(call.fork("vzdestroy", |call, task| {
        let _lock = task.lock(&call.container().lock_file())?;
        destroy::free_disks(call, task, &check_removal(call)?)?;
        destroy::forget(call, task, "CT")?;
        call.container().remove()
    }))
}
