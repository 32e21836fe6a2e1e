//! Tells a guest from an earlier one with the same name, vmid or address.

use pvelink_model::{GuestReport, checked_name};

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
