//! What tells a guest from the one that had its name, vmid or address before.

use pvelink_model::{GuestReport, checked_name};

checked_name!(
    /// `pvelink-VMID-UUID`. It lasts through new leases, names and nodes, and ends with a rebuild.
    StableGuestId,
    "-",
    "a guest's identity (pvelink-VMID-UUID)"
);

impl StableGuestId {
    /// A container has no UUID, so its first MAC stands in. The vmid is there because a backup
    /// that is restored beside its original keeps both.
    pub fn of(report: &GuestReport) -> Option<Self> {
        let details = report.details.as_ref()?;
        let named = |id: String| {
            format!("pvelink-{}-{}", report.guest.vmid, id.to_lowercase()).parse().ok()
        };
        let by_uuid = details.uuid.clone().and_then(named);
        by_uuid.or_else(|| named(details.mac?.to_string().replace(':', "")))
    }
}
