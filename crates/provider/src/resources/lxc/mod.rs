//! The resource `proxmox_lxc`.
//!
//! [`table`] says what each attribute is. [`plan`] decides what a configuration changes, [`spec`]
//! turns that into a request to `pvelink_cluster::guest::lxc`, [`apply`] makes that request, and
//! [`refresh`] maps back.

mod apply;
mod blocks;
mod plan;
mod refresh;
mod spec;
mod table;
mod validate;

use pvelink_cluster::guest::lxc::ContainerIdentity;
use pvelink_cluster::guest::{ErrorSubject, GuestError, GuestPath, GuestState};
use pvelink_tfplugin::{Block, Call, Change, Diagnostic, Path, Plan, Resource, State, Value};

use crate::resources::guest::field::is_zero;
use crate::resources::guest::group::Group;
use crate::resources::guest::{Guest, advice};
use crate::{Context, timeouts, wording};
use plan::Declared;

pub struct Lxc(pub Context);

impl Resource for Lxc {
    fn schema(&self) -> Block {
        table::CONTAINER.block()
    }

    fn validate(&self, config: &Value, call: &Call) {
        for finding in validate::validate(config) {
            call.report(finding);
        }
        timeouts::validate(config, call);
    }

    async fn import(&self, id: &str, _: &Call) -> Result<State, Diagnostic> {
        let value = refresh::import(&*self.find(id).await?);
        Ok(State { value, private: Declared::imported().write() })
    }

    async fn read(&self, state: State, call: &Call) -> Result<State, Diagnostic> {
        self.refresh(state, call).await
    }

    async fn plan(&self, change: Change, call: &Call) -> Result<Plan, Diagnostic> {
        let Change { prior, config, private, .. } = &change;
        let plan::Planned { value, replace, declared } =
            plan::plan(config, prior, &Declared::read(private));
        if prior.is_null() && is_zero(&config["ostemplate"]) && is_zero(&config["clone"]) {
            return Err(Diagnostic::error(
                "a new container needs ostemplate or clone\nfix: add one",
            ));
        }
        if self.0.is_known() && prior.is_null() {
            self.0.vms()?.reserve_vmid(spec::origin(&value).vmid);
        } else if self.0.is_known() && replace.is_empty() && value != *prior {
            self.preview(&change, &value, call).await?;
        }
        Ok(Plan { state: State { value, private: declared.write() }, replace })
    }

    async fn apply(&self, change: Change, call: &Call) -> State {
        let value = if change.planned.is_null() {
            self.destroy(&change.prior, call).await
        } else {
            self.change(&change, call).await
        };
        let declared = Declared::read(&change.private);
        let declared = if call.has_failed() { declared } else { declared.only(&change.config) };
        State { value, private: declared.write() }
    }
}

impl Guest for Lxc {
    type Identity = ContainerIdentity;
    const TYPE: &str = "lxc";
    const NAME: &str = "hostname";
    const MISMATCH: &str = "It has neither a MAC address of the container in the state, nor its host name if that had no NIC.";

    fn context(&self) -> &Context {
        &self.0
    }

    fn table() -> &'static Group {
        &table::CONTAINER
    }

    fn whichever(path: GuestPath) -> ContainerIdentity {
        ContainerIdentity { path, identifiers: [].into() }
    }

    fn identity(state: &Value) -> Result<ContainerIdentity, Diagnostic> {
        spec::identity(state)
    }

    fn corrected(stored: &Value, found: &GuestState) -> Value {
        refresh::refresh(stored, found)
    }
}

impl Lxc {
    /// Says what applying `planned` would do to the container, and refuses what cannot be done.
    async fn preview(
        &self,
        change: &Change,
        planned: &Value,
        call: &Call,
    ) -> Result<(), Diagnostic> {
        let Change { prior, config, .. } = change;
        if !config.is_wholly_known() {
            call.report(Diagnostic::warning(
                "some of a container's arguments are known only after apply\n\
                 So this plan cannot say whether it will be rebooted, or a volume detached.",
            ));
            return Ok(());
        }
        let (identity, wanted) = (spec::identity(prior)?, spec::asked(planned, prior).spec);
        let notices = self.0.vms()?.preview_update(&identity, &wanted, &()).await;
        Self::tell(call, planned, notices.map_err(|error| pointed(&error, planned))?);
        Ok(())
    }
}

fn pointed(error: &GuestError, planned: &Value) -> Diagnostic {
    let in_block = |key: &str, name: &str| {
        let item = blocks::items(planned).into_iter().find(|item| item.key == key)?;
        Some(if name.is_empty() { item.path } else { item.path_of(name) })
    };
    let path = match (error, error.subject()) {
        (GuestError::UnprivilegedIsFixed(_), _) => Some("unprivileged".into()),
        (GuestError::TemplateIsPermanent, _) => Some("template".into()),
        (_, Some(ErrorSubject::Key(key, name))) => in_block(&key, name),
        (_, Some(ErrorSubject::Source)) => Some("clone".into()),
        (_, Some(ErrorSubject::Node)) => Some("target_node".into()),
        (_, Some(ErrorSubject::Vmid)) => Some("vmid".into()),
        _ => None::<Path>,
    };
    let mut message = advice::worded(error);
    if message.contains("(/, Sys.Modify)") && planned["unprivileged"] == false.into() {
        message += "\nOnly a privileged container needs that: consider `unprivileged = true`.";
    }
    wording::error(message).at(path.unwrap_or_default())
}

#[cfg(test)]
mod tests;
