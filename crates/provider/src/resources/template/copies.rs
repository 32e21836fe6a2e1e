//! Finding and storing a template's copies, and its agent snippet, for every operation.

use std::cell::OnceCell;

use pvelink_cluster::guest::qemu::{IdentifiedBy, VmIdentity};
use pvelink_cluster::guest::{GuestPath, GuestState};
use pvelink_cluster::template::{AgentSnippet, Templates};
use pvelink_tfplugin::Value;

use super::table::{AGENT, AGENT_SNIPPET, ID, NAME, SNIPPET_STORAGE, UUIDS, VMIDS};
use crate::context::ProviderContext;
use crate::resources::keyed_mutex::KeyedMutex;
use crate::schema::{Attributes, Diag, Operation};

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

    pub(super) fn templates(&self) -> Result<&Templates, Diag> {
        let (api, task_timeout) = (self.context.api()?, self.context.task_timeout()?);
        Ok(self.templates.get_or_init(|| Templates::new(api, task_timeout)))
    }

    /// The copies in `state` that still have their UUID and name. Any other is no longer managed.
    pub(super) async fn copies(
        &self,
        state: &Value,
        call: &Operation<'_>,
    ) -> Result<Vec<GuestState>, Diag> {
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

    pub(super) async fn agent(&self, planned: &Value) -> Result<Option<AgentSnippet>, Diag> {
        if !planned.is_true(AGENT) {
            return Ok(None);
        }
        let snippets = self.context.snippets().await?;
        Ok(Some(match planned.optional(AGENT_SNIPPET, str::parse)? {
            Some(id) => AgentSnippet { snippets, id },
            None => {
                AgentSnippet::choose(snippets, planned.optional(SNIPPET_STORAGE, str::parse)?)
                    .await?
            }
        }))
    }
}

pub fn store(state: &mut Value, copies: &[GuestState]) {
    let vmid = |vm: &GuestState| (vm.path.node.to_string(), vm.path.vmid.get().into());
    let uuid = |vm: &GuestState| (vm.path.vmid.to_string(), vm.uuid().unwrap_or_default().into());
    state.set(ID, state[NAME].clone());
    state.set(VMIDS, Value::object(copies.iter().map(vmid)));
    state.set(UUIDS, Value::object(copies.iter().map(uuid)));
}
