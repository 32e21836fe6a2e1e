//! Checks the privileges that each key of a VM's config requires.

use super::drives::{self, DriveValue};
use super::volumes::ParsedVolid;
use super::{is_one_of, key_prefix, properties};
use crate::call::HandlerCall;
use crate::error::{PveError, PveResult, die};
use crate::files::guest::{ConfigValues, property};
use crate::files::sections::SectionFile;
use crate::files::user::ROOT;

const PRIVILEGES: [(&[&str], &str); 8] = [
    (&["VM.Config.CPU"], "cores cpu cpulimit cpuunits numa smp sockets vcpus"),
    (&["VM.Config.Memory"], "balloon memory shares"),
    (&["VM.Config.HWType"], "acpi audio hotplug kvm machine rng scsihw smbios tablet vga watchdog"),
    (
        &["VM.Config.Options"],
        "agent autostart bios description keyboard localtime migrate_downtime migrate_speed name \
         onboot ostype protection reboot startdate startup tdf template",
    ),
    (&["VM.PowerMgmt"], "freeze"),
    (&["VM.Config.Disk"], "boot bootdisk vmstatestorage"),
    (&["VM.Config.Network"], "net"),
    (
        &["VM.Config.Cloudinit", "VM.Config.Network"],
        "cicustom cipassword citype ciupgrade ciuser ipconfig nameserver searchdomain sshkeys",
    ),
];

impl HandlerCall {
    /// Any one of the privileges on the VM, or on the pool that it is being made in.
    pub(super) fn require_on_vm(&self, privileges: &[&str]) -> PveResult<()> {
        if self
            .get("pool")
            .is_some_and(|pool| self.has_any_privilege(&format!("/pool/{pool}"), privileges))
        {
            return Ok(());
        }
        self.require(&format!("/vms/{}", self.vm().vmid), privileges)
    }

    pub(super) fn require_space(&self, storage: &str) -> PveResult<()> {
        self.require(&format!("/storage/{storage}"), &["Datastore.AllocateSpace"])
    }

    /// Checks the privilege for `key`. Drives, devices and tags are checked elsewhere, by their
    /// values.
    pub(super) fn require_key(&self, key: &str) -> PveResult<()> {
        let is_special = is_one_of(key_prefix(key), "hostpci serial tags unused usb");
        if self.user == ROOT || is_special || drives::is_drive(key) {
            return Ok(());
        }
        let Some((privileges, _)) =
            PRIVILEGES.iter().find(|(_, it)| is_one_of(key_prefix(key), it))
        else {
            die!("only root can set '{key}' config");
        };
        self.require_on_vm(privileges)?;
        if key == "startup" { self.require("/", &["Sys.Modify"]) } else { Ok(()) }
    }

    /// Checks access to a serial port, or a USB or PCI device. `verb` appears in the error for a
    /// serial port.
    pub(super) fn require_device(&self, key: &str, value: &str, verb: &str) -> PveResult<()> {
        if self.user == ROOT || !is_one_of(key_prefix(key), "hostpci serial usb") {
            return Ok(());
        }
        if key_prefix(key) == "serial" && value != "socket" {
            die!("only root can {verb} '{key}' config for real devices");
        }
        self.require_mapping(key, value)?;
        self.require_on_vm(&["VM.Config.HWType"])
    }

    pub(super) fn require_mapping(&self, key: &str, value: &str) -> PveResult<()> {
        let (kind, refused) = match key_prefix(key) {
            "usb" if self.user != ROOT => ("usb", "real"),
            "hostpci" if self.user != ROOT => ("pci", "non-mapped"),
            _ => return Ok(()),
        };
        let device = properties::parse(value, "host");
        match (device.get("host"), device.get("mapping")) {
            (Some(host), _) if host.eq_ignore_ascii_case("spice") => Ok(()),
            (Some(_), _) => die!("only root can set '{key}' config for {refused} devices"),
            (_, Some(id)) => self.require(&format!("/mapping/{kind}/{id}"), &["Mapping.Use"]),
            _ => die!("either 'host' or 'mapping' must be set."),
        }
    }

    pub(super) fn require_bridges(&self, values: &ConfigValues) -> PveResult<()> {
        values.iter().try_for_each(|(key, value)| self.require_bridge(key, value))
    }

    pub(super) fn require_bridge(&self, key: &str, nic: &str) -> PveResult<()> {
        let Some(bridge) = property(nic, "bridge").filter(|_| key_prefix(key) == "net") else {
            return Ok(());
        };
        let vnets = SectionFile::read(&self.cluster.folder, "sdn/vnets.cfg")?;
        let zone = vnets.find(bridge).map_or("localnetwork", |vnet| vnet.get("zone"));
        let tag = property(nic, "tag").map(|tag| format!("/{tag}")).unwrap_or_default();
        self.require(&format!("/sdn/zones/{zone}/{bridge}{tag}"), &["SDN.Use"])
    }

    pub(super) fn require_drive(&self, drive: &DriveValue) -> PveResult<()> {
        if drive.is_cloudinit() {
            self.require_on_vm(&["VM.Config.Cloudinit"])?;
        }
        let is_medium = drive.is_cloudinit() || drive.is_cdrom();
        self.require_on_vm(&[if is_medium { "VM.Config.CDROM" } else { "VM.Config.Disk" }])
    }

    /// Checks access to an existing volume. A volume that belongs to the guest `for_vmid` needs no
    /// further privilege.
    pub(super) fn require_volume(&self, volid: &str, for_vmid: Option<u32>) -> PveResult<()> {
        if !volid.contains(':') || volid.starts_with('/') {
            if self.user == ROOT {
                return Ok(());
            }
            let line = self.cluster.for_release(581, 651);
            die!(
                "Only root can pass arbitrary filesystem paths. at /usr/share/perl5/PVE/Storage.pm line {line}."
            );
        }
        let name = ParsedVolid::parse(self.cluster.as_ref(), volid)?;
        let path = format!("/storage/{}", name.storage.id);
        match (name.content, name.owner) {
            _ if self.has_any_privilege(&path, &["Datastore.Allocate"]) => Ok(()),
            ("iso" | "vztmpl" | "import", _) => {
                self.require(&path, &["Datastore.AllocateSpace", "Datastore.Audit"])
            }
            (_, Some(owner)) if Some(owner) == for_vmid => Ok(()),
            (_, Some(owner)) => {
                self.require(&path, &["Datastore.Audit"])?;
                self.require(&format!("/vms/{owner}"), &["VM.Config.Disk"])
            }
            _ => die!("missing privileges to access {volid}"),
        }
    }

    /// Checks the drives of a request, and access to their storages.
    pub(super) fn require_storages(&self, values: &ConfigValues) -> PveResult<()> {
        let vmid = Some(self.vm().vmid);
        for (key, drive) in drives::all(values) {
            let refuse = |why: &str| Err(PveError::parameter(&key, why));
            let source = drive.options.get("import-from");
            if source.is_some() && drive.requested_allocation().is_none_or(|(_, size)| size > 0) {
                return refuse(
                    "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>",
                );
            }
            if drive.file == "cdrom" {
                self.require("/", &["Sys.Console"])?;
            } else if let Some((storage, _)) = drive.requested_allocation() {
                self.require_space(storage)?;
                self.cluster.storage(storage)?.check_images()?;
            } else if drive.file != "none" && !drive.file.ends_with(":cloudinit") {
                if drive.file.contains(":iso/") && !drive.is_cdrom() {
                    return refuse("explicit 'media=cdrom' is required for iso images");
                }
                self.require_volume(&drive.file, vmid)?;
            }
            let Some(source) = source else { continue };
            if source.contains(":iso/") {
                return refuse(&format!(
                    "{source} has wrong type 'iso' - needs to be 'images' or 'import'"
                ));
            }
            match ParsedVolid::parse(&self.cluster, source).ok().and_then(|name| name.owner) {
                Some(owner) => self.require(&format!("/vms/{owner}"), &["VM.Clone"])?,
                None => self.require_volume(source, vmid)?,
            }
        }
        Ok(())
    }
}
