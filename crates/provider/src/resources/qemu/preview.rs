//! Checking a VM's plan against the cluster.

use pvelink_cluster::guest::qemu::{VmIdentity, VmSpec};
use pvelink_cluster::guest::{ErrorSubject, GuestError};
use pvelink_model::advice::Message;
use pvelink_tfplugin::Value;

use super::attr;
use super::dialect::VmDialect;
use super::plan::{VmPlan, has_known_shape};
use crate::context::ProviderContext;
use crate::resources::guest::{GuestResource, StoredIdentity};
use crate::schema::{Diag, Operation};

/// Warns of what applying `plan` would do to the VM, and refuses what cannot be done.
pub async fn preview<R: GuestResource<Spec = VmSpec>>(
    resource: &R,
    dialect: &dyn VmDialect,
    config: &Value,
    prior: &Value,
    VmPlan { value: planned, imported, .. }: &VmPlan,
    call: &Operation<'_>,
) -> Result<(), Diag> {
    use GuestError::{AmbiguousSource, Api, ForeignVolume, Missing, Shrink};
    let context = resource.context();
    if !context.is_configured() {
        return Ok(());
    }
    if !has_known_shape(dialect.table(), config) {
        if !prior.is_null() {
            call.warn(
                "some of a VM's blocks are known only after apply\n\
                 So this plan cannot say whether it will be rebooted, or a disk detached.",
            );
        }
        return Ok(());
    }
    let (wanted, previous) = dialect.specs(planned, prior, imported);
    let outcome = if !prior.is_null() {
        context.guests()?.preview_update(&VmIdentity::from_state(prior)?, &wanted, &previous).await
    } else if config[attr::CLONE].is_unknown() || config[attr::CLONE_ID].is_unknown() {
        return Ok(());
    } else {
        context.guests()?.preview_create(&resource.origin(planned), &wanted).await
    };
    match check_snippets(context, &wanted, &previous).await.and(outcome) {
        Ok(notices) => R::warn(call, planned, notices),
        Err(error @ (Shrink { .. } | ForeignVolume { .. })) => {
            return Err(resource.locate(&error, planned));
        }
        // An unknown value can look like a change, or like a name that does not exist.
        Err(_) if !config.is_wholly_known() => {}
        Err(Missing { subject: ErrorSubject::Key(key, _), .. })
            if key == "cicustom"
                && wanted.snippets().iter().any(|it| context.expects_snippet(&it.to_string())) => {}
        Err(Missing { subject: ErrorSubject::Source, .. })
            if config[attr::CLONE].as_str().is_some_and(|it| context.expects_template(it)) => {}
        // Another resource of this plan may still create what is missing.
        Err(error @ (Missing { .. } | AmbiguousSource { .. } | Api(_))) => {
            call.report(resource.locate(&error, planned).into_warning());
        }
        Err(error) => return Err(resource.locate(&error, planned)),
    }
    Ok(())
}

/// Asks the node whether new snippets exist. The API hides them from a token that may not delete them.
pub async fn check_snippets(
    context: &ProviderContext,
    wanted: &VmSpec,
    previous: &VmSpec,
) -> Result<(), GuestError> {
    let snippets = wanted.snippets();
    let [name] = &wanted.nodes[..] else { return Ok(()) };
    if snippets.is_empty() || snippets == previous.snippets() {
        return Ok(());
    }
    let Some(Ok(nodes)) = context.nodes().await else { return Ok(()) };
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
