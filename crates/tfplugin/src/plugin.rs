//! From a call's name and bytes to the provider, resource or data source that answers it.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;

use prost::Message;

use crate::encoding::{self, decode, diagnostics, encode};
use crate::messages::{self as wire, Named, NamedSchema};
use crate::{Block, Call, Change, DataSource, Plan, Provider, Resource, State, Stop, Value};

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

    /// Whether it has a resource or a data source of that name.
    pub fn serves(&self, name: &str) -> bool {
        self.resources.contains_key(name) || self.data_sources.contains_key(name)
    }

    pub(crate) async fn answer(&self, method: &str, request: &[u8]) -> Option<Vec<u8>> {
        let part = match method {
            "GetProviderSchema" => return Some(self.schemas().encode_to_vec()),
            "StopProvider" => {
                self.stop.request();
                return Some(Vec::new());
            }
            "ValidateProviderConfig" => return Some(Vec::new()),
            "ConfigureProvider" => &self.provider,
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
        let named = |(name, part): (&String, &Part)| NamedSchema {
            name: name.clone(),
            schema: Some(encoding::schema(&part.schema)),
        };
        wire::Schemas {
            provider: Some(encoding::schema(&self.provider.schema)),
            resources: self.resources.iter().map(named).collect(),
            data_sources: self.data_sources.iter().map(named).collect(),
            // Terraform starts us several times in a run, and now asks only once.
            capabilities: Some(wire::Capabilities { schema_is_optional: true }),
        }
    }
}

async fn answer_provider(
    provider: &impl Provider,
    _: &str,
    request: &[u8],
    block: &Block,
    call: &Call,
) -> Option<Vec<u8>> {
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
            let stored = call.check(serde_json::from_slice::<serde_json::Value>(&stored));
            let value = stored.map(|stored| resource.upgrade(stored.into()));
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
            let change = change(block, request)?;
            let doomed = change.planned.is_null().then(|| change.prior.clone());
            let State { mut value, private } = resource.apply(change, call).await;
            // Null beside an error makes Terraform keep what it has. Any other value it would store
            // with `private`, which in a replacement is that of the successor.
            if call.has_failed() && doomed.is_some_and(|prior| prior == value) {
                value = Value::Null;
            }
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
