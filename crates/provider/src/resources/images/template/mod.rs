//! The resource `proxmox_template`.

mod plan;

use std::cell::OnceCell;
use std::collections::BTreeSet;

use pvelink_cluster::files::{ProgressSink, undeleted_warning};
use pvelink_cluster::guest::qemu::{IdentifiedBy, VmIdentity};
use pvelink_cluster::guest::{GuestPath, GuestState};
use pvelink_cluster::snippet::{self, Snippets};
use pvelink_cluster::template::{AgentSnippet, Recipe, TemplateNodes, Templates, changed_keys};
use pvelink_model::text::excerpt;
use pvelink_tfplugin::{Block, Call, Change, Diagnostic, Plan, Resource, State, Value};

use super::recipe::{recipe, schema, settings};
use super::{Reporter, Turns, check, given};
use crate::{Context, wording};

pub struct Template {
    context: Context,
    templates: OnceCell<Templates>,
    /// Templates of one name share the file that they are imported from.
    turns: Turns<String, ()>,
}

impl Resource for Template {
    fn schema(&self) -> Block {
        schema()
    }

    fn validate(&self, config: &Value, call: &Call) {
        check(config, recipe(config), call);
    }

    async fn import(&self, id: &str, _: &Call) -> Result<State, Diagnostic> {
        let (templates, mut copies) = (self.templates()?, Vec::new());
        for row in templates.list().await?.into_iter().filter(|row| row.name.as_deref() == Some(id))
        {
            let path = GuestPath { node: row.node, vmid: row.vmid };
            copies.extend(templates.find(&VmIdentity { path, by: IdentifiedBy::Vmid }).await?);
        }
        if copies.is_empty() {
            let name = excerpt(id);
            let message = format!("there is no template called {name}\nfix: pvelink template list");
            return Err(Diagnostic::error(message));
        }
        // Names need not be unique, and `vmids` would show only one of what a destroy removes.
        let twin_of =
            |vm: &GuestState| copies.iter().rfind(|other| other.path.node == vm.path.node);
        if let Some((one, other)) = copies
            .iter()
            .filter_map(|vm| Some((&vm.path, &twin_of(vm)?.path)))
            .find(|(one, other)| one != other)
        {
            return Err(Diagnostic::error(format!(
                "{} has several templates called {id}: {}, {}\nfix: rename all but one",
                one.node, one.vmid, other.vmid
            )));
        }
        let mut value = Value::object([("name", id.into())]);
        store(&mut value, &copies);
        Ok(State { value, private: Vec::new() })
    }

    async fn read(&self, mut state: State, call: &Call) -> Result<State, Diagnostic> {
        if !self.context.is_known() {
            return Ok(state);
        }
        let (copies, wanted) = (self.copies(&state.value, call).await?, settings(&state.value)?);
        store(&mut state.value, &copies);
        let known = copies.iter().filter(|_| !state.value["image"].is_null());
        let drift: BTreeSet<_> =
            known.flat_map(|vm| changed_keys(vm, &wanted, Some(&wanted))).collect();
        state.value.set("drift", Value::from_iter(drift));
        Ok(if copies.is_empty() { State::default() } else { state })
    }

    async fn plan(&self, change: Change, call: &Call) -> Result<Plan, Diagnostic> {
        self.foresee(change, call).await
    }

    async fn apply(&self, change: Change, call: &Call) -> State {
        let Change { prior, planned, private, .. } = change;
        let name = prior["name"].as_str().or(planned["name"].as_str()).unwrap_or_default();
        let turn = self.turns.at(name.to_owned());
        let _turns = (turn.lock().await, self.context.turn().await);
        let Some(mut copies) = call.check(self.copies(&prior, call).await) else {
            return State { value: prior, private };
        };
        let outcome = if planned.is_null() {
            let removal = async {
                self.templates()?.remove(&copies, &Reporter(call)).await.map_err(wording::error)
            };
            call.stop.or(removal).await.flatten().map(|()| Value::Null)
        } else {
            Box::pin(self.converge(&prior, planned, &mut copies, call)).await
        };
        let mut value = call.check(outcome).unwrap_or(prior);
        if !value.is_null() {
            store(&mut value, &copies);
        }
        State { value, private }
    }
}

impl Template {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), templates: OnceCell::new(), turns: Turns::new() }
    }

    fn templates(&self) -> Result<&Templates, Diagnostic> {
        let (api, patience) = (self.context.api()?, self.context.task_timeout()?);
        Ok(self.templates.get_or_init(|| Templates::new(api, patience)))
    }

    /// The copies in `state` that still are what they were. Any other is left alone from now on.
    async fn copies(&self, state: &Value, call: &Call) -> Result<Vec<GuestState>, Diagnostic> {
        let mut copies = Vec::new();
        for (vmid, uuid) in state["uuids"].entries() {
            // The vmid finds it, on whichever node it is by now.
            let path = GuestPath { node: "localhost".parse()?, vmid: vmid.parse()? };
            let uuid = uuid.as_str().filter(|uuid| !uuid.is_empty());
            let proof = uuid.map_or(IdentifiedBy::Vmid, |uuid| IdentifiedBy::Uuid(uuid.to_owned()));
            match self
                .templates()?
                .find(&VmIdentity { path, by: proof })
                .await
                .map_err(wording::error)?
            {
                Some(vm) if vm.get("name") == state["name"].as_str() => copies.push(vm),
                Some(_) => call.report(Diagnostic::warning(format!(
                    "template {vmid} has been renamed\nIt is left alone, and counts as gone."
                ))),
                None => {}
            }
        }
        Ok(copies)
    }

    /// Brings `copies` to `planned`, and keeps them current whatever happens.
    async fn converge(
        &self,
        prior: &Value,
        mut planned: Value,
        copies: &mut Vec<GuestState>,
        call: &Call,
    ) -> Result<Value, Diagnostic> {
        let templates = self.templates()?;
        let agent = call.stop.or(self.agent(&planned)).await??;
        planned.set("agent_snippet", agent.as_ref().map(|agent| agent.id.to_string()));
        let wanted = recipe(&planned)?;
        if let Some(agent) = &agent {
            call.stop.or(agent.put(false, &Reporter(call))).await?.map_err(wording::error)?;
        }
        let existing = copies.clone();
        if planned["vmids"].is_unknown() {
            Box::pin(self.add(&wanted, copies, call)).await?;
        }
        let before = settings(prior)?;
        for vm in existing {
            if wanted.nodes.excludes(&vm.path.node) {
                // Not if it has only been moved since the plan.
                if planned["vmids"].is_unknown() {
                    // An import goes by the name alone, and may have found somebody else's.
                    if !prior["image"].is_null() {
                        templates
                            .remove(std::slice::from_ref(&vm), &Reporter(call))
                            .await
                            .map_err(wording::error)?;
                    }
                    copies.retain(|copy| copy.path != vm.path);
                }
            } else {
                templates
                    .update_settings(&vm, &wanted.settings, Some(&before))
                    .await
                    .map_err(wording::error)?;
            }
        }
        Ok(planned)
    }

    async fn add(
        &self,
        wanted: &Recipe,
        copies: &mut Vec<GuestState>,
        call: &Call,
    ) -> Result<(), Diagnostic> {
        let (templates, reporter) = (self.templates()?, Reporter(call));
        let served: Vec<_> = copies.iter().map(|vm| vm.path.node.clone()).collect();
        let is_served = match &wanted.nodes {
            TemplateNodes::First => !served.is_empty(),
            TemplateNodes::Named(nodes) => nodes.iter().all(|node| served.contains(node)),
            TemplateNodes::All => false,
        };
        if is_served {
            return Ok(());
        }
        let plan = call.stop.or(Box::pin(templates.plan(wanted, &served, &reporter))).await?;
        let plan = plan.map_err(wording::error)?;
        // To take it over would let a destroy remove what somebody else made.
        if let Some(GuestPath { node, vmid }) = plan.existing.first().map(|vm| &vm.path) {
            let name = &wanted.name;
            return Err(Diagnostic::error(format!(
                "{node} has the template {name} already: {vmid}\nIt was not touched.\n\
                 fix: import it with the id {name}, or choose another name"
            )));
        }
        let made = templates.create(plan, call.stop.requested(), &reporter).await;
        let made = made.map_err(wording::error)?;
        made.left.iter().for_each(|file| reporter.warning(undeleted_warning(file)));
        copies.extend(made.templates);
        Ok(())
    }

    async fn agent(&self, planned: &Value) -> Result<Option<AgentSnippet>, Diagnostic> {
        if planned["agent"] != Value::Bool(true) {
            return Ok(None);
        }
        let nodes = self.context.nodes().await.ok_or(snippet::SnippetError::NoLogin)?;
        let snippets = Snippets::new(nodes.map_err(wording::error)?);
        let agent = match given(planned, "agent_snippet", str::parse)? {
            Some(id) => AgentSnippet { snippets, id },
            None => {
                AgentSnippet::choose(snippets, given(planned, "snippet_storage", str::parse)?)
                    .await?
            }
        };
        Ok(Some(agent))
    }
}

fn store(state: &mut Value, copies: &[GuestState]) {
    let vmid = |vm: &GuestState| (vm.path.node.to_string(), vm.path.vmid.get().into());
    let uuid = |vm: &GuestState| (vm.path.vmid.to_string(), vm.uuid().unwrap_or_default().into());
    state.set("id", state["name"].clone());
    state.set("vmids", Value::object(copies.iter().map(vmid)));
    state.set("uuids", Value::object(copies.iter().map(uuid)));
}
