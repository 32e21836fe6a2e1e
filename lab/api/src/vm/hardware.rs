//! Describes a VM's hardware, for a backend that boots real disks under QEMU.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::properties::boot_devices;
use super::{VmHandle, drives, key_prefix};
use crate::error::PveResult;
use crate::files::guest::ConfigFile;

pub struct VmHardware {
    /// In MiB.
    pub memory: u64,
    /// Whether it has the port that a guest agent listens on.
    pub agent_port: bool,
    pub drives: Vec<QemuDrive>,
}

pub struct QemuDrive {
    /// `ide`, `sata`, `scsi` or `virtio`.
    pub bus: String,
    pub index: u32,
    /// Its place in the boot order.
    pub boot: Option<usize>,
    pub medium: QemuMedium,
}

pub enum QemuMedium {
    /// A disk. `data` identifies its contents, which start as a copy of `image`, or else blank.
    Disk {
        data: String,
        image: Option<PathBuf>,
        size: u64,
    },
    Iso(PathBuf),
    /// The files of the cloud-init drive, by name.
    CloudInit(BTreeMap<&'static str, String>),
}

impl VmHandle<'_> {
    /// The VM's hardware. `None` unless the backend runs QEMU and a disk comes from a real image.
    pub fn hardware(self, config: &ConfigFile) -> PveResult<Option<VmHardware>> {
        if !self.cluster.backend.runs_qemu() {
            return Ok(None);
        }
        let order = boot_devices(config.get("boot").unwrap_or_default());
        let mut attached = Vec::new();
        for (key, drive) in drives::all(&config.values) {
            let medium = if drive.is_cloudinit() {
                QemuMedium::CloudInit(self.cloudinit_files(config)?)
            } else if !drive.file.contains(':')
                || ["efidisk", "tpmstate"].contains(&key_prefix(&key))
            {
                continue;
            } else if let Some(file) = self.file_of(&drive.file)? {
                QemuMedium::Iso(file)
            } else {
                let disk = self.volume(&drive.file)?;
                QemuMedium::Disk { data: disk.data, image: disk.image, size: disk.size }
            };
            let bus = key_prefix(&key).to_owned();
            let index = key[bus.len()..].parse().unwrap_or_default();
            attached.push(QemuDrive {
                bus,
                index,
                boot: order.iter().position(|it| *it == key),
                medium,
            });
        }
        let is_real =
            attached.iter().any(|it| matches!(it.medium, QemuMedium::Disk { image: Some(_), .. }));
        let memory = config.number("memory").unwrap_or(512);
        Ok(is_real.then(|| VmHardware { memory, agent_port: config.has_agent(), drives: attached }))
    }
}
