//! Warnings about a change to a guest: what its plan will do, and what came up while it ran.

use std::fmt;

use pvelink_model::advice::{Advice, Hint};
use pvelink_model::{GuestKind, NodeName, Slot, StorageId, Vmid, text::listed};

use super::label::noun;

/// Shown as a headline, with details on further lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GuestNotice {
    /// With the keys that need the reboot.
    Reboot(GuestKind, Vec<String>),
    RebootLater(Vec<String>),
    Detach {
        kind: GuestKind,
        key: String,
        volume: String,
    },
    Move {
        kind: GuestKind,
        key: String,
        storage: StorageId,
    },
    /// A clone gets a new disk in the first slot, and keeps its source's disks in the others.
    EmptyDisk(Slot, Vec<Slot>),
    CloudInitRerun(Vec<String>),
    NoCloudInitDrive,
    MissingBootDevices(Vec<String>),
    SameName(Vec<Vmid>),
    /// VMs that are being cloned, and have no name yet.
    UnnamedClones(Vec<Vmid>),
    /// With the node of the source.
    NotLinked(NodeName),
    Resumed(Vmid),
    TaskWarning(String),
}

impl fmt::Display for GuestNotice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let disk_in = |kind: &GuestKind, key: &str| match kind {
            GuestKind::Qemu => format!("the disk {key}"),
            GuestKind::Lxc => format!("the volume of {key}"),
        };
        match self {
            Self::Reboot(kind, keys) => write!(
                f,
                "the {} will be rebooted\nIt cannot take the change of {} while it runs.",
                noun(*kind),
                listed(keys)
            ),
            Self::RebootLater(keys) => write!(
                f,
                "the VM needs a reboot, and will not get one\nThe change of {} waits for it.",
                listed(keys)
            ),
            Self::Detach { kind, key, volume } => write!(
                f,
                "{} will be detached\n{volume} keeps its data. A volume of the {guest}'s own \
                 stays as an unused disk until the {guest} is destroyed.",
                disk_in(kind, key),
                guest = noun(*kind)
            ),
            Self::Move { kind, key, storage } => write!(
                f,
                "{} will be moved\nIt is copied in full to {storage}, and the old volume is then removed.",
                disk_in(kind, key)
            ),
            Self::EmptyDisk(slot, inherited) => write!(
                f,
                "{slot} is a new, empty disk\nThe clone keeps its source's {}.",
                listed(inherited)
            ),
            Self::CloudInitRerun(keys) => write!(
                f,
                "cloud-init will run again, and change the SSH host keys\n\
                 After the change of {}, it takes the VM for a new one at its next start.",
                listed(keys)
            ),
            Self::NoCloudInitDrive => f.write_str(
                "the cloud-init settings have no effect\nThe VM has no cloud-init drive.",
            ),
            Self::MissingBootDevices(devices) => write!(
                f,
                "the boot order names {}, which the VM does not have\nThe rest of the order applies.",
                listed(devices)
            ),
            Self::SameName(vmids) => write!(
                f,
                "a VM of the same name already exists: {}\nIt is left alone, and this is another.",
                listed(vmids)
            ),
            Self::UnnamedClones(vmids) => write!(
                f,
                "this may be a duplicate of VM {}, which another run is cloning",
                listed(vmids)
            ),
            Self::NotLinked(node) => write!(
                f,
                "the clone is a full one\nA linked clone cannot leave the local storage of {node}."
            ),
            Self::Resumed(vmid) => write!(
                f,
                "this is guest {vmid}, which a killed run of this project began\nNo second one was made."
            ),
            Self::TaskWarning(warning) => write!(f, "Proxmox warns: {warning}"),
        }
    }
}

impl Advice for GuestNotice {
    fn hint(&self) -> Hint {
        match self {
            Self::RebootLater(_) => {
                "reboot it from Proxmox; a reboot from inside is not enough".into()
            }
            Self::EmptyDisk(slot, _) => {
                format!("if {slot} was meant to be that disk, declare it in its own slot").into()
            }
            Self::NoCloudInitDrive => "declare one in a free slot".into(),
            Self::SameName(_) => "if a killed run left it behind, remove it".into(),
            Self::UnnamedClones(_) => {
                "if that run was killed, remove its VM once the clone has ended".into()
            }
            Self::NotLinked(_) => {
                "put a template of the same name on the target node, or on shared storage".into()
            }
            _ => Hint::NONE,
        }
    }
}
