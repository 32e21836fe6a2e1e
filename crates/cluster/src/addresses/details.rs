//! Guests' cloud-init users, UUIDs and descriptions.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use pvelink_model::{Guest, GuestConfig, GuestDetails, GuestReport, Vmid};

use super::{FindError, Sources};

const CALLS_AT_ONCE: usize = 6;

impl Sources {
    /// A guest whose config cannot be had is left out. Any node has the configs of all, even of one
    /// that is down.
    pub async fn details(
        &self,
        guests: &[&Guest],
    ) -> Result<BTreeMap<Vmid, GuestDetails>, FindError> {
        match self {
            Self::Probe(nodes, _) => {
                let vmids = guests.iter().map(|guest| guest.vmid).collect();
                let node = nodes.get(nodes.first().name()).await?;
                Ok(node.details(vmids).await?.into_iter().collect())
            }
            Self::Api(api) => {
                let calls = guests.iter().map(|guest| async {
                    let keys =
                        api.current_config(&guest.node, guest.kind, guest.vmid).await.ok()?;
                    Some((guest.vmid, GuestConfig::from_keys(guest.kind, &keys).ok()?.details))
                });
                // With the closure still in its type, this future could not be sent to a task.
                let calls = stream::iter(calls.collect::<Vec<_>>());
                let found: Vec<_> = calls.buffer_unordered(CALLS_AT_ONCE).collect().await;
                Ok(found.into_iter().flatten().collect())
            }
        }
    }

    /// Fills in the details of a search's reports.
    pub async fn describe(&self, reports: &mut [GuestReport]) -> Result<(), FindError> {
        // A wait, or a search through the API, has read every config already.
        let mut lacking: Vec<_> = reports.iter_mut().filter(|it| it.details.is_none()).collect();
        if matches!(self, Self::Probe(..)) && !lacking.is_empty() {
            let guests: Vec<&Guest> = lacking.iter().map(|report| &report.guest).collect();
            let mut details = self.details(&guests).await?;
            for report in &mut lacking {
                report.details = details.remove(&report.guest.vmid).map(Box::new);
            }
        }
        Ok(())
    }
}
