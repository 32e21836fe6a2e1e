//! What is in a slot, and what is wanted there.

use pvelink_model::{DiskSize, Slot, StorageId, VolumeId};

use super::setting::{self, Parts};

/// What a slot should hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Drive {
    /// A disk of the VM's own. One that is there already is moved and grown, never exchanged.
    Disk(Disk),
    /// A device of the host, or a volume that exists already.
    Passthrough {
        file: String,
        options: Parts,
    },
    /// An ISO image, `cdrom` for the host's drive, or `none`.
    Cdrom(String),
    CloudInit(StorageId),
    /// Whatever it holds.
    Ignored,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    pub storage: StorageId,
    /// Absent for EFI variables and a TPM's state.
    pub size: Option<DiskSize>,
    /// If absent, a new disk is raw and one that exists stays as it is.
    pub format: Option<String>,
    pub options: Parts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// A volume on a storage.
    Disk,
    /// A path on the host.
    Device,
    Cdrom,
    CloudInit,
}

/// What a slot holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attached {
    pub medium: Medium,
    pub volume: Option<VolumeId>,
    /// With `file` and `size`.
    pub parts: Parts,
}

impl Attached {
    pub fn parse(slot: Slot, text: &str) -> Self {
        let parts = setting::parts(&slot.to_string(), text);
        let volume: Option<VolumeId> = parts.get("file").and_then(|file| file.parse().ok());
        let medium = match &volume {
            Some(volume) if volume.is_cloud_init() => Medium::CloudInit,
            _ if parts.get("media").is_some_and(|media| media == "cdrom") => Medium::Cdrom,
            Some(_) => Medium::Disk,
            None => Medium::Device,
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

    /// Whether this asks for a volume to be made: `storage:8` or `storage:cloudinit`.
    pub(super) fn is_request(&self) -> bool {
        let name = self.file().split_once(':').map_or("", |(_, name)| name);
        name == "cloudinit" || name.parse::<f64>().is_ok()
    }

    pub fn holds_data(&self) -> bool {
        matches!(self.medium, Medium::Disk | Medium::Device)
    }
}

impl Drive {
    /// The value that fills an empty slot.
    pub(super) fn new_value(&self, slot: Slot) -> String {
        let key = slot.to_string();
        let with = |file: String, options: &Parts| {
            let mut parts = setting::merge(&key, options, Parts::new());
            parts.insert("file".to_owned(), file);
            setting::join(&key, parts)
        };
        match self {
            Self::Disk(Disk { storage, size, format, options }) => {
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

    /// Whether `attached` is this drive, or can be made so without taking it out of `slot`.
    pub(super) fn can_be(&self, slot: Slot, attached: &Attached) -> bool {
        match self {
            // These options describe what the volume was made as.
            Self::Disk(disk) if slot.is_firmware() => {
                setting::unmet(&slot.to_string(), &disk.options, &attached.parts).is_empty()
            }
            Self::Disk(_) => attached.medium == Medium::Disk,
            Self::Passthrough { file, .. } => attached.file() == file,
            Self::Cdrom(_) => attached.medium == Medium::Cdrom,
            Self::CloudInit(storage) => {
                attached.medium == Medium::CloudInit && attached.storage() == Some(storage)
            }
            Self::Ignored => true,
        }
    }

    /// What to write so that `attached`, which [can be](Self::can_be) this drive, has its options.
    pub(super) fn change(&self, slot: Slot, attached: &Attached) -> Option<String> {
        let key = slot.to_string();
        match self {
            Self::Disk(Disk { options, .. }) | Self::Passthrough { options, .. } => {
                (!setting::unmet(&key, options, &attached.parts).is_empty()).then(|| {
                    setting::join(&key, setting::merge(&key, options, attached.parts.clone()))
                })
            }
            Self::Cdrom(file) => (attached.file() != file).then(|| self.new_value(slot)),
            Self::CloudInit(_) | Self::Ignored => None,
        }
    }

    pub fn storage(&self) -> Option<&StorageId> {
        match self {
            Self::Disk(Disk { storage, .. }) | Self::CloudInit(storage) => Some(storage),
            _ => None,
        }
    }
}

/// Whether `has` is what a storage makes of `wanted`: LVM rounds up to its extents of 4 MiB.
pub fn is_rounded_up(wanted: DiskSize, has: DiskSize) -> bool {
    (wanted.bytes()..=wanted.bytes().next_multiple_of(4 << 20)).contains(&has.bytes())
}
