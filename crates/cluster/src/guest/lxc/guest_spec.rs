//! How the shared create and update code drives a [`ContainerSpec`].

use pvelink_api::Keys;
use pvelink_model::{NodeName, Vmid};

use super::create::{check_needs, prepare_create};
use super::identity::ContainerIdentity;
use super::plan::plan;
use super::setting::is_mount;
use super::spec::{ContainerOrigin, ContainerSpec};
use crate::guest::cache::Freshness;
use crate::guest::create_request::CreateRequest;
use crate::guest::preflight::Preflight;
use crate::guest::{GuestError, GuestPlan, GuestSpec, GuestState, GuestStep};

/// `description` holds the mark until the creation is finished, and `lock` forbids any later change.
const FINAL_KEYS: [&str; 2] = ["description", "lock"];

impl GuestSpec for ContainerSpec {
    type Identity = ContainerIdentity;
    type Origin = ContainerOrigin;
    /// The spec holds only what is to change, so the planner needs nothing else.
    type Previous = ();

    fn plan(&self, _: Option<&()>, container: &GuestState) -> Result<GuestPlan, GuestError> {
        plan(self, container)
    }

    /// One write can swap volumes between mount points, so no key can be judged on its own. The
    /// write is planned again instead.
    fn keys_to_write(
        &self,
        planned: &Keys,
        container: &GuestState,
        _is_retry: bool,
    ) -> Result<Keys, GuestError> {
        // A plan has one write for `protection`, and one for all other keys.
        let is_protection = |keys: &Keys| keys.contains_key("protection");
        let same_write = |step| match step {
            GuestStep::Configure(keys) if is_protection(&keys) == is_protection(planned) => {
                Some(keys)
            }
            _ => None,
        };
        Ok(plan(self, container)?.steps.into_iter().find_map(same_write).unwrap_or_default())
    }

    /// A migration can rename volumes, and an existing volume shows its size only once it is attached.
    fn must_plan_again_after(step: &GuestStep) -> bool {
        match step {
            GuestStep::Configure(keys) => keys.keys().any(|key| is_mount(key)),
            step => matches!(step, GuestStep::Migrate(..)),
        }
    }

    fn update_identity(&self, identity: &mut ContainerIdentity, container: &GuestState) {
        identity.extend(container, self);
    }

    fn nodes(&self) -> &[NodeName] {
        self.node.as_slice()
    }

    fn resolve(&self, node: &NodeName, is_running: bool) -> Self {
        // Once the container is shut down for a change, nothing else shows that it was running.
        Self {
            node: Some(node.clone()),
            running: self.running.or(Some(is_running)),
            ..self.clone()
        }
    }

    fn uses_ha(&self, _: Option<&()>) -> bool {
        self.ha.is_some()
    }

    fn bandwidth_limit(&self) -> Option<u32> {
        self.bwlimit
    }

    fn requested_vmid(origin: &ContainerOrigin) -> Option<Vmid> {
        origin.vmid
    }

    fn without_final_settings(&self) -> Self {
        let mut spec = self.clone();
        spec.settings.retain(|key, _| !FINAL_KEYS.contains(&key.as_str()));
        spec
    }

    fn final_settings(&self, is_complete: bool) -> Self {
        let keys = FINAL_KEYS.into_iter().filter(|key| is_complete || *key != "lock");
        let setting = |key: &str| {
            let value = self.value(key).unwrap_or_default().to_owned();
            (key.to_owned(), [(String::new(), value)].into())
        };
        Self { settings: keys.map(setting).collect(), ..Self::default() }
    }

    /// It always reads fresh lists: the source of a clone is often a container of the same run.
    async fn prepare_create(
        &self,
        preflight: Preflight<'_>,
        origin: &ContainerOrigin,
    ) -> Result<CreateRequest, GuestError> {
        prepare_create(Preflight { freshness: Freshness::Fresh, ..preflight }, origin, self).await
    }

    async fn check_update(
        &self,
        preflight: Preflight<'_>,
        (): &(),
        container: &GuestState,
    ) -> Result<(), GuestError> {
        check_needs(preflight, self, container).await
    }
}
