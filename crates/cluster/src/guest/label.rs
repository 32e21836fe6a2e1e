//! The words that messages use for a VM or a container.

use std::fmt;

use pvelink_model::{GuestKind, Vmid};

/// "VM" or "container".
pub fn noun(kind: GuestKind) -> &'static str {
    match kind {
        GuestKind::Qemu => "VM",
        GuestKind::Lxc => "container",
    }
}

/// Proxmox's word for a guest's piece of storage.
pub(super) fn disk_noun(kind: GuestKind) -> &'static str {
    match kind {
        GuestKind::Qemu => "disk",
        GuestKind::Lxc => "volume",
    }
}

/// A guest in a message, such as "VM 100" or "container 101".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuestLabel {
    pub kind: GuestKind,
    pub vmid: Vmid,
}

impl fmt::Display for GuestLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", noun(self.kind), self.vmid)
    }
}
