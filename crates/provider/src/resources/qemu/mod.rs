//! The resource `proxmox_vm_qemu`.
//!
//! [`table`] says what each attribute is. [`spec`] and [`refresh`] map between Terraform's values
//! and `pvelink_cluster::guest::qemu` by it. [`plan`] decides what a configuration changes, [`preview`]
//! asks the cluster about that, and [`apply`] carries it out.
//! The older dialect is a second table, and [`older`] spells out what it leaves unsaid.

mod apply;
mod plan;
mod preview;
pub mod refresh;
pub mod spec;
pub mod table;
mod validate;
pub mod walk;

use pvelink_cluster::guest::qemu::{IdentifiedBy, VmIdentity};
use pvelink_cluster::guest::{ErrorSubject, GuestError, GuestPath, GuestState};
use pvelink_model::text::listed;
use pvelink_tfplugin::{Block, Call, Change, Diagnostic, Path, Plan, Resource, State, Value};

use crate::resources::guest::field::is_zero;
use crate::resources::guest::group::Group;
use crate::resources::guest::{Guest, advice};
use crate::telmate::dialect::Dialect;
use crate::telmate::imported::Imported;
use crate::telmate::{normalize, upgrade};
use crate::{Context, timeouts, wording};

pub struct VmQemu {
    context: Context,
    dialect: Dialect,
}

impl VmQemu {
    pub fn new(context: Context, dialect: Dialect) -> Self {
        Self { context, dialect }
    }
}

impl Resource for VmQemu {
    fn schema(&self) -> Block {
        if self.dialect == Dialect::Current {
            table::VM.block()
        } else {
            crate::telmate::table::OLDER.block()
        }
    }

    fn validate(&self, config: &Value, call: &Call) {
        let config = normalize::spell_out(self.dialect, config, &Value::Null, &Imported::default());
        for finding in validate::validate(&config) {
            call.report(finding);
        }
        timeouts::validate(&config, call);
    }

    fn upgrade(&self, stored: Value) -> Value {
        upgrade::upgrade(self.dialect, stored)
    }

    async fn import(&self, id: &str, _: &Call) -> Result<State, Diagnostic> {
        let value = self.upgrade(refresh::import(&*self.find(id).await?));
        Ok(State { value, private: Imported::fresh().write() })
    }

    async fn read(&self, state: State, call: &Call) -> Result<State, Diagnostic> {
        self.refresh(state, call).await
    }

    async fn plan(&self, change: Change, call: &Call) -> Result<Plan, Diagnostic> {
        let Change { prior, config: given, private, .. } = &change;
        let stored = Imported::read(prior, private);
        let config = &normalize::spell_out(self.dialect, given, prior, &stored);
        let plan::Planned { mut value, replace, imported } = plan::plan(config, prior, &stored);
        if replace.is_empty() {
            if value != *prior {
                normalize::check_positions(given, config, prior)?;
                self.preview(config, prior, &value, &imported, call).await?;
            }
            if walk::has_known_shape(config) {
                Self::tell(call, &value, left_alone(&stored.left_alone(config, prior)));
            }
            value = plan::allow_for_unknowns(value, config, prior, &stored);
        } else {
            self.preview_successor(given, call).await;
        }
        Ok(Plan { state: State { value, private: imported.write() }, replace })
    }

    async fn apply(&self, change: Change, call: &Call) -> State {
        let value = if change.planned.is_null() {
            self.destroy(&change.prior, call).await
        } else {
            self.change(&change, call).await
        };
        State { value, private: change.private }
    }
}

impl Guest for VmQemu {
    type Identity = VmIdentity;
    const TYPE: &str = "qemu";
    const NAME: &str = "name";
    const MISMATCH: &str = "Its SMBIOS UUID is not that of the VM in the state.";

    fn context(&self) -> &Context {
        &self.context
    }

    fn table() -> &'static Group {
        &table::VM
    }

    fn whichever(path: GuestPath) -> VmIdentity {
        VmIdentity { path, by: IdentifiedBy::Vmid }
    }

    fn identity(state: &Value) -> Result<VmIdentity, Diagnostic> {
        spec::identity(state)
    }

    fn corrected(stored: &Value, found: &GuestState) -> Value {
        refresh::refresh(stored, found)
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

fn pointed(error: &GuestError, planned: &Value) -> Diagnostic {
    let first_set =
        |names: [&str; 2]| names.into_iter().find(|name| !is_zero(&planned[*name])).map(Path::from);
    let path = error.subject().and_then(|subject| match subject {
        ErrorSubject::Key(key, part) => walk::path_to(planned, &key, part),
        ErrorSubject::Source => first_set(["clone", "clone_id"]),
        ErrorSubject::Node => first_set(["target_node", "target_nodes"]),
        ErrorSubject::Vmid => Some("vmid".into()),
        ErrorSubject::Storage => Some("storage".into()),
    });
    wording::error(advice::worded(error)).at(path.unwrap_or_default())
}

#[cfg(test)]
pub mod tests;
