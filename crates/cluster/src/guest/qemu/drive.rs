//! The drive that a VM has in a slot such as `scsi0`, and the drive that is wanted there.

use pvelink_model::{DiskSize, Slot, StorageId, VolumeId};

use super::setting;
use crate::guest::{GuestState, Parts};

/// What a slot should hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DesiredDrive {
    /// A disk that the VM owns. A disk that is already in the slot is moved or grown, and never
    /// replaced.
    Disk(DesiredDisk),
    /// A device of the host, or a volume that exists already.
    Passthrough {
        file: String,
        options: Parts,
    },
    /// An ISO image, `cdrom` for the host's drive, or `none`.
    Cdrom(String),
    CloudInit(StorageId),
    /// Leave the slot as it is.
    Ignored,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DesiredDisk {
    pub storage: StorageId,
    /// Absent for EFI variables and a TPM's state.
    pub size: Option<DiskSize>,
    /// If absent, a new disk is raw and one that exists stays as it is.
    pub format: Option<String>,
    pub options: Parts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriveMedium {
    /// A volume on a storage.
    Disk,
    /// A path on the host.
    Device,
    Cdrom,
    CloudInit,
}

/// What a slot holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttachedDrive {
    pub medium: DriveMedium,
    pub volume: Option<VolumeId>,
    /// All parts of the value, `file` and `size` included.
    pub parts: Parts,
}

impl AttachedDrive {
    pub fn parse(slot: Slot, text: &str) -> Self {
        let parts = setting::parts(&slot.to_string(), text);
        let volume: Option<VolumeId> = parts.get("file").and_then(|file| file.parse().ok());
        let medium = match &volume {
            Some(volume) if volume.is_cloud_init() => DriveMedium::CloudInit,
            _ if parts.get("media").is_some_and(|media| media == "cdrom") => DriveMedium::Cdrom,
            Some(_) => DriveMedium::Disk,
            None => DriveMedium::Device,
        };
        Self { medium, volume, parts }
    }

    pub fn file(&self) -> &str {
        self.parts.get("file").map_or("", String::as_str)
    }

    pub fn size(&self) -> Option<DiskSize> {
        DiskSize::from_config(self.parts.get("size")?)
    }

    pub fn storage(&self) -> Option<&StorageId> {
        self.volume.as_ref().map(|volume| &volume.storage)
    }

    pub fn format(&self) -> &str {
        let named = self.volume.as_ref().map_or("raw", VolumeId::format);
        self.parts.get("format").map_or(named, String::as_str)
    }

    /// Whether this asks for a volume to be allocated: `storage:8` or `storage:cloudinit`.
    pub(super) fn is_allocation(&self) -> bool {
        let name = self.file().split_once(':').map_or("", |(_, name)| name);
        name == "cloudinit" || name.parse::<f64>().is_ok()
    }

    pub fn holds_data(&self) -> bool {
        matches!(self.medium, DriveMedium::Disk | DriveMedium::Device)
    }
}

/// For a VM. A container has none of these.
impl GuestState {
    pub fn drives(&self) -> impl Iterator<Item = (Slot, AttachedDrive)> {
        self.config.keys.iter().filter_map(|(key, value)| {
            key.parse().ok().map(|slot| (slot, AttachedDrive::parse(slot, value)))
        })
    }

    pub fn drive(&self, slot: Slot) -> Option<AttachedDrive> {
        self.get(&slot.to_string()).map(|value| AttachedDrive::parse(slot, value))
    }

    /// Whether `drive` is a volume of this VM, and not another guest's that is attached to it.
    pub fn owns(&self, drive: &AttachedDrive) -> bool {
        drive.volume.as_ref().and_then(VolumeId::owner) == Some(self.path.vmid)
    }

    pub fn has_cloud_init(&self) -> bool {
        self.drives().any(|(_, drive)| drive.medium == DriveMedium::CloudInit)
    }
}

impl DesiredDrive {
    /// The value that fills an empty slot.
    pub(super) fn new_value(&self, slot: Slot) -> String {
        let key = slot.to_string();
        let with = |file: String, options: &Parts| {
            let mut parts = setting::merge(&key, options, Parts::new());
            parts.insert("file".to_owned(), file);
            setting::join(&key, parts)
        };
        match self {
            Self::Disk(DesiredDisk { storage, size, format, options }) => {
                let mut options = options.clone();
                let format = format.clone().or_else(|| size.map(|_| "raw".to_owned()));
                options.extend(format.map(|format| ("format".to_owned(), format)));
                if slot.bus() == "efidisk" {
                    options.entry("efitype".to_owned()).or_insert_with(|| "4m".to_owned());
                }
                let gib = size.map_or_else(|| "1".to_owned(), DiskSize::in_gib);
                with(format!("{storage}:{gib}"), &options)
            }
            Self::Passthrough { file, options } => with(file.clone(), options),
            Self::Cdrom(file) => format!("{file},media=cdrom"),
            Self::CloudInit(storage) => format!("{storage}:cloudinit"),
            Self::Ignored => String::new(),
        }
    }

    /// Whether `attached` is this drive, or can become it without being detached from `slot`.
    pub(super) fn can_reuse(&self, slot: Slot, attached: &AttachedDrive) -> bool {
        match self {
            // The options of EFI and TPM volumes are fixed when the volume is allocated.
            Self::Disk(disk) if slot.is_firmware() => {
                setting::unsatisfied_parts(&slot.to_string(), &disk.options, &attached.parts)
                    .is_empty()
            }
            Self::Disk(_) => attached.medium == DriveMedium::Disk,
            Self::Passthrough { file, .. } => attached.file() == file,
            Self::Cdrom(_) => attached.medium == DriveMedium::Cdrom,
            Self::CloudInit(storage) => {
                attached.medium == DriveMedium::CloudInit && attached.storage() == Some(storage)
            }
            Self::Ignored => true,
        }
    }

    /// What to write, if anything, to give this drive's options to the reused drive `attached`.
    pub(super) fn value_to_write(&self, slot: Slot, attached: &AttachedDrive) -> Option<String> {
        match self {
            Self::Disk(DesiredDisk { options, .. }) | Self::Passthrough { options, .. } => {
                setting::parts_to_write(&slot.to_string(), options, attached.parts.clone())
            }
            Self::Cdrom(file) => (attached.file() != file).then(|| self.new_value(slot)),
            Self::CloudInit(_) | Self::Ignored => None,
        }
    }

    pub fn storage(&self) -> Option<&StorageId> {
        match self {
            Self::Disk(DesiredDisk { storage, .. }) | Self::CloudInit(storage) => Some(storage),
            _ => None,
        }
    }
}
