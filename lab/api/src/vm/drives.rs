//! Parses the drives of a config, and allocates, copies and detaches their volumes.

use std::fmt;

use super::properties::{self, parse_size, print_size};
use super::volumes::{ParsedVolid, SimulatedDisk, VolumeLayout};
use super::{VmHandle, is_one_of, key_prefix};
use crate::error::{PveResult, die};
use crate::files::guest::{ConfigFile, ConfigValues};

/// The size of a cloud-init drive, and of a TPM's state.
pub const SMALL_DISK: u64 = 4 << 20;

const BOOLEAN_OPTIONS: &str =
    "backup detect_zeroes iothread pre-enrolled-keys replicate ro scsiblock shared snapshot ssd";

#[derive(Clone)]
pub struct DriveValue {
    pub file: String,
    pub options: ConfigValues,
}

pub fn is_drive(key: &str) -> bool {
    is_one_of(key_prefix(key), "efidisk ide mp rootfs sata scsi tpmstate virtio")
}

/// The drives of a config, without its `unusedN` volumes.
pub fn all(values: &ConfigValues) -> Vec<(String, DriveValue)> {
    let drives = values.iter().filter(|(key, _)| is_drive(key));
    drives.map(|(key, value)| (key.clone(), DriveValue::parse(value))).collect()
}

/// The drives of a config, and its `unusedN` volumes.
pub fn volumes(values: &ConfigValues) -> Vec<(String, DriveValue)> {
    let unused = values.iter().filter(|(key, _)| key_prefix(key) == "unused");
    all(values)
        .into_iter()
        .chain(unused.map(|(key, it)| (key.clone(), DriveValue::parse(it))))
        .collect()
}

impl DriveValue {
    pub fn parse(text: &str) -> Self {
        let mut options = properties::parse(text, "file");
        let file = options.remove("file").or_else(|| options.remove("volume"));
        Self { file: file.unwrap_or_default(), options }
    }

    pub fn is_cloudinit(&self) -> bool {
        let leaf = self.file.rsplit([':', '/']).next().unwrap_or_default();
        let stem = [".raw", ".qcow2", ".vmdk"].iter().find_map(|end| leaf.strip_suffix(end));
        let owner = stem.unwrap_or(leaf).strip_suffix("cloudinit");
        let is_vmid = |text: &str| text.parse::<u32>().is_ok();
        owner.is_some_and(|it| {
            it.is_empty()
                || it.strip_prefix("vm-").and_then(|it| it.strip_suffix('-')).is_some_and(is_vmid)
        })
    }

    /// Whether this is a CD-ROM drive. The cloud-init drive does not count.
    pub fn is_cdrom(&self) -> bool {
        self.options.get("media").is_some_and(|it| it == "cdrom") && !self.is_cloudinit()
    }

    /// Whether it is a disk on one of Proxmox's storages.
    pub fn is_stored(&self) -> bool {
        !self.is_cdrom() && self.file.contains(':') && !self.file.starts_with('/')
    }

    pub fn storage(&self) -> &str {
        self.file.split(':').next().unwrap_or_default()
    }

    /// The storage and the bytes that `storage:GiB` asks for.
    pub fn requested_allocation(&self) -> Option<(&str, u64)> {
        let (storage, size) = self.file.split_once(':').filter(|_| !self.is_cdrom())?;
        size.parse::<f64>().ok()?;
        Some((storage, parse_size(&format!("{size}G"))? / 1024 * 1024))
    }

    pub fn size(&self) -> Option<u64> {
        parse_size(self.options.get("size")?)
    }

    pub fn set_size(&mut self, bytes: u64) {
        self.options.insert("size".into(), print_size(bytes));
    }
}

impl fmt::Display for DriveValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&properties::print(&self.file, &self.options, BOOLEAN_OPTIONS))
    }
}

impl VmHandle<'_> {
    /// Allocates the volume that a drive asks for, or reads the size of the existing one that it
    /// names. `others` are the VM's other drives.
    pub(super) fn resolve_drive(
        self,
        key: &str,
        mut drive: DriveValue,
        others: &ConfigValues,
    ) -> PveResult<DriveValue> {
        let is_other_cloudinit =
            |(other, it): &(String, DriveValue)| other != key && it.is_cloudinit();
        if let Some((other, _)) =
            all(others).into_iter().find(is_other_cloudinit).filter(|_| drive.is_cloudinit())
        {
            die!("{key} - cloud-init drive is already attached at '{other}'");
        }
        if is_one_of(&drive.file, "none cdrom") {
            drive.options.remove("size");
        } else if drive.file.ends_with(":cloudinit") {
            let in_files = self.cluster.storage(drive.storage())?.holds_files();
            let format = drive.options.remove("format");
            let format = format.as_deref().unwrap_or(if in_files { "qcow2" } else { "raw" });
            let disk = SimulatedDisk::new(SMALL_DISK, self.new_content_id(None));
            let layout = VolumeLayout { format, is_cloudinit: true, base: None };
            drive.file = self.allocate(drive.storage(), layout, disk)?;
            drive.options.insert("media".into(), "cdrom".into());
        } else if let Some(source) = drive.options.remove("import-from") {
            let Ok(origin) = self.volume(&source) else {
                let Ok(ParsedVolid { storage, leaf, .. }) =
                    ParsedVolid::parse(self.cluster, &source)
                else {
                    die!("unable to find file '{source}'");
                };
                die!("failed to stat '{}/import/{leaf}'", storage.get("path"));
            };
            let (storage, format) = (drive.storage().to_owned(), drive.options.remove("format"));
            let disk = self.import(&source, origin)?;
            drive.file = source;
            drive = self.copy(drive, Some(&storage), format.as_deref(), disk)?;
        } else if let Some((_, size)) = drive.requested_allocation() {
            drive = self.new_disk(key, drive, size)?;
        } else {
            let name = ParsedVolid::parse(self.cluster, &drive.file);
            if let (Ok(ParsedVolid { format, .. }), Some(given)) =
                (name, drive.options.get("format"))
                && format != *given
            {
                let file = &drive.file;
                die!(
                    "drive '{key}' - volume '{file}' - 'format={given}' option different from storage format '{format}'"
                );
            }
            let Ok(SimulatedDisk { size, .. }) = self.volume(&drive.file) else {
                die!("volume {} does not exist", drive.file);
            };
            drive.set_size(size);
        }
        Ok(drive)
    }

    fn new_disk(self, key: &str, mut drive: DriveValue, wanted: u64) -> PveResult<DriveValue> {
        let size = match (key, drive.options.get("efitype").map(String::as_str)) {
            ("efidisk0", Some("4m")) => 528 << 10,
            ("efidisk0", _) => 128 << 10,
            ("tpmstate0", _) => SMALL_DISK,
            _ => wanted,
        };
        let format = drive.options.remove("format").unwrap_or("raw".into());
        let layout = VolumeLayout { format: &format, is_cloudinit: false, base: None };
        drive.file = self.allocate(
            drive.storage(),
            layout,
            SimulatedDisk::new(size, self.new_content_id(None)),
        )?;
        drive.set_size(if key == "efidisk0" { self.volume(&drive.file)?.size } else { size });
        Ok(drive)
    }

    /// Makes a full copy for this VM, with the contents `disk`. The format falls back to raw if the
    /// storage does not support it.
    pub(super) fn copy(
        self,
        mut drive: DriveValue,
        storage: Option<&str>,
        format: Option<&str>,
        disk: SimulatedDisk,
    ) -> PveResult<DriveValue> {
        let storage = self.cluster.storage(storage.unwrap_or(drive.storage()))?;
        let old =
            ParsedVolid::parse(self.cluster, &drive.file).map_or("raw".into(), |it| it.format);
        let format = if storage.holds_files() { format.unwrap_or(&old) } else { "raw" };
        let layout = VolumeLayout { format, is_cloudinit: drive.is_cloudinit(), base: None };
        drive.file = self.allocate(&storage.id, layout, disk)?;
        drive.options.remove("format");
        drive.set_size(self.volume(&drive.file)?.size);
        Ok(drive)
    }

    /// Keeps a disk that has left its slot as `unusedN`. A cloud-init drive is destroyed.
    pub(super) fn mark_unused(self, config: &mut ConfigFile, drive: &DriveValue) -> PveResult<()> {
        if drive.is_cloudinit() {
            self.free(&drive.file)?;
        } else if drive.is_stored() && self.owns(&drive.file) {
            let mut keys = (0..256).map(|number| format!("unused{number}"));
            let is_already_unused = keys.clone().any(|key| config.get(&key) == Some(&drive.file));
            let free = keys.find(|key| config.get(key).is_none()).filter(|_| !is_already_unused);
            config.values.extend(free.map(|key| (key, drive.file.clone())));
        }
        Ok(())
    }
}
