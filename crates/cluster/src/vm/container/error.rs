//! Why a container cannot be as it is wanted, and what its owner should know.

use std::fmt;

use pvelink_model::{DiskSize, NodeName, StorageId, Vmid, text::listed};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "{key} cannot shrink from {has} to {wanted}\nProxmox only grows volumes. Nothing was changed.\n\
         fix: ask for {has} or more"
    )]
    Shrink { key: String, has: DiskSize, wanted: DiskSize },
    #[error(
        "{0} holds {1}, which is not this container's own\nIt is never moved or grown. Nothing was changed.\n\
         fix: give its storage and size as they are"
    )]
    Foreign(String, String),
    #[error("{0} has no volume yet\nfix: give it a storage and a size, or a volume")]
    NoVolume(String),
    #[error(
        "`unprivileged` is {0} for this container, and cannot change\n\
         It is fixed when a container is made, and a clone has its source's.\n\
         fix: set it to {0}; or, to destroy the container with its volumes and make another, taint it"
    )]
    Privilege(bool),
    #[error("a template cannot become a container again\nfix: keep `template`, and clone it")]
    Template,
    #[error(
        "container {0} must be stopped to change {keys}, and may not be\n\
         fix: allow the reboot, or stop it first", keys = listed(.1)
    )]
    NeedsReboot(Vmid, Vec<String>),
    #[error(
        "container {0} is protected, and was left as it is\n\
         That forbids removing it, and changing its mount points.\nfix: turn its protection off first"
    )]
    Protected(Vmid),
    #[error(
        "container {0} is locked ({1})\nfix: wait for that task to end; if there is none, run: pct unlock {0}"
    )]
    Locked(Vmid, String),
    #[error(
        "container {vmid} on {node} has the same host name, and is unfinished\n\
         An earlier run was killed while creating it, or is still at work. No second one was made.\n\
         fix: remove it (pct destroy {vmid} --force), or import it as {node}/lxc/{vmid}"
    )]
    Unfinished { node: NodeName, vmid: Vmid },
    #[error(
        "container {0} has been removed, or its vmid now belongs to another guest\nfix: plan again"
    )]
    Gone(Vmid),
    #[error("container {0} has not {1} in time\nfix: see Proxmox's task list, and allow more time")]
    Late(Vmid, &'static str),
}

/// It reads as a headline, and detail on further lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Reboot(Vec<String>),
    Detach(String, String),
    Move(String, StorageId),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reboot(keys) => write!(
                f,
                "the container will be rebooted\nIt cannot take the change of {} while it runs.",
                listed(keys)
            ),
            Self::Detach(key, volume) => write!(
                f,
                "the volume of {key} will be detached\n{volume} keeps its data. A volume of the \
                 container's own stays as an unused one until the container is destroyed."
            ),
            Self::Move(key, storage) => write!(
                f,
                "the volume of {key} will be moved\nIt is copied in full to {storage}, and the old volume is then removed."
            ),
        }
    }
}
