//! The plan for a `proxmox_template`, and what it checks and warns of.

use pvelink_cluster::template::{self, TemplateNodes, changed_keys};
use pvelink_model::NodeName;
use pvelink_model::text::listed;
use pvelink_tfplugin::{Call, Change, Diagnostic, Plan, State, Value};

use super::Template;
use crate::resources::images::Reporter;
use crate::resources::images::recipe::{FIXED, placement, recipe, replaces, settings};
use crate::wording;

/// The private state of a plan for a template that exists. A plan with no `prior` is given it only
/// in a replacement, whether an argument asks for that or `-replace` does.
const EXISTS: &[u8] = br#"{"exists":true}"#;

impl Template {
    pub(super) async fn foresee(&self, change: Change, call: &Call) -> Result<Plan, Diagnostic> {
        let Change { prior, planned: mut value, config, private } = change;
        let fixed =
            FIXED.into_iter().filter(|name| !prior.is_null() && replaces(name, &prior, &config));
        let replace: Vec<_> = fixed.map(Into::into).collect();
        value.set("id", config["name"].clone());
        value.set("drift", Value::List(Vec::new()));
        let is_same = |name| prior[name] == config[name];
        if matches!(config["agent"], Value::Null | Value::Bool(false)) {
            value.set("agent_snippet", Value::Null);
        } else if !is_same("agent") || !is_same("snippet_storage") {
            // Known if at all possible: a VM whose `cicustom` is unknown is replaced.
            value.set("agent_snippet", Value::Unknown);
            if self.context.is_known()
                && !config["snippet_storage"].is_unknown()
                && let Ok(Some(agent)) = self.agent(&value).await
            {
                self.context.expect_snippet(agent.id.to_string());
                value.set("agent_snippet", agent.id.to_string());
            }
        }
        if prior.is_null() || self.moves(&prior, &config).await? {
            value.set("vmids", Value::Unknown);
            value.set("uuids", Value::Unknown);
            self.context.expect_template(config["name"].as_str().unwrap_or_default());
        }
        if self.context.is_known()
            && !prior.is_null()
            && (!replace.is_empty() || prior["image"].is_null())
        {
            self.preview(&prior, &value, !replace.is_empty(), call).await?;
        }
        if self.context.is_known() && prior.is_null() && private == EXISTS {
            Box::pin(self.check_successor(&config, call)).await?;
        }
        let private = if prior.is_null() { Vec::new() } else { EXISTS.to_vec() };
        Ok(Plan { state: State { value, private }, replace })
    }

    /// Whether a node is to gain or lose a copy.
    async fn moves(&self, prior: &Value, config: &Value) -> Result<bool, Diagnostic> {
        let has = prior["vmids"].entries().filter_map(|(node, _)| node.parse().ok());
        let has: Vec<NodeName> = has.collect();
        Ok(match placement(config)? {
            _ if !config["nodes"].is_wholly_known() => true,
            TemplateNodes::Named(nodes) => nodes != has,
            TemplateNodes::All if self.context.is_known() => {
                let [online, _] = self.templates()?.nodes(&TemplateNodes::All).await?;
                online.iter().any(|node| !has.contains(node))
            }
            TemplateNodes::All | TemplateNodes::First => false,
        })
    }

    /// Terraform destroys the old template first, so what can be known to fail must fail now.
    async fn check_successor(&self, config: &Value, call: &Call) -> Result<(), Diagnostic> {
        let places = ["nodes", "storage", "image_storage", "bridge"];
        let is_placed = places.iter().all(|name| config[*name].is_wholly_known());
        let (Ok(mut wanted), true) = (recipe(config), is_placed) else { return Ok(()) };
        // A `proxmox_pool` of this plan may yet make it.
        wanted.settings.pool = None;
        self.templates()?.check(&wanted, &Reporter(call)).await.map_err(|error| {
            wording::error(format!(
                "{error}\nThe template that it was to replace is kept. If another resource makes \
                 what is missing, apply that one first, with -target."
            ))
        })
    }

    /// Says what the plan's own lines do not show.
    async fn preview(
        &self,
        prior: &Value,
        planned: &Value,
        is_replaced: bool,
        call: &Call,
    ) -> Result<(), Diagnostic> {
        for vm in self.copies(prior, call).await? {
            let (vmid, keys) = (vm.path.vmid, changed_keys(&vm, &settings(planned)?, None));
            if is_replaced {
                if let Err(template::TemplateError::InUse(_, clones)) =
                    self.templates()?.check_unused(&vm).await
                {
                    call.report(Diagnostic::warning(format!(
                        "template {vmid} cannot be replaced while it has linked clones: {}\n\
                         Unless this plan destroys them first, the apply stops there.\n\
                         fix: keep it, and declare the new template beside it under another name",
                        listed(clones)
                    )));
                }
            } else if planned["nodes"].is_wholly_known()
                && placement(planned)?.excludes(&vm.path.node)
            {
                call.report(Diagnostic::warning(format!(
                    "the imported template {vmid} is left alone, as `nodes` lacks {}",
                    vm.path.node
                )));
            } else if !keys.is_empty() {
                call.report(Diagnostic::warning(format!(
                    "this changes the imported template {vmid}: {}\nfix: to keep a value, declare it",
                    listed(keys)
                )));
            }
        }
        Ok(())
    }
}
