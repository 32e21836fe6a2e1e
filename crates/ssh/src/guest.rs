//! What a login needs from a guest's config: the user, and an identity that tells the guest from
//! an earlier one with the same name, vmid or address.

use pvelink_model::{Guest, GuestDetails, GuestKind, GuestReport, Invalid, checked_name};

checked_name!(
    /// `pvelink-VMID-UUID`. It survives new leases, renames and migrations, but not a rebuild.
    StableGuestId,
    "-",
    "a guest's identity (pvelink-VMID-UUID)"
);

impl StableGuestId {
    /// A container has no UUID, so its first MAC is used. The vmid is included because a backup
    /// that is restored beside its original has the same UUID and MAC.
    pub fn of(report: &GuestReport) -> Option<Self> {
        let details = report.details.as_ref()?;
        let named = |id: String| {
            format!("pvelink-{}-{}", report.guest.vmid, id.to_lowercase()).parse().ok()
        };
        let by_uuid = details.uuid.clone().and_then(named);
        by_uuid.or_else(|| named(details.mac?.to_string().replace(':', "")))
    }
}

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
