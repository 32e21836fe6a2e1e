//! `proxmox_vm_qemu` as Terraform and the shared guest code see it.

use pvelink_cluster::guest::qemu::{IdentifiedBy, VmIdentity, VmOrigin, VmSpec};
use pvelink_cluster::guest::{GuestError, GuestState, Guests};
use pvelink_model::advice::Wording;
use pvelink_tfplugin::{Change, Plan, State, Value};

use super::dialect::VmDialect;
use super::imported::ImportedState;
use super::plan::{self, VmPlan};
use super::preview::{check_snippets, preview};
use super::{attr, import, refresh, spec, validate};
use crate::context::ProviderContext;
use crate::resources::guest::{GuestResource, diagnostics, lifecycle};
use crate::resources::interface::ResourceType;
use crate::schema::{AttributeName, Diag, Operation, Table};

pub struct VmResource {
    pub context: ProviderContext,
    pub dialect: Box<dyn VmDialect>,
}

impl ResourceType for VmResource {
    const WORDING: Wording = diagnostics::wording;

    fn table(&self) -> Table {
        self.dialect.table()
    }

    fn normalize(&self, config: &Value) -> Value {
        self.dialect.normalize(config, &Value::Null, &ImportedState::default())
    }

    fn validate(&self, config: &Value, call: &Operation) {
        validate::validate(&*self.dialect, config, call);
    }

    fn upgrade(&self, stored: Value) -> Value {
        self.dialect.upgrade(stored)
    }

    async fn import(&self, id: &str, _: &Operation<'_>) -> Result<State, Diag> {
        let value = self.upgrade(import::import(&*lifecycle::find(self, id).await?));
        Ok(State { value, private: ImportedState::just_imported().to_private() })
    }

    async fn read(&self, stored: &Value, call: &Operation<'_>) -> Result<Value, Diag> {
        lifecycle::read(self, stored, call).await
    }

    async fn plan(&self, change: Change, call: &Operation<'_>) -> Result<Plan, Diag> {
        let (Change { prior, config: given, private, .. }, dialect) = (&change, &*self.dialect);
        let stored = dialect.imported_state(prior, private);
        let config = &dialect.normalize(given, prior, &stored);
        let mut plan = plan::plan(dialect, config, prior, &stored);
        if plan.replace.is_empty() {
            if plan.value != *prior {
                dialect.check_change(given, config, prior)?;
                preview(self, dialect, config, prior, &plan, call).await?;
            }
            Self::warn(call, &plan.value, dialect.plan_warning(config, prior, &stored));
            plan.value = plan::allow_for_unknowns(dialect, plan.value, config, prior, &stored);
        } else {
            // Terraform plans the replacement next. It shows that plan's errors but not its
            // warnings, so those are given here.
            let (config, prior) = (&self.normalize(given), &Value::Null);
            let plan = plan::plan(dialect, config, prior, &ImportedState::default());
            let _ = preview(self, dialect, config, prior, &plan, call).await;
        }
        let VmPlan { value, replace, imported } = plan;
        Ok(Plan { state: State { value, private: imported.to_private() }, replace })
    }

    async fn apply(&self, change: Change, call: &Operation<'_>) -> State {
        let Change { prior, planned, private, .. } = &change;
        let value = if planned.is_null() {
            lifecycle::destroy(self, prior, call).await
        } else {
            let imported = self.dialect.imported_state(prior, private);
            let (wanted, previous) = self.dialect.specs(planned, prior, &imported);
            lifecycle::create_or_update(self, &change, &wanted, &previous, call).await
        };
        State { value, private: change.private }
    }
}

impl GuestResource for VmResource {
    type Identity = VmIdentity;
    type Spec = VmSpec;

    const NAME: AttributeName = attr::NAME;
    const HA_STATE: AttributeName = attr::HASTATE;
    const SOURCE: &[AttributeName] = &[attr::CLONE, attr::CLONE_ID];
    const NODE: &[AttributeName] = &[attr::TARGET_NODE, attr::TARGET_NODES];

    fn context(&self) -> &ProviderContext {
        &self.context
    }

    fn origin(&self, planned: &Value) -> VmOrigin {
        spec::origin(self.table(), planned)
    }

    fn refresh(&self, stored: &Value, vm: &GuestState) -> Value {
        refresh::refresh(self.table(), stored, vm)
    }

    fn complete(&self, planned: &Value, vm: &GuestState) -> Value {
        refresh::complete(self.table(), planned, vm)
    }

    fn changes_network(&self, nic: &str, planned: &Value, prior: &Value) -> bool {
        let [new, old] = [planned, prior].map(|value| spec::spec(self.table(), value));
        old.declares(nic)
            && ["bridge", "tag"].iter().any(|part| new.part(nic, part) != old.part(nic, part))
    }

    fn is_unique(_: &VmIdentity, wanted: &VmSpec) -> bool {
        wanted.part("smbios1", "uuid").is_none()
    }

    async fn check_apply(&self, wanted: &VmSpec, previous: &VmSpec) -> Result<(), GuestError> {
        check_snippets(&self.context, wanted, previous).await
    }

    /// If a new UUID is written after the failure, the old one would no longer match the VM.
    async fn identity_after_failure(
        guests: &Guests,
        identity: VmIdentity,
        wanted: &VmSpec,
    ) -> VmIdentity {
        let (IdentifiedBy::Uuid(old), Some(new)) = (&identity.by, wanted.part("smbios1", "uuid"))
        else {
            return identity;
        };
        let changed =
            VmIdentity { path: identity.path.clone(), by: IdentifiedBy::Uuid(new.to_owned()) };
        let wait =
            tokio::time::timeout(lifecycle::CLEANUP_TIMEOUT, guests.wait_for_identity(&changed));
        if !old.eq_ignore_ascii_case(new) && matches!(wait.await, Ok(Ok(()))) {
            changed
        } else {
            identity
        }
    }
}
