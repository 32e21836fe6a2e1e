//! Serves our resources and data sources through `pvelink_tfplugin`.
//!
//! Each gets the checks of its table here, and its errors are worded for it.

use pvelink_tfplugin::{Block, Call, DataSource, Diagnostic, Plugin, Resource};

use crate::context::ProviderContext;
use crate::schema::prelude::*;

/// Takes each resource and data source, with its name in Terraform.
pub trait Registry {
    fn resource<R: ResourceType>(self, name: &'static str, resource: R) -> Self;

    fn data_source<D: DataSourceType>(self, name: &'static str, source: D) -> Self;
}

pub struct PluginBuilder {
    pub plugin: Plugin,
    pub context: ProviderContext,
}

impl Registry for PluginBuilder {
    fn resource<R: ResourceType>(self, name: &'static str, resource: R) -> Self {
        let resource = ServedResource(resource, self.context.clone());
        Self { plugin: self.plugin.resource(name, resource), ..self }
    }

    fn data_source<D: DataSourceType>(self, name: &'static str, source: D) -> Self {
        Self { plugin: self.plugin.data_source(name, ServedDataSource(source)), ..self }
    }
}

struct ServedResource<R>(R, ProviderContext);

impl<R: ResourceType> Resource for ServedResource<R> {
    fn schema(&self) -> Block {
        self.0.table().schema()
    }

    fn uses_legacy_type_system(&self) -> bool {
        self.0.table().has(BlockFlag::LegacyTypeSystem)
    }

    fn validate(&self, config: &Value, call: &Call) {
        let (config, call) = (self.0.normalize(config), Operation::new(call, R::WORDING));
        self.0.table().validate(&config, &call);
        self.0.validate(&config, &call);
    }

    fn upgrade(&self, stored: Value) -> Value {
        self.0.upgrade(stored)
    }

    async fn import(&self, id: &str, call: &Call) -> Result<State, Diagnostic> {
        let call = Operation::new(call, R::WORDING);
        self.0.import(id, &call).await.map_err(|error| call.word(error))
    }

    async fn read(&self, state: State, call: &Call) -> Result<State, Diagnostic> {
        if !self.1.is_configured() {
            return Ok(state);
        }
        let call = Operation::new(call, R::WORDING);
        let State { value, mut private } = state;
        let value = self.0.read(&value, &mut private, &call).await.map_err(|it| call.word(it))?;
        Ok(State { value, private })
    }

    async fn plan(&self, change: Change, call: &Call) -> Result<Plan, Diagnostic> {
        let call = Operation::new(call, R::WORDING);
        self.0.plan(change, &call).await.map_err(|error| call.word(error))
    }

    async fn apply(&self, change: Change, call: &Call) -> State {
        self.0.apply(change, &Operation::new(call, R::WORDING)).await
    }
}

struct ServedDataSource<D>(D);

impl<D: DataSourceType> DataSource for ServedDataSource<D> {
    fn schema(&self) -> Block {
        self.0.table().schema()
    }

    fn validate(&self, config: &Value, call: &Call) {
        let call = Operation::new(call, D::WORDING);
        self.0.table().validate(config, &call);
        self.0.validate(config, &call);
    }

    async fn read(&self, config: Value, call: &Call) -> Result<Value, Diagnostic> {
        let call = Operation::new(call, D::WORDING);
        self.0.read(config, &call).await.map_err(|error| call.word(error))
    }
}
