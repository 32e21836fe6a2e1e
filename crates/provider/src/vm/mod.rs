//! The resource `proxmox_vm_qemu`.
//!
//! [`table`] says what each attribute is. [`spec`] and [`refresh`] map between Terraform's values
//! and `pvelink_cluster::vm` by it, and [`plan`] decides what a configuration changes.
//! The older dialect is a second table, and [`older`] spells out what it leaves unsaid.

pub(crate) mod addresses;
pub(crate) mod checks;
pub(crate) mod field;
mod imported;
mod older;
mod plan;
mod refresh;
pub(crate) mod spec;
pub(crate) mod table;
mod upgrade;
pub(crate) mod validate;
mod walk;

use std::fmt::Display;
use std::time::Duration;

use pvelink_cluster::vm::{
    Error, Found, Identity, Notice, Progress, Proof, Removal, Spec, Subject, Vm, Vms,
};
use pvelink_model::text::listed;
use pvelink_tfplugin::{Block, Call, Change, Diagnostic, Path, Plan, Resource, State, Value};
use tokio::time::timeout;

use crate::Context;
use crate::dialect::Dialect;
use crate::journal::{Journal, Note};
use addresses::Search;
use imported::Imported;
pub(crate) use plan::blur;

const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);
/// How long a creation that has failed or been interrupted may take to tidy up.
pub(crate) const TIDYING: Duration = Duration::from_secs(3);

pub struct VmQemu {
    context: Context,
    dialect: Dialect,
}

impl Resource for VmQemu {
    fn schema(&self) -> Block {
        if self.dialect == Dialect::Current {
            table::VM.block()
        } else {
            table::older::OLDER.block()
        }
    }

    fn validate(&self, config: &Value, call: &Call) {
        let config = older::spell_out(self.dialect, config, &Value::Null, &Imported::default());
        for finding in validate::validate(&config) {
            call.report(finding);
        }
    }

    fn upgrade(&self, stored: Value) -> Result<Value, Diagnostic> {
        Ok(upgrade::upgrade(self.dialect, stored))
    }

    async fn import(&self, id: &str, _: &Call) -> Result<State, Diagnostic> {
        let identity = Identity { path: spec::path(id)?, proof: Proof::None };
        let vms = self.vms()?;
        // Reading HA takes a privilege that the rest does not.
        let found = match vms.look(&identity, true).await {
            Ok(found) => found,
            Err(_) => vms.look(&identity, false).await?,
        };
        let Found::Vm(vm) = found else {
            let vmid = identity.path.vmid;
            return Err(Diagnostic::error(format!("there is no VM {vmid}\nfix: check the id")));
        };
        let value = upgrade::upgrade(self.dialect, refresh::import(&vm));
        Ok(State { value, private: Imported::fresh().write() })
    }

    async fn read(&self, state: State, call: &Call) -> Result<State, Diagnostic> {
        if !self.context.is_known() {
            return Ok(state);
        }
        let stored = &state.value;
        let read = async {
            let identity = spec::identity(stored)?;
            let with_ha = !field::is_zero(&stored["hastate"]);
            Ok(match self.vms()?.glance(&identity, with_ha).await? {
                Found::Vm(vm) => {
                    Journal::of_project().forget(&vm.path);
                    let mut value = refresh::refresh(stored, &vm);
                    addresses::store(&mut value, self.search(&vm, stored, call).check().await);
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
        let value = within(stored, "read", call, read).await?;
        Ok(State { value, ..state })
    }

    async fn plan(&self, change: Change, call: &Call) -> Result<Plan, Diagnostic> {
        let Change { prior, config: given, private, .. } = &change;
        let stored = Imported::read(prior, private);
        let config = &older::spell_out(self.dialect, given, prior, &stored);
        let plan::Planned { mut value, replace, imported } = plan::plan(config, prior, &stored);
        if replace.is_empty() {
            if value != *prior {
                older::check_positions(given, config, prior)?;
                if self.context.is_known() {
                    self.preview(config, prior, &value, &imported, call).await?;
                }
            }
            if walk::has_known_shape(config) {
                tell(call, &value, left_alone(&stored.left_alone(config, prior)));
            }
            value = plan::allow_for_unknowns(value, config, prior, &stored);
        }
        Ok(Plan { state: State { value, private: imported.write() }, replace })
    }

    async fn apply(&self, change: Change, call: &Call) -> State {
        let value = if change.planned.is_null() {
            let outcome = within(&change.prior, "delete", call, self.destroy(&change.prior, call));
            call.check(outcome.await).map_or(change.prior.clone(), |()| Value::Null)
        } else {
            self.change(&change, call).await
        };
        State { value, private: change.private }
    }
}

impl VmQemu {
    pub fn new(context: Context, dialect: Dialect) -> Self {
        Self { context, dialect }
    }

    fn vms(&self) -> Result<&Vms, Diagnostic> {
        self.context.vms()
    }

    fn search<'a>(&'a self, vm: &'a Vm, arguments: &'a Value, call: &'a Call) -> Search<'a> {
        Search::new(&self.context, vm, arguments, call)
    }

    /// Says what applying `planned` would do to the VM, and refuses what cannot be done.
    async fn preview(
        &self,
        config: &Value,
        prior: &Value,
        planned: &Value,
        imported: &Imported,
        call: &Call,
    ) -> Result<(), Diagnostic> {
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
            self.vms()?.preview_create(&origin, &wanted).await
        } else {
            self.vms()?.preview_update(&spec::identity(prior)?, &wanted, &before).await
        };
        match self.check_snippets(&wanted, &before).await.and(outcome) {
            Ok(notices) => tell(call, planned, notices),
            Err(error @ (Error::Shrink { .. } | Error::Foreign(..))) => {
                return Err(pointed(&error, planned));
            }
            // An unknown value can look like a change, or like a name that does not exist.
            Err(_) if !is_known => {}
            Err(Error::Missing { subject: Subject::Key(key, _), .. })
                if key == "cicustom"
                    && wanted
                        .snippets()
                        .iter()
                        .any(|it| self.context.expects_snippet(&it.to_string())) => {}
            Err(Error::Missing { subject: Subject::Source, .. })
                if config["clone"].as_str().is_some_and(|it| self.context.expects_template(it)) => {
            }
            // Another resource of this plan may yet mend it.
            Err(error @ (Error::Missing { .. } | Error::Ambiguous { .. } | Error::Api(_))) => {
                let Diagnostic { summary, detail, path, .. } = pointed(&error, planned);
                call.report(Diagnostic::warning(format!("{summary}\n{detail}")).at(path));
            }
            Err(error) => return Err(pointed(&error, planned)),
        }
        Ok(())
    }

    /// The API hides snippets from a token that may not delete them, but a node will tell.
    async fn check_snippets(&self, wanted: &Spec, before: &Spec) -> Result<(), Error> {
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
                return Err(Error::Missing {
                    subject: Subject::Key("cicustom".to_owned(), ""),
                    message: format!("{snippet} does not exist on {name}\nfix: put it there"),
                });
            }
        }
        Ok(())
    }

    /// Creates or updates. Whatever happens, the result is a state that holds the VM if it exists.
    async fn change(&self, change: &Change, call: &Call) -> Value {
        let Change { prior, planned, private, .. } = change;
        let (wanted, before) = Imported::read(prior, private).specs(planned, prior);
        let is_new = prior.is_null();
        let note = is_new.then(|| Journal::of_project().open(&change.config)).flatten();
        let mut begun = note.as_ref().and_then(Note::read);
        let mut progress = note.as_ref().map(Note::progress).unwrap_or_default();
        let mut state = prior.clone();
        let work = async {
            let vms = self.vms()?;
            self.check_snippets(&wanted, &before)
                .await
                .map_err(|error| pointed(&error, planned))?;
            let turn = self.context.turn().await;
            let vm = if is_new {
                Box::pin(create(vms, &mut begun, planned, &wanted, &mut progress)).await
            } else {
                vms.update(&spec::identity(prior)?, &wanted, &before, &mut progress).await
            };
            drop(turn);
            let vm = vm.map_err(|error| pointed(&error, planned))?;
            state = refresh::complete(planned, &vm);
            if planned["ssh_host"].is_unknown() {
                addresses::store(&mut state, self.search(&vm, planned, call).wait(prior).await);
            }
            Ok(())
        };
        let outcome = within(planned, if is_new { "create" } else { "update" }, call, work).await;
        // The plan has said the rest.
        progress.notices.retain(Notice::is_news);
        tell(call, planned, std::mem::take(&mut progress.notices));
        let is_done = call.check(outcome).is_some();
        let Some(mut identity) = progress.identity else {
            note.into_iter().filter(|_| begun.is_none()).for_each(Note::close);
            return state;
        };
        if state.is_null() {
            state = planned.clone();
        }
        if !is_done {
            identity = self.after_failure(identity, &wanted).await;
            remember(&mut state, &identity);
        }
        if is_new {
            if let Some(note) = &note {
                note.write(&identity);
            }
            self.finish(&identity, &wanted, is_done, call).await;
            note.into_iter().for_each(Note::close);
        }
        state
    }

    /// The write of a declared UUID may outlast the work. By its old one, the VM would be a stranger.
    async fn after_failure(&self, identity: Identity, wanted: &Spec) -> Identity {
        let (Ok(vms), Proof::Uuid(old), Some(new)) =
            (self.vms(), &identity.proof, wanted.part("smbios1", "uuid"))
        else {
            return identity;
        };
        if old.eq_ignore_ascii_case(new) {
            return identity;
        }
        let renamed = timeout(TIDYING, vms.await_uuid(&identity.path, new.to_owned())).await;
        renamed.ok().and_then(Result::ok).unwrap_or(identity)
    }

    /// Takes the mark off a new VM, now that it is about to be in the state.
    async fn finish(&self, identity: &Identity, wanted: &Spec, is_done: bool, call: &Call) {
        let (Ok(vms), Proof::Uuid(_)) = (self.vms(), &identity.proof) else { return };
        if !is_done {
            let _ = timeout(TIDYING, vms.finish(identity, wanted)).await;
        } else if let Err(error) = vms.finish(identity, wanted).await {
            call.report(Diagnostic::warning(format!("the description is not set yet\n{error}")));
        }
    }

    async fn destroy(&self, prior: &Value, call: &Call) -> Result<(), Diagnostic> {
        let identity = spec::identity(prior)?;
        let _turn = self.context.turn().await;
        match self.vms()?.destroy(&identity).await? {
            Removal::Done(notices) => tell(call, prior, notices),
            Removal::Stranger => call.report(stranger(&identity)),
        }
        Ok(())
    }
}

/// Finishes the VM that a killed run has `begun`, or clears that if there is none and makes one.
async fn create(
    vms: &Vms,
    begun: &mut Option<Identity>,
    planned: &Value,
    wanted: &Spec,
    progress: &mut Progress,
) -> Result<Vm, Error> {
    if let Some(attempt) = begun
        && let Some(vm) = vms.resume(attempt, wanted, progress).await?
    {
        return Ok(vm);
    }
    *begun = None;
    Box::pin(vms.create(&spec::origin(planned), wanted, progress)).await
}

/// Runs `work` until it ends, its `timeouts` entry runs out, or Ctrl-C.
pub(crate) async fn within<T>(
    value: &Value,
    operation: &str,
    call: &Call,
    work: impl Future<Output = Result<T, Diagnostic>>,
) -> Result<T, Diagnostic> {
    let given = |name: &str| humantime::parse_duration(value["timeouts"][name].as_str()?).ok();
    let limit = given(operation).or_else(|| given("default")).unwrap_or(TIME_LIMIT);
    call.stop.or(timeout(limit, Box::pin(work))).await?.unwrap_or_else(|_| {
        Err(Diagnostic::error(format!(
            "the {operation} timed out after {}\nA task that Proxmox has started goes on.\n\
             fix: allow more in the timeouts block",
            humantime::format_duration(limit)
        )))
    })
}

/// Puts into `state` what it takes to find the VM again. The next refresh reads the rest.
fn remember(state: &mut Value, identity: &Identity) {
    for (name, value) in refresh::place(&identity.path) {
        state.set(name, value);
    }
    let uuid = match &identity.proof {
        Proof::Uuid(uuid) => Value::from(uuid.as_str()),
        Proof::Mark(mark) => {
            state.set("description", mark.as_str());
            Value::Null
        }
        Proof::None => return,
    };
    match state.entry("smbios").items_mut() {
        [smbios] => smbios.set("uuid", uuid),
        _ => state.set("smbios", refresh::block([("uuid", uuid)])),
    }
}

/// Terraform shows only one of the warnings that start alike, so each starts with its VM.
fn tell(call: &Call, planned: &Value, notices: impl IntoIterator<Item: Display>) {
    let vmid = planned["vmid"].as_i64().map(|vmid| format!("VM {vmid}"));
    let label = spec::parsed(&planned["name"]).or(vmid).unwrap_or_else(|| "new VM".to_owned());
    for notice in notices {
        call.report(Diagnostic::warning(format!("{label}: {notice}")));
    }
}

fn left_alone(devices: &[String]) -> Option<String> {
    (!devices.is_empty()).then(|| {
        format!(
            "Telmate's state has {}, and the configuration does not\n\
         What may have come from a template is left on the VM.\n\
         fix: to keep it, declare it; else remove it in Proxmox",
            listed(devices)
        )
    })
}

fn pointed(error: &Error, planned: &Value) -> Diagnostic {
    let first_set = |names: [&str; 2]| {
        names.into_iter().find(|name| !field::is_zero(&planned[*name])).map(Path::from)
    };
    let path = error.subject().and_then(|subject| match subject {
        Subject::Key(key, part) => walk::path_to(planned, &key, part),
        Subject::Source => first_set(["clone", "clone_id"]),
        Subject::Node => first_set(["target_node", "target_nodes"]),
        Subject::Vmid => Some("vmid".into()),
        Subject::Storage => Some("storage".into()),
    });
    crate::wording::error(error).at(path.unwrap_or_default())
}

fn stranger(identity: &Identity) -> Diagnostic {
    Diagnostic::warning(format!(
        "the vmid {} now belongs to another guest\n\
         Its SMBIOS UUID is not that of the VM in the state. It is left alone, and that VM counts as gone.\n\
         fix: if it is the same VM after all, import it",
        identity.path.vmid
    ))
}

#[cfg(test)]
mod tests;
