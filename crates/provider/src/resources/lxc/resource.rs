//! `proxmox_lxc` as Terraform and the shared guest code see it.

use pvelink_api::ApiError::Refused;
use pvelink_cluster::guest::lxc::{ContainerIdentity, ContainerOrigin, ContainerSpec, setting};
use pvelink_cluster::guest::{CloneSource, GuestError, GuestState};

use super::plan::{self, ContainerPlan, DeclaredArguments};
use super::{CONTAINER, attr, refresh, spec, validate};
use crate::context::ProviderContext;
use crate::resources::guest::{GuestResource, StoredIdentity, at_plan, lifecycle, wording};
use crate::schema::prelude::*;

pub struct ContainerResource(pub ProviderContext);

impl ResourceType for ContainerResource {
    const WORDING: Wording = wording;

    fn table(&self) -> Table {
        &CONTAINER
    }

    fn validate(&self, config: &Value, call: &Operation) {
        validate::validate(config, call);
    }

    async fn import(&self, id: &str, _: &Operation) -> Result<State> {
        let value = refresh::import(&*lifecycle::find(self, id).await?);
        Ok(State { value, private: DeclaredArguments::just_imported().to_private() })
    }

    async fn read(&self, stored: &Value, private: &mut Vec<u8>, call: &Operation) -> Result<Value> {
        lifecycle::read(self, stored, private, call).await
    }

    async fn plan(&self, change: Change, call: &Operation) -> Result<Plan> {
        let Change { prior, config, private, .. } = &change;
        let ContainerPlan { value, replace, declared } =
            plan::plan(config, prior, &DeclaredArguments::read(private));
        if prior.is_null() && is_zero(&config[attr::OSTEMPLATE]) && is_zero(&config[attr::CLONE]) {
            return Err(Issue::error("a new container needs ostemplate or clone").fix("add one"));
        }
        if self.0.is_configured() && prior.is_null() {
            self.0.guests()?.reserve_vmid(value.get(attr::VMID));
        } else if !replace.is_empty() {
            let source = self.origin(config).source.as_deref().map(CloneSource::from_vmid_or_name);
            lifecycle::preview_replacement(self, &change, source, call).await?;
        } else if self.0.is_configured() && value != *prior {
            self.preview(&change, &value, call).await?;
        }
        let private = at_plan::replace(&declared.to_private(), at_plan::read(private));
        Ok(Plan { state: State { value, private }, replace })
    }

    async fn apply(&self, change: Change, call: &Operation) -> State {
        let value = if change.planned.is_null() {
            lifecycle::destroy(self, &change.prior, call).await
        } else {
            let wanted = spec::changes(&change.planned, &change.prior).spec;
            lifecycle::create_or_update(self, &change, &wanted, &(), call).await
        };
        let declared = DeclaredArguments::read(&change.private);
        let declared = if call.has_failed() { declared } else { declared.only(&change.config) };
        State { value, private: declared.to_private() }
    }
}

impl ContainerResource {
    /// Warns of what applying `planned` would do to the container, and refuses what cannot be done.
    async fn preview(
        &self,
        Change { prior, config, .. }: &Change,
        planned: &Value,
        call: &Operation,
    ) -> Result<()> {
        if !config.is_wholly_known() {
            call.warn(
                "some of a container's arguments are known only after apply\n\
                 So this plan cannot say whether it will be rebooted, or a volume detached.",
            );
            return Ok(());
        }
        let (identity, wanted) =
            (ContainerIdentity::from_state(prior)?, spec::changes(planned, prior).spec);
        let notices = self.0.guests()?.preview_update(&identity, &wanted, &()).await;
        Self::warn(call, planned, notices.map_err(|error| self.locate(&error, planned))?);
        Ok(())
    }
}

impl GuestResource for ContainerResource {
    type Identity = ContainerIdentity;
    type Spec = ContainerSpec;

    const NAME: AttributeName = attr::HOSTNAME;
    const HA_STATE: AttributeName = attr::HASTATE;
    const SOURCE: &[AttributeName] = &[attr::CLONE];
    const NODE: &[AttributeName] = &[attr::TARGET_NODE];

    fn context(&self) -> &ProviderContext {
        &self.0
    }

    fn origin(&self, planned: &Value) -> ContainerOrigin {
        spec::origin(planned)
    }

    fn refresh(&self, stored: &Value, container: &GuestState) -> Value {
        refresh::refresh(stored, container)
    }

    fn complete(&self, planned: &Value, container: &GuestState) -> Value {
        refresh::complete(planned, container)
    }

    fn changes_network(&self, _: &str, planned: &Value, prior: &Value) -> bool {
        let [new, old] = [planned, prior].map(|value| value[attr::NETWORK].first());
        !old.is_null() && [attr::BRIDGE, attr::TAG].into_iter().any(|name| new[name] != old[name])
    }

    fn is_unique(identity: &ContainerIdentity, wanted: &ContainerSpec) -> bool {
        identity.is_unique(wanted)
    }

    /// Unlike a VM, a container gets no address unless its NIC says how.
    fn expects_address(container: &GuestState, planned: &Value) -> bool {
        let nic = setting::parts(container.get("net0").unwrap_or_default());
        nic.iter().any(|(name, value)| name.starts_with("ip") && value != "manual")
            || !is_zero(&planned[attr::REQUIRE_ADDRESS])
            || !is_zero(&planned[attr::WAIT_FOR_PORT])
    }

    fn error_detail(error: &GuestError, planned: &Value) -> Option<&'static str> {
        let GuestError::Api(Refused(refusal)) = error else { return None };
        (refusal.missing_privilege() == Some(("/", "Sys.Modify"))
            && planned.is_false(attr::UNPRIVILEGED))
        .then_some("Only a privileged container needs that: consider `unprivileged = true`.")
    }
}
