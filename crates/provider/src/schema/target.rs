//! What an attribute of a guest stands for in Proxmox.

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A key of the guest's config. In a table, an empty key is that of the block's device.
    Config(String, Part),
    Pool,
    HaState,
    HaGroup,
    /// Whether the guest runs.
    Power,
}

/// A piece of a config key's value. The examples are from
/// `scsi0: local:base-9000-disk-1/vm-100-disk-0,size=8G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Whole,
    /// A property, such as `size`.
    Named(&'static str),
    /// One of the `flags` of `cpu`, as `on` or `off`.
    CpuFlag(&'static str),
    /// All of the volume's id, or a path on the host.
    Volume,
    /// `local`.
    Storage,
    /// The volume's id without its storage.
    FileName,
    /// 0, from `vm-100-disk-0`.
    DiskNumber,
    /// 1, from `base-9000-disk-1`.
    BaseDiskNumber,
    /// The image in a CD drive.
    Iso,
    /// Whether a CD drive is the host's own.
    HostDrive,
}

impl From<&'static str> for Part {
    fn from(name: &'static str) -> Self {
        Self::Named(name)
    }
}

impl Part {
    /// The name by which `pvelink_cluster` knows it: empty for the whole value, and `None` for a
    /// piece that is not a property.
    pub fn property(self) -> Option<&'static str> {
        match self {
            Self::Whole => Some(""),
            Self::Named(name) => Some(name),
            _ => None,
        }
    }

    /// Whether a drive on `bus` can have this option.
    pub fn fits_bus(self, bus: &str) -> bool {
        match self {
            Self::Named("iothread" | "ro") => matches!(bus, "scsi" | "virtio"),
            Self::Named("ssd") => bus != "virtio",
            _ => true,
        }
    }
}

/// What a block declares with its config key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// Anything but a VM's drive.
    Setting,
    Disk,
    Passthrough,
    Cdrom,
    CloudInit,
    Ignored,
}

impl KeyKind {
    /// Whether a device of this kind, under the config key `key`, has `part`.
    pub fn has(self, key: &str, part: Part) -> bool {
        use Part::{BaseDiskNumber, DiskNumber, HostDrive, Iso, Named, Storage};
        match (self, part) {
            (Self::Setting, _) | (Self::Cdrom, Iso | HostDrive) | (Self::CloudInit, Storage) => {
                true
            }
            (Self::Cdrom | Self::CloudInit | Self::Ignored, _)
            | (_, Iso | HostDrive)
            | (Self::Disk, Named("file"))
            | (Self::Passthrough, Storage | Named("format") | DiskNumber | BaseDiskNumber) => false,
            _ => key.parse().is_ok_and(|slot: pvelink_model::Slot| part.fits_bus(slot.bus())),
        }
    }
}
