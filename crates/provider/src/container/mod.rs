//! The resource `proxmox_lxc`.
//!
//! [`table`] says what each attribute is. [`plan`] decides what a configuration changes, [`spec`]
//! turns that into a request to `pvelink_cluster::vm::container`, and [`refresh`] maps back.

mod blocks;
mod plan;
mod refresh;
mod spec;
mod table;
mod validate;

use pvelink_cluster::vm::container::{Containers, Identity, Obstacle, Progress, Spec};
use pvelink_cluster::vm::{Error, Found, Removal, Subject, Vm};
use pvelink_tfplugin::{Block, Call, Change, Diagnostic, Path, Plan, Resource, State, Value};
use tokio::time::timeout;

use crate::journal::{Journal, Note};
use crate::vm::addresses::{self, Search};
use crate::vm::field::is_zero;
use crate::vm::spec::parsed;
use crate::vm::{TIDYING, within};
use crate::{Context, wording};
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
    }

    async fn import(&self, id: &str, _: &Call) -> Result<State, Diagnostic> {
        let identity = Identity { path: spec::path(id)?, signs: [].into() };
        // Reading HA takes a privilege that the rest does not.
        let found = match self.0.vms()?.look(&identity, true).await {
            Ok(found) => found,
            Err(_) => self.0.vms()?.look(&identity, false).await?,
        };
        let Found::Vm(container) = found else {
            let vmid = identity.path.vmid;
            return Err(Diagnostic::error(format!(
                "there is no container {vmid}\nfix: check the id"
            )));
        };
        Ok(State { value: refresh::import(&container), private: Declared::imported().write() })
    }

    async fn read(&self, state: State, call: &Call) -> Result<State, Diagnostic> {
        if !self.0.is_known() {
            return Ok(state);
        }
        let stored = &state.value;
        let read = async {
            let identity = spec::identity(stored)?;
            Ok(match self.0.vms()?.glance(&identity, !is_zero(&stored["hastate"])).await? {
                Found::Vm(container) => {
                    Journal::of_project().forget(&container.path);
                    let mut value = refresh::refresh(stored, &container);
                    addresses::store(
                        &mut value,
                        self.search(&container, stored, call).check().await,
                    );
                    value
                }
                Found::Unfinished => {
                    call.report(Diagnostic::warning(Error::Unidentified(identity.path.vmid)));
                    stored.clone()
                }
                Found::Stranger => {
                    call.report(stranger(&identity));
                    Value::Null
                }
                Found::Nothing => Value::Null,
            })
        };
        Ok(State { value: within(stored, "read", call, read).await?, private: state.private })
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
            self.containers()?.reserve(&spec::origin(&value));
        } else if self.0.is_known() && replace.is_empty() && value != *prior {
            self.preview(&change, &value, call).await?;
        }
        Ok(Plan { state: State { value, private: declared.write() }, replace })
    }

    async fn apply(&self, change: Change, call: &Call) -> State {
        let value = if change.planned.is_null() {
            let outcome = within(&change.prior, "delete", call, self.destroy(&change.prior, call));
            call.check(outcome.await).map_or(change.prior.clone(), |()| Value::Null)
        } else {
            self.change(&change, call).await
        };
        let declared = Declared::read(&change.private);
        let declared = if call.has_failed() { declared } else { declared.only(&change.config) };
        State { value, private: declared.write() }
    }
}

impl Lxc {
    fn containers(&self) -> Result<Containers<'_>, Diagnostic> {
        self.0.vms().map(Containers)
    }

    fn search<'a>(&'a self, container: &'a Vm, arguments: &'a Value, call: &'a Call) -> Search<'a> {
        Search::new(&self.0, container, arguments, call).in_container()
    }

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
        let notices = self.containers()?.preview(&identity, &wanted).await;
        tell(call, planned, notices.map_err(|error| pointed(&error, planned))?);
        Ok(())
    }

    /// Creates or updates. Whatever happens, the result is a state that holds the container if it
    /// exists.
    async fn change(&self, change: &Change, call: &Call) -> Value {
        let Change { prior, planned, config, .. } = change;
        let (wanted, is_new) = (spec::asked(planned, prior).spec, prior.is_null());
        let note = is_new.then(|| Journal::of_project().open(config)).flatten();
        let mut begun = note.as_ref().and_then(Note::read);
        let on_attempt = note.as_ref().and_then(|note| note.progress().on_attempt);
        let (mut progress, mut state) = (Progress { on_attempt, ..Progress::default() }, None);
        let work = async {
            let (containers, turn) = (self.containers()?, self.0.turn().await);
            let container = if is_new {
                Box::pin(create(containers, &mut begun, planned, &wanted, &mut progress)).await
            } else {
                Box::pin(containers.update(&spec::identity(prior)?, &wanted, &mut progress)).await
            };
            drop(turn);
            let container = container.map_err(|error| pointed(&error, planned))?;
            let state = state.insert(refresh::complete(planned, &container));
            if planned["ssh_host"].is_unknown() {
                let search = self.search(&container, planned, call);
                let waits = expects_address(&container, planned);
                addresses::store(state, if waits { search.wait(prior).await } else { [None; 2] });
            }
            Ok(())
        };
        let outcome = within(planned, if is_new { "create" } else { "update" }, call, work).await;
        tell(call, planned, progress.notices);
        let is_done = call.check(outcome).is_some();
        let Some(identity) = progress.identity else {
            note.into_iter().filter(|_| begun.is_none()).for_each(Note::close);
            return prior.clone();
        };
        if is_new {
            self.finish(&identity, &wanted, is_done, call).await;
            note.into_iter().for_each(Note::close);
        }
        state.unwrap_or_else(|| {
            let mut state = if is_new { planned.clone() } else { prior.clone() };
            refresh::remember(&mut state, &identity);
            state
        })
    }

    /// Takes the mark off a new container, unless that is all that it is known by.
    async fn finish(&self, identity: &Identity, wanted: &Spec, is_done: bool, call: &Call) {
        let (Ok(containers), 2..) = (self.containers(), identity.signs.len()) else { return };
        let finish = Box::pin(containers.finish(identity, wanted, is_done));
        if !is_done {
            let _ = timeout(TIDYING, finish).await;
        } else if let Err(error) = finish.await {
            call.report(Diagnostic::warning(format!("the description is not set yet\n{error}")));
        }
    }

    async fn destroy(&self, prior: &Value, call: &Call) -> Result<(), Diagnostic> {
        let identity = spec::identity(prior)?;
        let _turn = self.0.turn().await;
        match self.0.vms()?.destroy(&identity).await.map_err(wording::error)? {
            Removal::Done(notices) => tell(call, prior, notices),
            Removal::Stranger => call.report(stranger(&identity)),
        }
        Ok(())
    }
}

/// Finishes the container that a killed run has `begun`, or clears that and makes one.
async fn create(
    containers: Containers<'_>,
    begun: &mut Option<pvelink_cluster::vm::Identity>,
    planned: &Value,
    wanted: &Spec,
    progress: &mut Progress,
) -> Result<Vm, Error> {
    if let Some(attempt) = begun
        && let Some(container) = containers.resume(attempt, wanted, progress).await?
    {
        return Ok(container);
    }
    *begun = None;
    Box::pin(containers.create(&spec::origin(planned), wanted, progress)).await
}

/// Unlike a VM, a container that is told no way to an address gets none.
fn expects_address(container: &Vm, planned: &Value) -> bool {
    let is_told =
        |nic: &str| nic.split(',').any(|part| part.starts_with("ip") && !part.ends_with("=manual"));
    container.get("net0").is_some_and(is_told)
        || ["require_address", "wait_for_port"].into_iter().any(|name| !is_zero(&planned[name]))
}

/// Terraform shows only one of the warnings that start alike, so each starts with its container.
fn tell(call: &Call, planned: &Value, notices: Vec<impl std::fmt::Display>) {
    let vmid = planned["vmid"].as_i64().map(|vmid| format!("container {vmid}"));
    let label = parsed(&planned["hostname"]).or(vmid).unwrap_or_else(|| "new container".to_owned());
    for notice in notices {
        call.report(Diagnostic::warning(format!("{label}: {notice}")));
    }
}

fn pointed(error: &Error, planned: &Value) -> Diagnostic {
    let in_block = |key: &str, name: &str| {
        let item = blocks::items(planned).into_iter().find(|item| item.key == key)?;
        Some(if name.is_empty() { item.path } else { item.path_of(name) })
    };
    let path = match (error, error.subject()) {
        (Error::Container(Obstacle::Shrink { key, .. }), _) => in_block(key, "size"),
        (Error::Container(Obstacle::Foreign(key, _)), _) => in_block(key, ""),
        (Error::Container(Obstacle::Privilege(_)), _) => Some("unprivileged".into()),
        (Error::Container(Obstacle::Template), _) => Some("template".into()),
        (_, Some(Subject::Key(key, name))) => in_block(&key, name),
        (_, Some(Subject::Source)) => Some("clone".into()),
        (_, Some(Subject::Node)) => Some("target_node".into()),
        (_, Some(Subject::Vmid)) => Some("vmid".into()),
        _ => None::<Path>,
    };
    let mut message = error.to_string();
    if message.contains("(/, Sys.Modify)") && planned["unprivileged"] == false.into() {
        message += "\nOnly a privileged container needs that: consider `unprivileged = true`.";
    }
    wording::error(message).at(path.unwrap_or_default())
}

fn stranger(identity: &Identity) -> Diagnostic {
    Diagnostic::warning(format!(
        "the vmid {} now belongs to another guest\n\
         It has neither a MAC address of the container in the state, nor its host name if that had no NIC. \
         It is left alone, and that container counts as gone.\n\
         fix: if it is the same container after all, import it",
        identity.path.vmid
    ))
}

#[cfg(test)]
mod tests;
