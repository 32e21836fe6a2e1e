//! Creating and changing a VM.

use pvelink_cluster::addresses::StartListener;
use pvelink_cluster::guest::qemu::{IdentifiedBy, VmIdentity, VmSpec};
use pvelink_cluster::guest::{GuestError, GuestProgress, GuestState, Guests};
use pvelink_tfplugin::{Call, Change, Value};
use tokio::time::timeout;

use super::{VmQemu, pointed, refresh, spec};
use crate::resources::guest::Guest;
use crate::resources::guest::addresses;
use crate::resources::guest::journal::{Entry, TIDYING, noted, noted_vm};
use crate::telmate::imported::Imported;
use crate::timeouts::within;

impl VmQemu {
    /// Whatever happens, the result is a state that holds the VM if it exists.
    pub(super) async fn change(&self, change: &Change, call: &Call) -> Value {
        let Change { prior, planned, private, .. } = change;
        let Some(vms) = call.check(self.context.vms()) else { return prior.clone() };
        let (wanted, before) = Imported::read(prior, private).specs(planned, prior);
        let (is_new, mut entry) = (prior.is_null(), Entry::open(change));
        let listener = StartListener::default();
        let before_start = addresses::start_hook(self, planned, &listener);
        let mut progress =
            GuestProgress { on_attempt: entry.witness(), before_start, ..Default::default() };
        let mut state = prior.clone();
        let work = async {
            self.check_snippets(&wanted, &before)
                .await
                .map_err(|error| pointed(&error, planned))?;
            let turn = self.context.turn().await;
            let vm = if is_new {
                Box::pin(create(vms, &mut entry, planned, &wanted, &mut progress)).await
            } else {
                vms.update(&spec::identity(prior)?, &wanted, &before, &mut progress).await
            };
            drop(turn);
            let vm = vm.map_err(|error| pointed(&error, planned))?;
            state = refresh::complete(planned, &vm);
            if planned["ssh_host"].is_unknown() {
                let found = addresses::wait(
                    self,
                    &vm,
                    (prior, planned),
                    |nic| has_moved(nic, planned, prior),
                    &listener,
                    call,
                )
                .await;
                addresses::store(&mut state, found);
            }
            Ok(())
        };
        let outcome = within(planned, if is_new { "create" } else { "update" }, call, work).await;
        Self::tell(call, planned, progress.notices);
        let is_done = call.check(outcome).is_some();
        let Some(mut identity) = progress.identity else {
            entry.abandon();
            return state;
        };
        if state.is_null() {
            state = planned.clone();
        }
        if !is_done {
            identity = after_failure(vms, identity, &wanted).await;
            remember(&mut state, &identity);
        }
        if is_new {
            if wanted.part("smbios1", "uuid").is_some_and(|uuid| !uuid.is_empty()) {
                entry.close_on_return();
            }
            // The mark stays while it is all that the VM is known by.
            let is_known = matches!(identity.by, IdentifiedBy::Uuid(_));
            let unmark = is_known.then(|| Box::pin(vms.finish(&identity, &wanted, is_done)));
            entry.finish(&noted(&identity), is_done, call, unmark).await;
        }
        state
    }
}

async fn create(
    vms: &Guests,
    entry: &mut Entry,
    planned: &Value,
    wanted: &VmSpec,
    progress: &mut GuestProgress<VmIdentity>,
) -> Result<GuestState, GuestError> {
    match entry.resume(async |begun| vms.resume(&noted_vm(begun), wanted, progress).await).await? {
        Some(vm) => Ok(vm),
        None => Box::pin(vms.create(&spec::origin(planned), wanted, progress)).await,
    }
}

fn has_moved(nic: &str, planned: &Value, prior: &Value) -> bool {
    let (now, then) = (spec::spec(planned), spec::spec(prior));
    then.declares(nic)
        && ["bridge", "tag"].iter().any(|part| now.part(nic, part) != then.part(nic, part))
}

/// The write of a declared UUID may outlast the work. By its old one, the VM would be a stranger.
async fn after_failure(vms: &Guests, identity: VmIdentity, wanted: &VmSpec) -> VmIdentity {
    let (IdentifiedBy::Uuid(old), Some(new)) = (&identity.by, wanted.part("smbios1", "uuid"))
    else {
        return identity;
    };
    if old.eq_ignore_ascii_case(new) {
        return identity;
    }
    let renamed =
        VmIdentity { path: identity.path.clone(), by: IdentifiedBy::Uuid(new.to_owned()) };
    match timeout(TIDYING, vms.wait_for_identity(&renamed)).await {
        Ok(Ok(())) => renamed,
        _ => identity,
    }
}

/// Puts into `state` what it takes to find the VM again. The next refresh reads the rest.
fn remember(state: &mut Value, identity: &VmIdentity) {
    for (name, value) in VmQemu::place(&identity.path) {
        state.set(name, value);
    }
    let uuid = match &identity.by {
        IdentifiedBy::Uuid(uuid) => Value::from(uuid.as_str()),
        IdentifiedBy::Mark(mark) => {
            state.set("description", mark.as_str());
            Value::Null
        }
        IdentifiedBy::Vmid => return,
    };
    match state.entry("smbios").items_mut() {
        [smbios] => smbios.set("uuid", uuid),
        _ => state.set("smbios", refresh::block([("uuid", uuid)])),
    }
}
