//! What a resource or a data source implements.

use pvelink_model::advice::Wording;
use pvelink_tfplugin::{Change, Plan, State, Value};

use super::{Operation, Result, Table, wording};

/// [`pvelink_tfplugin::Resource`] says what Terraform expects of each method.
///
/// Terraform checks that a plan agrees with the configuration, and that the result of an apply
/// agrees with the plan. [`BlockSpec::plan`](crate::schema::BlockSpec::plan) makes a plan that passes.
pub trait ResourceType: 'static {
    /// Override this if the resource has arguments of its own that hints should name.
    const WORDING: Wording = wording::provider;

    fn table(&self) -> Table;

    /// Fills in what a configuration leaves implicit, before it is validated.
    fn normalize(&self, config: &Value) -> Value {
        config.clone()
    }

    /// Checks what the table cannot express, such as arguments that exclude each other.
    fn validate(&self, _config: &Value, _call: &Operation) {}

    fn upgrade(&self, stored: Value) -> Value {
        stored
    }

    async fn import(&self, id: &str, call: &Operation) -> Result<State>;

    /// Returns null if the resource is gone. Not called while the provider block has unknown values.
    /// `private` is the private state, which Terraform keeps for the provider and never shows.
    async fn read(&self, stored: &Value, private: &mut Vec<u8>, call: &Operation) -> Result<Value>;

    async fn plan(&self, change: Change, call: &Operation) -> Result<Plan>;

    /// Creates if `prior` is null, destroys if `planned` is null, and else updates. Returns what
    /// exists afterwards, even if it has reported an error.
    async fn apply(&self, change: Change, call: &Operation) -> State;
}

pub trait DataSourceType: 'static {
    /// Override this if the data source has arguments of its own that hints should name.
    const WORDING: Wording = wording::provider;

    fn table(&self) -> Table;

    /// Checks what the table cannot express.
    fn validate(&self, _config: &Value, _call: &Operation) {}

    /// Returns `config`, with the computed attributes filled in.
    async fn read(&self, config: Value, call: &Operation) -> Result<Value>;
}
