//! Serves our resources and data sources through `pvelink_tfplugin`.
//!
//! Each gets the checks of its table here, and its errors are worded for it.

use pvelink_tfplugin::{
    Block, Call, Change, DataSource, Diagnostic, Plan, Plugin, Provider, Resource, State, Value,
};

use super::interface::{DataSourceType, ResourceType};
use crate::context::ProviderContext;
use crate::schema::{BlockFlag, Operation};

pub struct Registry {
    pub plugin: Plugin,
    context: ProviderContext,
    #[cfg(test)]
    pub served: Vec<Served>,
}

/// What the tests of all resources and data sources need to know about one.
#[cfg(test)]
pub struct Served {
    pub name: &'static str,
    pub rust_type: &'static str,
    pub table: crate::schema::Table,
    pub wording: pvelink_model::advice::Wording,
}

impl Registry {
    pub fn new(provider: impl Provider, context: &ProviderContext) -> Self {
        Self {
            plugin: Plugin::new(provider),
            context: context.clone(),
            #[cfg(test)]
            served: Vec::new(),
        }
    }

    pub fn resource<R: ResourceType>(mut self, name: &'static str, resource: R) -> Self {
        #[cfg(test)]
        self.served.push(Served {
            name,
            rust_type: std::any::type_name::<R>(),
            table: resource.table(),
            wording: R::WORDING,
        });
        self.plugin = self.plugin.resource(name, ServedResource(resource, self.context.clone()));
        self
    }

    pub fn data_source<D: DataSourceType>(mut self, name: &'static str, source: D) -> Self {
        #[cfg(test)]
        self.served.push(Served {
            name,
            rust_type: std::any::type_name::<D>(),
            table: source.table(),
            wording: D::WORDING,
        });
        self.plugin = self.plugin.data_source(name, ServedDataSource(source));
        self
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
        let (config, call) = (self.0.normalize(config), Operation { call, wording: R::WORDING });
        self.0.table().validate(&config, &call);
        self.0.validate(&config, &call);
    }

    fn upgrade(&self, stored: Value) -> Value {
        self.0.upgrade(stored)
    }

    async fn import(&self, id: &str, call: &Call) -> Result<State, Diagnostic> {
        let call = Operation { call, wording: R::WORDING };
        self.0.import(id, &call).await.map_err(|error| call.word(error))
    }

    async fn read(&self, state: State, call: &Call) -> Result<State, Diagnostic> {
        if !self.1.is_configured() {
            return Ok(state);
        }
        let call = Operation { call, wording: R::WORDING };
        let value = self.0.read(&state.value, &call).await.map_err(|error| call.word(error))?;
        Ok(State { value, ..state })
    }

    async fn plan(&self, change: Change, call: &Call) -> Result<Plan, Diagnostic> {
        let call = Operation { call, wording: R::WORDING };
        self.0.plan(change, &call).await.map_err(|error| call.word(error))
    }

    async fn apply(&self, change: Change, call: &Call) -> State {
        self.0.apply(change, &Operation { call, wording: R::WORDING }).await
    }
}

struct ServedDataSource<D>(D);

impl<D: DataSourceType> DataSource for ServedDataSource<D> {
    fn schema(&self) -> Block {
        self.0.table().schema()
    }

    fn validate(&self, config: &Value, call: &Call) {
        let call = Operation { call, wording: D::WORDING };
        self.0.table().validate(config, &call);
        self.0.validate(config, &call);
    }

    async fn read(&self, config: Value, call: &Call) -> Result<Value, Diagnostic> {
        let call = Operation { call, wording: D::WORDING };
        self.0.read(config, &call).await.map_err(|error| call.word(error))
    }
}
