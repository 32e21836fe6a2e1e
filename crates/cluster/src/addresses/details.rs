//! Guests' cloud-init users, UUIDs and descriptions.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use pvelink_model::{Details, Guest, GuestConfig, GuestReport, Vmid};

use super::{Error, Sources};

const CALLS_AT_ONCE: usize = 6;

impl Sources {
    /// A guest whose config cannot be had is left out. Any node has the configs of all, even of one
    /// that is down.
    pub async fn details(&self, guests: &[&Guest]) -> Result<BTreeMap<Vmid, Details>, Error> {
        match self {
            Self::Probe(nodes, _) => {
                let vmids = guests.iter().map(|guest| guest.vmid).collect();
                let node = nodes.get(nodes.first().name()).await?;
                Ok(node.details(vmids).await?.into_iter().collect())
            }
            Self::Api(api) => {
                let calls = stream::iter(guests).map(|guest| async {
                    let keys =
                        api.current_config(&guest.node, guest.kind, guest.vmid).await.ok()?;
                    Some((guest.vmid, GuestConfig::from_keys(guest.kind, &keys).ok()?.details))
                });
                let found: Vec<_> = calls.buffer_unordered(CALLS_AT_ONCE).collect().await;
                Ok(found.into_iter().flatten().collect())
            }
        }
    }

    /// Fills in the details of a search's reports.
    pub async fn describe(&self, reports: &mut [GuestReport]) -> Result<(), Error> {
        // A search through the API has read every config already.
        if matches!(self, Self::Probe(..)) {
            let guests: Vec<&Guest> = reports.iter().map(|report| &report.guest).collect();
            let mut details = self.details(&guests).await?;
            for report in reports {
                report.details = details.remove(&report.guest.vmid).map(Box::new);
            }
        }
        Ok(())
    }
}
