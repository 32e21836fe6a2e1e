//! The user to log in as on a guest.

use pvelink_model::{Guest, GuestDetails, GuestKind, Invalid, checked_name};

checked_name!(
    /// An account on a guest.
    GuestUser,
    "-._@",
    "a user's name (a letter or digit, then those, '-', '.', '_' or '@')"
);

/// The account that Proxmox gives a guest's SSH keys to, if its config says. `ciuser` is free text.
pub fn cloud_init_user(
    guest: &Guest,
    details: Option<&GuestDetails>,
) -> Result<Option<GuestUser>, Invalid> {
    let root = (guest.kind == GuestKind::Lxc).then_some("root");
    details.and_then(|details| details.user.as_deref()).or(root).map(str::parse).transpose()
}
