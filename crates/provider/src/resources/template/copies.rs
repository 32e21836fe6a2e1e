//! Finding, creating, changing and removing a template's copies, and its agent snippet.

use std::cell::OnceCell;

use pvelink_cluster::files::undeleted_warning;
use pvelink_cluster::guest::qemu::{IdentifiedBy, VmIdentity};
use pvelink_cluster::guest::{GuestPath, GuestState};
use pvelink_cluster::template::{AgentSnippet, Recipe, TemplateNodes, Templates};

use super::table::{
    AGENT, AGENT_SNIPPET, ID, IMAGE, NAME, SNIPPET_STORAGE, UUIDS, VMIDS, recipe, settings,
};
use crate::context::ProviderContext;
use crate::resources::keyed_mutex::KeyedMutex;
use crate::schema::prelude::*;

pub struct TemplateResource {
    pub(super) context: ProviderContext,
    /// By name, because templates of one name share the file that they are imported from.
    pub(super) locks: KeyedMutex<String, ()>,
    templates: OnceCell<Templates>,
}

impl TemplateResource {
    pub fn new(context: ProviderContext) -> Self {
        Self { context, locks: KeyedMutex::new(), templates: OnceCell::new() }
    }

    pub(super) fn templates(&self) -> Result<&Templates> {
        let (api, task_timeout) = (self.context.api()?, self.context.task_timeout()?);
        Ok(self.templates.get_or_init(|| Templates::new(api, task_timeout)))
    }

    /// The copies in `state` that still have their UUID and name. Any other is no longer managed.
    pub(super) async fn copies(&self, state: &Value, call: &Operation) -> Result<Vec<GuestState>> {
        let mut copies = Vec::new();
        for (vmid, uuid) in state[UUIDS].entries() {
            // The vmid finds it, whichever node it is on.
            let path = GuestPath { node: "localhost".parse()?, vmid: vmid.parse()? };
            let uuid = uuid.as_str().filter(|uuid| !uuid.is_empty());
            let by = uuid.map_or(IdentifiedBy::Vmid, |uuid| IdentifiedBy::Uuid(uuid.to_owned()));
            match self.templates()?.find(&VmIdentity { path, by }).await? {
                Some(vm) if vm.get("name") == state[NAME].as_str() => copies.push(vm),
                Some(_) => call.warn(format!(
                    "template {vmid} has been renamed\nIt is left alone, and counts as gone."
                )),
                None => {}
            }
        }
        Ok(copies)
    }

    pub(super) async fn agent(&self, planned: &Value) -> Result<Option<AgentSnippet>> {
        if !planned.is_true(AGENT) {
            return Ok(None);
        }
        let snippets = self.context.snippets().await?;
        if let Some(id) = planned.optional(AGENT_SNIPPET, str::parse)? {
            return Ok(Some(AgentSnippet { snippets, id }));
        }
        let storage = planned.optional(SNIPPET_STORAGE, str::parse)?;
        Ok(Some(AgentSnippet::choose(snippets, storage).await?))
    }

    /// Brings `copies` to `planned`, and keeps that list current whatever happens.
    pub(super) async fn converge(
        &self,
        prior: &Value,
        mut planned: Value,
        copies: &mut Vec<GuestState>,
        call: &Operation,
    ) -> Result<Value> {
        let templates = self.templates()?;
        let agent = call.interruptible(self.agent(&planned)).await?;
        planned.set(AGENT_SNIPPET, agent.as_ref().map(|agent| agent.id.to_string()));
        let wanted = recipe(&planned)?;
        if let Some(agent) = &agent {
            call.interruptible(agent.put(false, call)).await?;
        }
        // Copies are added and removed only if the plan said so, and not if one has moved since.
        let (existing, changes_nodes) = (copies.clone(), planned[VMIDS].is_unknown());
        if changes_nodes {
            Box::pin(self.add_copies(&wanted, copies, call)).await?;
        }
        let previous = settings(prior)?;
        for vm in existing {
            if !wanted.nodes.excludes(&vm.path.node) {
                templates.update_settings(&vm, &wanted.settings, Some(&previous)).await?;
            } else if changes_nodes {
                // An import goes by the name alone, and may have found somebody else's template.
                if !prior[IMAGE].is_null() {
                    templates.remove(std::slice::from_ref(&vm), call).await?;
                }
                copies.retain(|copy| copy.path != vm.path);
            }
        }
        Ok(planned)
    }

    async fn add_copies(
        &self,
        wanted: &Recipe,
        copies: &mut Vec<GuestState>,
        call: &Operation,
    ) -> Result<()> {
        let templates = self.templates()?;
        let served: Vec<_> = copies.iter().map(|vm| vm.path.node.clone()).collect();
        let is_complete = match &wanted.nodes {
            TemplateNodes::First => !served.is_empty(),
            TemplateNodes::Named(nodes) => nodes.iter().all(|node| served.contains(node)),
            TemplateNodes::All => false,
        };
        if is_complete {
            return Ok(());
        }
        let plan = call.interruptible(templates.plan(wanted, &served, call)).await?;
        // Taking it over would let a destroy remove what somebody else made.
        if let Some(GuestPath { node, vmid }) = plan.existing.first().map(|vm| &vm.path) {
            let name = &wanted.name;
            return Err(Issue::error(format!("{node} has the template {name} already: {vmid}"))
                .detail("It was not touched.")
                .fix(format!("import it with the id {name}, or choose another name")));
        }
        let created = templates.create(plan, call.call.stop.requested(), call).await?;
        call.warn_all(created.undeleted_images.iter().map(undeleted_warning));
        copies.extend(created.templates);
        Ok(())
    }
}

pub fn store(state: &mut Value, copies: &[GuestState]) {
    let vmid = |vm: &GuestState| (vm.path.node.to_string(), vm.path.vmid.get().into());
    let uuid = |vm: &GuestState| (vm.path.vmid.to_string(), vm.uuid().unwrap_or_default().into());
    state.set(ID, state[NAME].clone());
    state.set(VMIDS, Value::object(copies.iter().map(vmid)));
    state.set(UUIDS, Value::object(copies.iter().map(uuid)));
}
