//! How `proxmox_vm_qemu` is adapted to the schema and the states of another provider's release.

use pvelink_cluster::guest::qemu::VmSpec;
use pvelink_model::advice::Message;
use pvelink_tfplugin::Value;

use super::imported::{ImportedState, StateSource};
use super::spec::spec;
use super::table::VM;
use crate::schema::{AttributeSpec, BlockItem, Diag, Operation, Table};

/// The default methods adapt nothing.
pub trait VmDialect: 'static {
    fn table(&self) -> Table {
        &VM
    }

    /// Converts a state that any release wrote to the shape of [`Self::table`].
    fn upgrade(&self, stored: Value) -> Value {
        stored
    }

    /// The provider that first wrote `state`, if it was another.
    fn migrated_from(&self, _state: &Value) -> Option<&'static dyn StateSource> {
        None
    }

    /// Fills in what `config` leaves implicit, so that the table can do the rest.
    fn normalize(&self, config: &Value, _prior: &Value, _imported: &ImportedState) -> Value {
        config.clone()
    }

    /// Checks the arguments that only this dialect has.
    fn validate(&self, _config: &Value, _call: &Operation) {}

    /// Whether `attribute` may be set without a warning on a drive that it does not apply to.
    fn tolerates(&self, _drive: &BlockItem, _attribute: &AttributeSpec) -> bool {
        false
    }

    /// What a plan or a state asks for. `is_new` says that the VM is yet to be created.
    fn spec(&self, value: &Value, _is_new: bool) -> VmSpec {
        spec(self.table(), value)
    }

    /// Refuses a change that is unsafe in this dialect. `config` is `given`, normalized.
    fn check_change(&self, _given: &Value, _config: &Value, _prior: &Value) -> Result<(), Diag> {
        Ok(())
    }

    /// A warning for every plan of this VM, even one without changes.
    fn plan_warning(
        &self,
        _config: &Value,
        _prior: &Value,
        _imported: &ImportedState,
    ) -> Option<Message> {
        None
    }

    /// What `planned` asks for, and what was declared before.
    fn specs(&self, planned: &Value, prior: &Value, imported: &ImportedState) -> (VmSpec, VmSpec) {
        imported.reconcile(self.spec(planned, prior.is_null()), self.spec(prior, false))
    }

    fn imported_state(&self, state: &Value, private: &[u8]) -> ImportedState {
        ImportedState::read(state, private, self.migrated_from(state))
    }
}
