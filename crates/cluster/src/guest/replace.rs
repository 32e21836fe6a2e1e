//! Checks for a guest that is about to be destroyed and created again. If the creation then failed,
//! the old guest would be lost for nothing.

use pvelink_model::{PoolName, Slot, Vmid};

use super::{
    CloneSource, Freshness, GuestError, GuestIdentity, GuestNotice, GuestState, Guests, Lookup,
    Result, key_family,
};
use crate::access::records::{AccessRecord, PoolRecord};

/// What the new guest asks for.
pub struct Replacement {
    pub vmid: Option<Vmid>,
    pub source: Option<CloneSource>,
    pub pool: Option<PoolName>,
}

impl Guests {
    /// Warns of the disks that go with the `old` guest, and of a vmid or a pool that something else
    /// must still make available. It changes nothing.
    pub async fn preview_replacement(
        &self,
        old: &impl GuestIdentity,
        Replacement { vmid, source, pool }: Replacement,
    ) -> Result<Vec<GuestNotice>> {
        let Lookup::Found(old) = self.read_cached(old, false).await? else { return Ok(Vec::new()) };
        if let Some(source) = source {
            let all = self.cache.guests(old.kind, Freshness::Recent).await?;
            let matching = all.iter().map(|it| &it.guest).filter(|guest| source.matches(guest));
            if matching.map(|guest| guest.vmid).eq([old.path.vmid]) {
                return Err(GuestError::CloneOfItself(old.label()));
            }
        }
        let mut notices = Vec::new();
        if let Some(vmid) = vmid.filter(|vmid| *vmid != old.path.vmid)
            && !self.api.is_vmid_free(vmid).await?
        {
            notices.push(GuestNotice::ReplacementVmidTaken(vmid));
        }
        if let Some(pool) = pool.filter(|pool| old.pool.as_ref() != Some(pool)) {
            let is_missing = matches!(PoolRecord::read(&self.api, &pool).await, Ok(None));
            notices.extend(is_missing.then_some(GuestNotice::ReplacementPoolMissing(pool)));
        }
        let disks = own_disks(&old);
        notices.extend((!disks.is_empty()).then_some(GuestNotice::DisksDestroyed(disks)));
        Ok(notices)
    }
}

/// The volumes that a destroy removes, each as `KEY (VOLUME)`. A cloud-init drive holds no data.
fn own_disks(guest: &GuestState) -> Vec<String> {
    let describe = |key: &String| {
        let is_disk =
            key.parse::<Slot>().is_ok() || matches!(key_family(key), "rootfs" | "mp" | "unused");
        let volume = guest.volume(key)?;
        let is_own = volume.owner() == Some(guest.path.vmid) && !volume.is_cloud_init();
        (is_disk && is_own).then(|| format!("{key} ({volume})"))
    };
    guest.config.keys.keys().filter_map(describe).collect()
}
