//! Implements the life cycle of a container, following pve-container's `PVE::API2::LXC`. Its
//! volumes are in the same table as VM disks.

mod config;
mod create;
mod options;
mod volumes;

use serde_json::Value;

use super::drives::{self, DriveValue};
use super::{VmHandle, destroy, ha, properties};
use crate::call::HandlerCall;
use crate::endpoint::{AccessRule, ApiEndpoint};
use crate::error::{PveResult, die};
use crate::files::guest::{ConfigFile, ConfigValues, GuestLocation, GuestType};
use crate::params::boolean;

const PENDING: &str = "pve:pending";

pub fn endpoints() -> Vec<ApiEndpoint> {
    let removal = ApiEndpoint::new("DELETE /nodes/{node}/lxc/{vmid}", remove)
        .rule(AccessRule::AnyPrivilege("/vms/{vmid}", &["VM.Allocate"]))
        .params(["destroy-unreferenced-disks", "purge"].map(boolean));
    let groups = [config::endpoints(), create::endpoints(), volumes::endpoints(), vec![removal]];
    groups.into_iter().flatten().collect()
}

/// Identifies a container by its node and vmid. The container need not exist.
#[derive(Clone, Copy)]
pub struct ContainerHandle<'a>(pub VmHandle<'a>);

impl HandlerCall {
    fn container(&self) -> ContainerHandle<'_> {
        ContainerHandle(self.vm())
    }
}

impl ContainerHandle<'_> {
    fn guest(self) -> GuestLocation {
        GuestLocation { kind: GuestType::Lxc, ..self.0.guest() }
    }

    fn file(self) -> std::path::PathBuf {
        self.0.cluster.folder.path(&format!("nodes/{}/lxc/{}.conf", self.0.node, self.0.vmid))
    }

    fn lock_file(self) -> String {
        format!("/run/lock/lxc/pve-config-{}.lock", self.0.vmid)
    }

    fn load(self) -> PveResult<ConfigFile> {
        self.0.load_as(GuestType::Lxc)
    }

    fn load_unlocked(self) -> PveResult<ConfigFile> {
        let config = self.load()?;
        match config.get("lock") {
            Some(lock) => die!("CT is locked ({lock})"),
            None => Ok(config),
        }
    }

    /// Writes the config, without the `unusedN` entries of volumes that are mounted again.
    fn save(self, config: &mut ConfigFile) -> PveResult<()> {
        let sections = [config.values.clone(), config.section(PENDING)];
        let used: Vec<_> = sections.iter().flat_map(drives::all).map(|(_, it)| it.file).collect();
        config.values.retain(|key, value| !key.starts_with("unused") || !used.contains(value));
        config.sections.retain(|(_, values)| !values.is_empty());
        Ok(self.guest().write(&self.0.cluster.folder, config)?)
    }

    fn set_lock(self, lock: Option<&str>) -> PveResult<ConfigFile> {
        let _lock = self.0.cluster.lock(&self.lock_file(), false);
        let mut config = if lock.is_some() { self.load_unlocked() } else { self.load() }?;
        config.values.remove("lock");
        config.values.extend(lock.map(|lock| ("lock".into(), lock.into())));
        self.save(&mut config).map(|()| config)
    }

    /// Makes the config file, with nothing but a lock.
    fn reserve(self) -> PveResult<()> {
        let (cluster, vmid) = (self.0.cluster, self.0.vmid);
        let _lock = cluster.lock("vmlist", false);
        if let Some(existing) =
            GuestLocation::all(&cluster.folder)?.into_iter().find(|it| it.vmid == vmid)
        {
            die!(
                "{} {vmid} already exists on node '{}'",
                existing.kind.choose("VM", "CT"),
                existing.node
            );
        }
        self.save(&mut ConfigFile::from(ConfigValues::from([("lock".into(), "create".into())])))?;
        Ok(cluster.backend.update_vmlist()?)
    }

    fn remove(self) -> PveResult<()> {
        std::fs::remove_file(self.file())?;
        Ok(self.0.cluster.backend.update_vmlist()?)
    }
}

/// Formats a mount point: the volume, the path, and then the other options sorted by key.
fn print_mount(mut mount: DriveValue) -> String {
    let path = mount.options.remove("mp").map(|path| format!(",mp={path}")).unwrap_or_default();
    properties::print(
        &format!("{}{path}", mount.file),
        &mount.options,
        "acl backup quota replicate ro shared",
    )
}

/// Formats a NIC, and generates a MAC if it has none.
fn print_nic(mut nic: ConfigValues) -> String {
    let random = crate::auth::uuid().to_uppercase();
    let mac = format!("BC:24:11:{}:{}:{}", &random[..2], &random[2..4], &random[4..6]);
    nic.entry("hwaddr".into()).or_insert(mac);
    nic.insert("type".into(), "veth".into());
    let name = nic.remove("name").unwrap_or_default();
    properties::print(&format!("name={name}"), &nic, "firewall link_down")
}

fn check_removal(call: &HandlerCall) -> PveResult<ConfigFile> {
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

fn remove(call: &HandlerCall) -> PveResult<Value> {
    check_removal(call)?;
    Ok(call.fork_worker("vzdestroy", |call, task| {
        let _lock = task.lock(&call.container().lock_file())?;
        destroy::free_disks(call, task, &check_removal(call)?)?;
        destroy::remove_references(call, task, "CT")?;
        call.container().remove()
    }))
}
