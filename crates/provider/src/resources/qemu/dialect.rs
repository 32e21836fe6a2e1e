//! How `proxmox_vm_qemu` is adapted to another release's schema, and to states from elsewhere.
//!
//! The module `telmate` implements both traits. They are here so that nothing here depends on it.

use pvelink_cluster::guest::qemu::VmSpec;

use crate::schema::prelude::*;

pub trait VmDialect: 'static {
    type History: StateHistory;

    fn table(&self) -> Table;

    /// Converts a state that any release wrote to the shape of [`Self::table`].
    fn upgrade(&self, stored: Value) -> Value;

    /// Fills in what `config` leaves implicit, so that the table can do the rest.
    fn normalize(&self, config: &Value, prior: &Value, history: &Self::History) -> Value;

    /// Checks the arguments that only this dialect has.
    fn validate(&self, config: &Value, call: &Operation);

    /// Whether `attribute` may be set without a warning on a drive that it does not apply to.
    fn tolerates(&self, drive: &BlockItem, attribute: &AttributeSpec) -> bool;

    /// What `planned` asks for, and what was declared before.
    fn specs(&self, planned: &Value, prior: &Value, history: &Self::History) -> (VmSpec, VmSpec);

    /// Refuses a change that is unsafe in this dialect. `config` is `given`, normalized.
    fn check_change(&self, given: &Value, config: &Value, prior: &Value) -> Result<()>;

    /// A warning for every plan of this VM, even one without changes.
    fn plan_warning(&self, config: &Value, prior: &Value, _: &Self::History) -> Option<Message>;
}

/// Who first wrote a state, and so what may be in it that no configuration gave. It is kept in the
/// private state. The default is that of a VM that was created here.
pub trait StateHistory: Clone + Default {
    fn just_imported() -> Self;

    fn read(state: &Value, private: &[u8]) -> Self;

    fn to_private(&self) -> Vec<u8>;

    /// Adds what `config` declares.
    fn with_declared(self, table: Table, config: &Value, prior: &Value) -> Self;

    /// Whether `terraform import` first wrote the state.
    fn is_import(&self) -> bool;

    /// Whether the stored value stays when the configuration leaves `attribute` out.
    fn keeps(&self, attribute: &AttributeSpec, target: Option<&Target>) -> bool;

    /// Whether an argument that only the provider reads may stay as `stored`, whatever is given.
    fn need_not_store(&self, attribute: &AttributeSpec, stored: &Value) -> bool;

    /// Whether a device may stay in another block than the configuration's, such as `disks`
    /// in place of `disk`.
    fn allows_other_blocks(&self) -> bool;

    /// Whether the other provider wrote `found` to the VM when it was asked for `wanted`.
    fn wrote_as(&self, target: &Target, wanted: &str, found: &str) -> bool;
}
