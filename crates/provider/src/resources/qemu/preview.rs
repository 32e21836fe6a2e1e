//! What the cluster has to say about a plan.

use pvelink_cluster::guest::qemu::VmSpec;
use pvelink_cluster::guest::{ErrorSubject, GuestError};
use pvelink_model::advice::Message;
use pvelink_tfplugin::{Call, Diagnostic, Severity, Value};

use super::{VmQemu, plan, pointed, spec, walk};
use crate::resources::guest::Guest;
use crate::telmate::imported::Imported;
use crate::telmate::normalize;

impl VmQemu {
    /// Says what applying `planned` would do to the VM, and refuses what cannot be done.
    pub(super) async fn preview(
        &self,
        config: &Value,
        prior: &Value,
        planned: &Value,
        imported: &Imported,
        call: &Call,
    ) -> Result<(), Diagnostic> {
        if !self.context.is_known() {
            return Ok(());
        }
        let (wanted, before) = imported.specs(planned, prior);
        let is_known = config.is_wholly_known();
        if !walk::has_known_shape(config) {
            if !prior.is_null() {
                call.report(Diagnostic::warning(
                    "some of a VM's blocks are known only after apply\n\
                     So this plan cannot say whether it will be rebooted, or a disk detached.",
                ));
            }
            return Ok(());
        }
        let outcome = if prior.is_null() {
            let origin = spec::origin(planned);
            if config["clone"].is_unknown() || config["clone_id"].is_unknown() {
                return Ok(());
            }
            self.context.vms()?.preview_create(&origin, &wanted).await
        } else {
            self.context.vms()?.preview_update(&spec::identity(prior)?, &wanted, &before).await
        };
        match self.check_snippets(&wanted, &before).await.and(outcome) {
            Ok(notices) => Self::tell(call, planned, notices),
            Err(error @ (GuestError::Shrink { .. } | GuestError::ForeignVolume { .. })) => {
                return Err(pointed(&error, planned));
            }
            // An unknown value can look like a change, or like a name that does not exist.
            Err(_) if !is_known => {}
            Err(GuestError::Missing { subject: ErrorSubject::Key(key, _), .. })
                if key == "cicustom"
                    && wanted
                        .snippets()
                        .iter()
                        .any(|it| self.context.expects_snippet(&it.to_string())) => {}
            Err(GuestError::Missing { subject: ErrorSubject::Source, .. })
                if config["clone"].as_str().is_some_and(|it| self.context.expects_template(it)) => {
            }
            // Another resource of this plan may yet mend it.
            Err(
                error @ (GuestError::Missing { .. }
                | GuestError::AmbiguousSource { .. }
                | GuestError::Api(_)),
            ) => {
                call.report(Diagnostic { severity: Severity::Warning, ..pointed(&error, planned) });
            }
            Err(error) => return Err(pointed(&error, planned)),
        }
        Ok(())
    }

    /// Warns of what the VM that replaces this one will lack. Terraform plans that one next, and
    /// shows the errors of that plan, but none of its warnings.
    pub(super) async fn preview_successor(&self, given: &Value, call: &Call) {
        let (prior, fresh) = (&Value::Null, &Imported::default());
        let config = normalize::spell_out(self.dialect, given, prior, fresh);
        let planned = plan::plan(&config, prior, fresh).value;
        let _ = self.preview(&config, prior, &planned, fresh, call).await;
    }

    /// The API hides snippets from a token that may not delete them, but a node will tell.
    pub(super) async fn check_snippets(
        &self,
        wanted: &VmSpec,
        before: &VmSpec,
    ) -> Result<(), GuestError> {
        let snippets = wanted.snippets();
        let ([name], false) =
            (&wanted.nodes[..], snippets.is_empty() || snippets == before.snippets())
        else {
            return Ok(());
        };
        let Some(Ok(nodes)) = self.context.nodes().await else { return Ok(()) };
        let Ok(node) = nodes.get(name).await else { return Ok(()) };
        for snippet in snippets {
            if let Ok(Some(false)) = node.has_snippet(&snippet.to_string()).await {
                return Err(GuestError::Missing {
                    subject: ErrorSubject::Key("cicustom".to_owned(), ""),
                    message: Message::new(
                        format!("{snippet} does not exist on {name}"),
                        "put it there",
                    ),
                });
            }
        }
        Ok(())
    }
}
