//! Creating and changing a container.

use pvelink_cluster::addresses::StartListener;
use pvelink_cluster::guest::lxc::setting::parts;
use pvelink_cluster::guest::lxc::{ContainerIdentity, ContainerSpec};
use pvelink_cluster::guest::{GuestError, GuestProgress, GuestState, Guests};
use pvelink_tfplugin::{Call, Change, Value};

use super::{Lxc, pointed, refresh, spec};
use crate::resources::guest::Guest;
use crate::resources::guest::addresses;
use crate::resources::guest::field::is_zero;
use crate::resources::guest::journal::Entry;
use crate::timeouts::within;

impl Lxc {
    /// Whatever happens, the result is a state that holds the container if it exists.
    pub(super) async fn change(&self, change: &Change, call: &Call) -> Value {
        let Change { prior, planned, .. } = change;
        let Some(containers) = call.check(self.0.vms()) else {
            return prior.clone();
        };
        let (wanted, is_new) = (spec::asked(planned, prior).spec, prior.is_null());
        let (mut entry, mut state) = (Entry::open(change), None);
        let listener = StartListener::default();
        let before_start = addresses::start_hook(self, planned, &listener);
        let mut progress =
            GuestProgress { on_attempt: entry.witness(), before_start, ..Default::default() };
        let work = async {
            let turn = self.0.turn().await;
            let container = if is_new {
                Box::pin(create(containers, &mut entry, planned, &wanted, &mut progress)).await
            } else {
                Box::pin(containers.update(&spec::identity(prior)?, &wanted, &(), &mut progress))
                    .await
            };
            drop(turn);
            let container = container.map_err(|error| pointed(&error, planned))?;
            let state = state.insert(refresh::complete(planned, &container));
            if planned["ssh_host"].is_unknown() {
                let mut found = [None; 2];
                if expects_address(&container, planned) {
                    found = addresses::wait(
                        self,
                        &container,
                        (prior, planned),
                        |_| has_moved(planned, prior),
                        &listener,
                        call,
                    )
                    .await;
                }
                addresses::store(state, found);
            }
            Ok(())
        };
        let outcome = within(planned, if is_new { "create" } else { "update" }, call, work).await;
        Self::tell(call, planned, progress.notices);
        let is_done = call.check(outcome).is_some();
        let Some(identity) = progress.identity else {
            entry.abandon();
            return prior.clone();
        };
        if is_new {
            if !identity.is_unique(&wanted) {
                entry.close_on_return();
            }
            // The mark stays while it is all that the container is known by.
            let is_known = identity.identifiers.len() > 1;
            let unmark = is_known.then(|| Box::pin(containers.finish(&identity, &wanted, is_done)));
            entry.finish(&identity, is_done, call, unmark).await;
        }
        state.unwrap_or_else(|| {
            let mut state = if is_new { planned.clone() } else { prior.clone() };
            refresh::remember(&mut state, &identity);
            state
        })
    }
}

async fn create(
    containers: &Guests,
    entry: &mut Entry,
    planned: &Value,
    wanted: &ContainerSpec,
    progress: &mut GuestProgress<ContainerIdentity>,
) -> Result<GuestState, GuestError> {
    match entry.resume(async |begun| containers.resume(&begun, wanted, progress).await).await? {
        Some(container) => Ok(container),
        None => Box::pin(containers.create(&spec::origin(planned), wanted, progress)).await,
    }
}

fn has_moved(planned: &Value, prior: &Value) -> bool {
    let (now, then) = (&planned["network"][0], &prior["network"][0]);
    !then.is_null() && ["bridge", "tag"].into_iter().any(|part| now[part] != then[part])
}

/// Unlike a VM, a container that is told no way to an address gets none.
fn expects_address(container: &GuestState, planned: &Value) -> bool {
    let is_told = |nic: &str| {
        parts(nic).iter().any(|(name, value)| name.starts_with("ip") && value != "manual")
    };
    container.get("net0").is_some_and(is_told)
        || ["require_address", "wait_for_port"].into_iter().any(|name| !is_zero(&planned[name]))
}
