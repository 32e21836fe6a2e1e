//! Creating, changing and removing a template's copies.

use pvelink_cluster::files::undeleted_warning;
use pvelink_cluster::guest::{GuestPath, GuestState};
use pvelink_cluster::template::{Recipe, TemplateNodes};
use pvelink_tfplugin::Value;

use super::copies::TemplateResource;
use super::table::{AGENT_SNIPPET, IMAGE, VMIDS, recipe, settings};
use crate::schema::{Attributes, Diag, Operation};

impl TemplateResource {
    /// Brings `copies` to `planned`, and keeps that list current whatever happens.
    pub(super) async fn converge(
        &self,
        prior: &Value,
        mut planned: Value,
        copies: &mut Vec<GuestState>,
        call: &Operation<'_>,
    ) -> Result<Value, Diag> {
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
        call: &Operation<'_>,
    ) -> Result<(), Diag> {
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
            return Err(Diag::error(format!("{node} has the template {name} already: {vmid}"))
                .detail("It was not touched.")
                .fix(format!("import it with the id {name}, or choose another name")));
        }
        let created = templates.create(plan, call.call.stop.requested(), call).await?;
        call.warn_all(created.left.iter().map(undeleted_warning));
        copies.extend(created.templates);
        Ok(())
    }
}
