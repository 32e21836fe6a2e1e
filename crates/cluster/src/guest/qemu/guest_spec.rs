//! How the shared create and update code drives a [`VmSpec`].

use pvelink_api::Keys;
use pvelink_model::{NodeName, Slot, Vmid};

use super::create::{check_needs, prepare_create};
use super::drive::AttachedDrive;
use super::identity::{IdentifiedBy, VmIdentity};
use super::plan::{migration_steps, plan};
use super::setting::{self, DesiredValue};
use super::spec::{DesiredPower, RebootPolicy, VmOrigin, VmSpec};
use crate::guest::create_request::CreateRequest;
use crate::guest::preflight::Preflight;
use crate::guest::{
    GuestError, GuestIdentity, GuestPlan, GuestSpec, GuestState, GuestStep, key_family,
};

impl GuestSpec for VmSpec {
    type Identity = VmIdentity;
    type Origin = VmOrigin;
    type Previous = Self;

    fn plan(&self, previous: Option<&Self>, vm: &GuestState) -> Result<GuestPlan, GuestError> {
        let mut plan = plan(self, previous, vm)?;
        // The migration comes first. The executor plans the other steps again on the new node.
        if let [node] = &self.nodes[..]
            && *node != vm.path.node
        {
            plan.steps = migration_steps(self, vm, node);
        }
        Ok(plan)
    }

    fn keys_to_write(
        &self,
        planned: &Keys,
        vm: &GuestState,
        is_retry: bool,
    ) -> Result<Keys, GuestError> {
        let mut keys = planned.clone();
        keys.retain(|key, value| !is_retry || !must_not_repeat(vm, key, value));
        Ok(keys)
    }

    /// A migration can rename volumes.
    fn must_plan_again_after(step: &GuestStep) -> bool {
        matches!(step, GuestStep::Migrate(..))
    }

    fn update_identity(&self, identity: &mut VmIdentity, vm: &GuestState) {
        identity.path.clone_from(&vm.path);
        if let Some(uuid) = vm.uuid().filter(|_| identity.has_mark()) {
            identity.by = IdentifiedBy::Uuid(uuid);
        }
    }

    fn nodes(&self) -> &[NodeName] {
        &self.nodes
    }

    fn resolve(&self, node: &NodeName, _is_running: bool) -> Self {
        Self { nodes: vec![node.clone()], ..self.clone() }
    }

    fn uses_ha(&self, previous: Option<&Self>) -> bool {
        self.ha.is_some() || previous.is_some_and(|previous| previous.ha.is_some())
    }

    fn memory(&self) -> u64 {
        let mib = self.part("memory", "current").and_then(|mib| mib.parse::<u32>().ok());
        u64::from(mib.unwrap_or(0)) << 20
    }

    fn requested_vmid(origin: &VmOrigin) -> Option<Vmid> {
        origin.vmid
    }

    fn without_final_settings(&self) -> Self {
        let mut spec = self.clone();
        spec.settings.remove("description");
        spec
    }

    fn final_settings(&self, _is_complete: bool) -> Self {
        let description = self.value("description").unwrap_or_default().to_owned();
        Self {
            settings: [("description".to_owned(), DesiredValue::Whole(description))].into(),
            power: DesiredPower::StartedOnce,
            reboot: RebootPolicy::Later,
            ..Self::default()
        }
    }

    async fn prepare_create(
        &self,
        preflight: Preflight<'_>,
        origin: &VmOrigin,
    ) -> Result<CreateRequest, GuestError> {
        prepare_create(preflight, origin, self).await
    }

    async fn check_update(
        &self,
        preflight: Preflight<'_>,
        previous: &Self,
        vm: &GuestState,
    ) -> Result<(), GuestError> {
        let present = if *preflight.node == vm.path.node { previous } else { &Self::default() };
        check_needs(preflight, self, present).await
    }
}

/// Whether an earlier attempt has written `value` to `key`, and a second write would fail or do
/// harm: `storage:8` allocates another disk each time, and a NIC without a MAC gets another MAC.
fn must_not_repeat(vm: &GuestState, key: &str, value: &str) -> bool {
    match (vm.get(key), key.parse::<Slot>()) {
        (None, _) => value.is_empty(),
        (Some(_), _) if value.is_empty() => false,
        (Some(found), Ok(slot)) => {
            let [found, written] = [found, value].map(|it| AttachedDrive::parse(slot, it));
            // A disk that someone has moved meanwhile must not get its old volume back.
            written.is_allocation() || found.holds_data() && found.file() != written.file()
        }
        (Some(_), Err(_)) => {
            key_family(key) == "net" && !setting::parts(key, value).contains_key("macaddr")
        }
    }
}
