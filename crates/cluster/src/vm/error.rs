//! Why a VM cannot be as it is wanted, and what its owner should know.

use std::fmt;

use pvelink_model::{DiskSize, NodeName, Slot, StorageId, Vmid, text::listed};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] pvelink_api::ApiError),
    #[error(transparent)]
    Container(#[from] super::container::Obstacle),
    #[error(
        "{slot} cannot shrink from {has} to {wanted}\nProxmox only grows disks. Nothing was changed.\n\
         fix: ask for {has} or more"
    )]
    Shrink { slot: Slot, has: DiskSize, wanted: DiskSize },
    #[error(
        "VM {0} must be rebooted to change {keys}, and may not be\n\
         fix: allow the reboot, or stop the VM first", keys = listed(.1)
    )]
    NeedsReboot(Vmid, Vec<String>),
    #[error(
        "VM {0} would not take a change while it runs\n{1}\n\
         fix: apply again, which reboots it; or reboot it from Proxmox"
    )]
    NotPlugged(Vmid, String),
    #[error(
        "what {wanted} is to hold is in {ignored}, which is to be left alone\nfix: stop ignoring {ignored}"
    )]
    Ignored { ignored: Slot, wanted: Slot },
    #[error(
        "{0} holds {1}, which is not this VM's own\nIt is never moved or grown. Nothing was changed.\n\
         fix: declare it as a passthrough"
    )]
    Foreign(Slot, String),
    #[error(
        "the vmid {0} is held by a guest that does not show whose it is\n\
         It is being cloned, or is hidden from this login, and may be a stranger's.\n\
         fix: look at it in Proxmox; if it is not this VM, drop this one with `terraform state rm`"
    )]
    Unidentified(Vmid),
    /// Something that the VM needs does not exist, or is hidden from the login.
    #[error("{message}")]
    Missing { subject: Subject, message: String },
    #[error(
        "{count} guests are called {name}: {list}\nfix: rename all but one, or name the source by its vmid",
        count = .vmids.len(), list = listed(.vmids)
    )]
    Ambiguous { name: String, vmids: Vec<Vmid> },
    #[error(
        "the vmid {0} is taken\nThe guest that has it was not touched. An apply that was killed may have made it.\n\
         fix: choose another vmid, or import or remove that guest"
    )]
    Taken(Vmid),
    #[error(
        "VM {vmid} on {node} has the same name, and is unfinished\n\
         An earlier run was killed while creating it, or is still at work. No second VM was made.\n\
         fix: remove it (qm stop {vmid}; qm destroy {vmid}), or import it as {node}/qemu/{vmid}"
    )]
    Unfinished { node: NodeName, vmid: Vmid },
    #[error(
        "guest {0} exists, but {1} may not see it\nVM.Audit on /vms/{0} is missing, or the vmid now belongs to someone else.\n\
         fix: pvelink doctor"
    )]
    Hidden(Vmid, String),
    #[error("VM {0} has been removed, or its vmid now belongs to another guest\nfix: plan again")]
    Gone(Vmid),
    #[error("VM {0} is protected, and was left as it is\nfix: turn its protection off first")]
    Protected(Vmid),
    #[error(
        "VM {0} is locked ({1})\nfix: wait for that task to end; if there is none, run: qm unlock {0}"
    )]
    Locked(Vmid, String),
    #[error("VM {0} has not {1} in time\nfix: see Proxmox's task list, and allow more time")]
    Late(Vmid, &'static str),
}

/// The part of a request that an error is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A config key and one of its parts.
    Key(String, &'static str),
    Source,
    Vmid,
    Node,
    Storage,
}

impl Error {
    pub fn subject(&self) -> Option<Subject> {
        match self {
            Self::Shrink { slot, .. } => Some(Subject::Key(slot.to_string(), "size")),
            Self::Foreign(slot, _) => Some(Subject::Key(slot.to_string(), "storage")),
            Self::Missing { subject, .. } => Some(subject.clone()),
            Self::Ambiguous { .. } => Some(Subject::Source),
            Self::Taken(_) => Some(Subject::Vmid),
            Self::Protected(_) => Some(Subject::Key("protection".to_owned(), "")),
            Self::Api(pvelink_api::ApiError::Refused(refusal)) => {
                refusal.parameters.keys().next().map(|key| Subject::Key(key.clone(), ""))
            }
            _ => None,
        }
    }
}

/// It reads as a headline, and detail on further lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Reboot(Vec<String>),
    RebootLater(Vec<String>),
    Detach(Slot, String),
    Move(Slot, StorageId),
    /// A disk is made empty on a clone that has disks of its own.
    EmptyDisk(Slot, Vec<Slot>),
    CloudInitAgain(Vec<String>),
    NoCloudInitDrive,
    NotBootable(Vec<String>),
    Namesake(Vec<Vmid>),
    /// Guests that are being cloned, and have no name yet.
    Unnamed(Vec<Vmid>),
    NotLinked(NodeName),
    Resumed(Vmid),
    /// From a task of Proxmox.
    Task(String),
}

impl Notice {
    /// Whether it comes to light only when the work is done, and so was in no preview.
    pub fn is_news(&self) -> bool {
        matches!(
            self,
            Self::Namesake(_)
                | Self::Unnamed(_)
                | Self::NotLinked(_)
                | Self::Resumed(_)
                | Self::Task(_)
        )
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reboot(keys) => write!(
                f,
                "the VM will be rebooted\nIt cannot take the change of {} while it runs.",
                listed(keys)
            ),
            Self::RebootLater(keys) => write!(
                f,
                "the VM needs a reboot, and will not get one\nThe change of {} waits for it.\n\
                 fix: reboot it from Proxmox; a reboot from inside is not enough",
                listed(keys)
            ),
            Self::Detach(slot, file) => write!(
                f,
                "the disk {slot} will be detached\n{file} keeps its data. A volume of the VM's own \
                 stays as an unused disk until the VM is destroyed."
            ),
            Self::Move(slot, storage) => write!(
                f,
                "the disk {slot} will be moved\nIt is copied in full to {storage}, and the old volume is then removed."
            ),
            Self::EmptyDisk(slot, own) => write!(
                f,
                "{slot} is a new, empty disk\nThe clone keeps its source's {}.\n\
                 fix: if {slot} was meant to be that disk, declare it in its own slot",
                listed(own)
            ),
            Self::CloudInitAgain(keys) => write!(
                f,
                "cloud-init will run again, and change the SSH host keys\n\
                 After the change of {}, it takes the VM for a new one at its next start.",
                listed(keys)
            ),
            Self::NoCloudInitDrive => f.write_str(
                "the cloud-init settings have no effect\nThe VM has no cloud-init drive.\n\
                 fix: declare one in a free slot",
            ),
            Self::NotBootable(devices) => write!(
                f,
                "the boot order names {}, which the VM does not have\nThe rest of the order applies.",
                listed(devices)
            ),
            Self::Namesake(vmids) => write!(
                f,
                "a VM of the same name already exists: {}\nIt is left alone, and this is another.\n\
                 fix: if a killed run left it behind, remove it",
                listed(vmids)
            ),
            Self::Unnamed(vmids) => write!(
                f,
                "this may be a duplicate of VM {}, which another run is cloning\n\
                 fix: if that run was killed, remove its VM once the clone has ended",
                listed(vmids)
            ),
            Self::NotLinked(node) => write!(
                f,
                "the clone is a full one\nA linked clone cannot leave the local storage of {node}.\n\
                 fix: put a template of the same name on the target node, or on shared storage"
            ),
            Self::Resumed(vmid) => write!(
                f,
                "this is guest {vmid}, which a killed run of this project began\nNo second one was made."
            ),
            Self::Task(warning) => write!(f, "Proxmox warns: {warning}"),
        }
    }
}
