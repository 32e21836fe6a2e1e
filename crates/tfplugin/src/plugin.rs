//! From a call's name and bytes to the provider, resource or data source that answers it.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;

use prost::Message;

use crate::encoding::{self, decode, diagnostics, encode};
use crate::messages::{self as wire, Named, NamedSchema};
use crate::{Block, Call, Change, DataSource, Plan, Provider, Resource, State, Stop};

/// An encoded reply, or `None` for a call that we do not have or cannot read.
type Reply<'a> = Pin<Box<dyn Future<Output = Option<Vec<u8>>> + 'a>>;
type Handler = Box<dyn for<'a> Fn(&'a str, &'a [u8], &'a Block, &'a Call) -> Reply<'a>>;

/// A provider, resource or data source, without its type.
struct Part {
    schema: LazyCell<Block, Box<dyn FnOnce() -> Block>>,
    handler: Handler,
}

macro_rules! part {
    ($part:expr, $answer:ident) => {{
        let part = Rc::new($part);
        let described = Rc::clone(&part);
        Part {
            schema: LazyCell::new(Box::new(move || described.schema())),
            handler: Box::new(move |method, request, block, call| {
                let part = Rc::clone(&part);
                Box::pin(async move { $answer(&*part, method, request, block, call).await })
            }),
        }
    }};
}

pub struct Plugin {
    provider: Part,
    resources: BTreeMap<String, Part>,
    data_sources: BTreeMap<String, Part>,
    pub(crate) stop: Stop,
}

impl Plugin {
    pub fn new(provider: impl Provider) -> Self {
        Self {
            provider: part!(provider, answer_provider),
            resources: BTreeMap::new(),
            data_sources: BTreeMap::new(),
            stop: Stop::default(),
        }
    }

    #[must_use]
    pub fn resource(mut self, name: &str, resource: impl Resource) -> Self {
        self.resources.insert(name.to_owned(), part!(resource, answer_resource));
        self
    }

    #[must_use]
    pub fn data_source(mut self, name: &str, source: impl DataSource) -> Self {
        self.data_sources.insert(name.to_owned(), part!(source, answer_data_source));
        self
    }

    pub fn provider_schema(&self) -> &Block {
        &self.provider.schema
    }

    pub fn resource_schemas(&self) -> impl Iterator<Item = (&str, &Block)> {
        self.resources.iter().map(|(name, part)| (name.as_str(), &*part.schema))
    }

    pub fn data_source_schemas(&self) -> impl Iterator<Item = (&str, &Block)> {
        self.data_sources.iter().map(|(name, part)| (name.as_str(), &*part.schema))
    }

    pub(crate) async fn answer(&self, method: &str, request: &[u8]) -> Option<Vec<u8>> {
        let part = match method {
            "GetProviderSchema" => return Some(self.schemas().encode_to_vec()),
            "StopProvider" => {
                self.stop.request();
                return Some(Vec::new());
            }
            "ValidateProviderConfig" | "ConfigureProvider" => &self.provider,
            "ValidateDataResourceConfig" | "ReadDataSource" => {
                self.data_sources.get(&Named::decode(request).ok()?.name)?
            }
            _ => self.resources.get(&Named::decode(request).ok()?.name)?,
        };
        let (call, start) = (Call::new(self.stop.clone()), std::time::Instant::now());
        let reply = (part.handler)(method, request, &part.schema, &call).await;
        let outcome = if call.has_failed() { "failed" } else { "done" };
        tracing::info!("{method}: {outcome} in {:.0?}", start.elapsed());
        reply
    }

    fn schemas(&self) -> wire::Schemas {
        let named = |(name, block): (&str, &Block)| NamedSchema {
            name: name.to_owned(),
            schema: Some(encoding::schema(block)),
        };
        wire::Schemas {
            provider: Some(encoding::schema(self.provider_schema())),
            resources: self.resource_schemas().map(named).collect(),
            data_sources: self.data_source_schemas().map(named).collect(),
            // Terraform starts us several times in a run, and now asks only once.
            capabilities: Some(wire::Capabilities { schema_is_optional: true }),
        }
    }
}

async fn answer_provider(
    provider: &impl Provider,
    method: &str,
    request: &[u8],
    block: &Block,
    call: &Call,
) -> Option<Vec<u8>> {
    if method == "ValidateProviderConfig" {
        let config = wire::ValidateProvider::decode(request).ok()?.config;
        call.check(decode(block, config).map(|config| provider.validate(&config, call)));
        return Some(wire::ProviderValidated { diagnostics: diagnostics(call) }.encode_to_vec());
    }
    let config = wire::Config::decode(request).ok()?.config;
    call.check(async { provider.configure(decode(block, config)?, call).await }.await);
    Some(checked(call))
}

async fn answer_data_source(
    source: &impl DataSource,
    method: &str,
    request: &[u8],
    block: &Block,
    call: &Call,
) -> Option<Vec<u8>> {
    let config = decode(block, wire::Config::decode(request).ok()?.config);
    if method == "ValidateDataResourceConfig" {
        call.check(config.map(|config| source.validate(&config, call)));
        return Some(checked(call));
    }
    let value = call.check(async { call.stop.or(source.read(config?, call)).await? }.await);
    Some(answer(block, State { value: value.unwrap_or_default(), private: Vec::new() }, call))
}

async fn answer_resource(
    resource: &impl Resource,
    method: &str,
    request: &[u8],
    block: &Block,
    call: &Call,
) -> Option<Vec<u8>> {
    Some(match method {
        "ValidateResourceConfig" => {
            let config = decode(block, wire::Config::decode(request).ok()?.config);
            call.check(config.map(|config| resource.validate(&config, call)));
            checked(call)
        }
        "UpgradeResourceState" => {
            let stored = wire::Upgrade::decode(request).ok()?.stored?.json;
            let stored = serde_json::from_slice::<serde_json::Value>(&stored).map_err(Into::into);
            let value = call.check(stored.and_then(|stored| resource.upgrade(stored.into())));
            answer(block, State { value: value.unwrap_or_default(), private: Vec::new() }, call)
        }
        "ImportResourceState" => {
            let wire::Import { name, id } = wire::Import::decode(request).ok()?;
            let state = call.check(async { call.stop.or(resource.import(&id, call)).await? }.await);
            let imported = state.map(|State { value, private }| wire::ImportedResource {
                name,
                state: Some(encode(block, value)),
                private,
            });
            let resources = imported.into_iter().collect();
            wire::Imported { resources, diagnostics: diagnostics(call) }.encode_to_vec()
        }
        "ReadResource" => {
            let wire::Read { state, private } = wire::Read::decode(request).ok()?;
            let prior = State { value: decode(block, state).ok()?, private };
            let read = async { call.stop.or(resource.read(prior.clone(), call)).await? };
            answer(block, call.check(read.await).unwrap_or(prior), call)
        }
        "PlanResourceChange" => {
            let change = change(block, request)?;
            let plan = if change.planned.is_null() {
                let state = State { value: change.planned, private: change.private };
                Some(Plan { state, replace: Vec::new() })
            } else {
                call.check(async { call.stop.or(resource.plan(change, call)).await? }.await)
            };
            let Plan { state, replace } = plan.unwrap_or_default();
            let planned = wire::Planned {
                state: Some(encode(block, state.value)),
                replace: replace.into_iter().map(encoding::path).collect(),
                private: state.private,
                diagnostics: diagnostics(call),
                legacy_type_system: true,
            };
            planned.encode_to_vec()
        }
        "ApplyResourceChange" => {
            let State { mut value, private } = resource.apply(change(block, request)?, call).await;
            value.forget_unknowns();
            let (state, diagnostics) = (Some(encode(block, value)), diagnostics(call));
            wire::Applied { state, private, diagnostics, legacy_type_system: true }.encode_to_vec()
        }
        _ => return None,
    })
}

fn change(block: &Block, request: &[u8]) -> Option<Change> {
    let wire::Change { prior, planned, config, private } = wire::Change::decode(request).ok()?;
    let value = |value| decode(block, value).ok();
    Some(Change { prior: value(prior)?, planned: value(planned)?, config: value(config)?, private })
}

fn checked(call: &Call) -> Vec<u8> {
    wire::Checked { diagnostics: diagnostics(call) }.encode_to_vec()
}

fn answer(block: &Block, State { value, private }: State, call: &Call) -> Vec<u8> {
    let state = Some(encode(block, value));
    wire::Answer { state, diagnostics: diagnostics(call), private }.encode_to_vec()
}
