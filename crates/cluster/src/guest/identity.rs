//! Telling a guest from a later one with the same vmid.

use pvelink_api::{GuestPath, Keys};
use pvelink_model::{GuestKind, Vmid};

use super::{GuestLabel, GuestState};

/// Stored in guests' descriptions, so it cannot change, and says "VM" for a container too.
const MARK_PREFIX: &str = "pvelink has not finished creating this VM. Attempt ";

/// A mark is the unique description that a guest has until its creation is finished.
pub(super) fn new_mark() -> String {
    format!("{MARK_PREFIX}{:016x}", fastrand::u64(..))
}

/// Whether `description` marks a guest whose creation is not finished.
pub fn is_mark(description: &str) -> bool {
    description.starts_with(MARK_PREFIX)
}

/// What tells a guest from a later one with the same vmid.
pub trait GuestIdentity: Clone {
    const KIND: GuestKind;

    /// The guest that is about to be created with `mark` as its description.
    fn from_mark(path: GuestPath, mark: &str) -> Self;

    /// Where the guest was last seen.
    fn path(&self) -> &GuestPath;

    fn vmid(&self) -> Vmid {
        self.path().vmid
    }

    fn label(&self) -> GuestLabel {
        GuestLabel { kind: Self::KIND, vmid: self.vmid() }
    }

    /// Whether the guest is known by the mark of its creation.
    fn has_mark(&self) -> bool;

    /// Whether `guest`, which has the same vmid, is this guest.
    fn matches(&self, guest: &GuestState) -> bool;

    /// The identity that replaces this one once `keys` are written, if they change it.
    fn after_write(&self, _keys: &Keys) -> Option<Self> {
        None
    }
}
