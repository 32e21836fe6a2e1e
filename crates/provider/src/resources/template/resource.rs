//! `proxmox_template` as Terraform sees it.

use itertools::Itertools;
use pvelink_cluster::guest::GuestPath;
use pvelink_cluster::guest::qemu::{IdentifiedBy, VmIdentity};
use pvelink_cluster::template::changed_keys;
use pvelink_model::text::excerpt;
use pvelink_tfplugin::{Change, Plan, State, Value};

use super::copies::{TemplateResource, store};
use super::table::{DRIFT, IMAGE, NAME, TABLE, VMIDS, recipe, settings};
use crate::resources::interface::ResourceType;
use crate::schema::{Attributes, Diag, Operation, Table};

impl ResourceType for TemplateResource {
    fn table(&self) -> Table {
        &TABLE
    }

    fn validate(&self, config: &Value, call: &Operation) {
        call.check_known(config, recipe(config));
    }

    async fn import(&self, id: &str, _: &Operation<'_>) -> Result<State, Diag> {
        let (templates, mut copies) = (self.templates()?, Vec::new());
        for row in templates.list().await?.into_iter().filter(|row| row.name.as_deref() == Some(id))
        {
            let path = GuestPath { node: row.node, vmid: row.vmid };
            copies.extend(templates.find(&VmIdentity { path, by: IdentifiedBy::Vmid }).await?);
        }
        if copies.is_empty() {
            return Err(Diag::error(format!("there is no template called {}", excerpt(id)))
                .fix("pvelink template list"));
        }
        // Names need not be unique, and `vmids` would show only one of the two that a destroy removes.
        for GuestPath { node, vmid } in copies.iter().map(|vm| &vm.path) {
            let twin = copies.iter().rfind(|it| it.path.node == *node && it.path.vmid != *vmid);
            if let Some(twin) = twin.map(|vm| vm.path.vmid) {
                let text = format!("{node} has several templates called {id}: {vmid}, {twin}");
                return Err(Diag::error(text).fix("rename all but one"));
            }
        }
        let mut value = Value::object([(NAME, id.into())]);
        store(&mut value, &copies);
        Ok(value.into())
    }

    async fn read(&self, stored: &Value, call: &Operation<'_>) -> Result<Value, Diag> {
        let (copies, wanted) = (self.copies(stored, call).await?, settings(stored)?);
        let mut value = stored.clone();
        store(&mut value, &copies);
        // An imported template has no declared settings to drift from.
        let declared = copies.iter().filter(|_| !stored[IMAGE].is_null());
        let drift = declared.flat_map(|vm| changed_keys(vm, &wanted, Some(&wanted)));
        value.set(DRIFT, drift.sorted().dedup().collect::<Value>());
        Ok(if copies.is_empty() { Value::Null } else { value })
    }

    async fn plan(&self, change: Change, call: &Operation<'_>) -> Result<Plan, Diag> {
        self.plan_change(change, call).await
    }

    async fn apply(&self, change: Change, call: &Operation<'_>) -> State {
        let Change { prior, planned, private, .. } = change;
        let name = prior.get(NAME).or(planned.get(NAME)).unwrap_or_default();
        let _locks = (self.locks.lock(name).await, self.context.parallel_slot().await);
        let Some(mut copies) = call.check(self.copies(&prior, call).await) else {
            return State { value: prior, private };
        };
        let outcome = if planned.is_null() {
            let removal = async { Ok::<_, Diag>(self.templates()?.remove(&copies, call).await?) };
            call.interruptible(removal).await.map(|()| Value::Null)
        } else {
            Box::pin(self.converge(&prior, planned, &mut copies, call)).await
        };
        let mut value = call.check(outcome).unwrap_or(prior);
        // Terraform refuses a result that differs from a known plan. If a copy has moved or gone
        // since the plan, the next refresh shows that.
        if !value.is_null() && (value[VMIDS].is_unknown() || call.has_failed()) {
            store(&mut value, &copies);
        }
        State { value, private }
    }
}
