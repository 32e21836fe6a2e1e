//! Decodes each call and routes it to the provider, resource or data source that answers it.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;

use prost::Message;

use crate::encoding::{self, decode, diagnostics, encode, from_json};
use crate::messages::{self as wire, NamedRequest};
use crate::{Block, Call, Change, DataSource, Plan, Provider, Resource, State, Stop, Value};

/// An encoded reply, or `None` for a call that we do not have or cannot read.
type EncodedReply<'a> = Pin<Box<dyn Future<Output = Option<Vec<u8>>> + 'a>>;
type EndpointHandler =
    Box<dyn for<'a> Fn(&'a str, &'a [u8], &'a Block, &'a Call) -> EncodedReply<'a>>;

/// A provider, resource or data source, with its Rust type erased.
struct Endpoint {
    schema: LazyCell<Block, Box<dyn FnOnce() -> Block>>,
    handler: EndpointHandler,
}

macro_rules! endpoint {
    ($endpoint:expr, $answer:ident) => {{
        let endpoint = Rc::new($endpoint);
        let described = Rc::clone(&endpoint);
        Endpoint {
            schema: LazyCell::new(Box::new(move || described.schema())),
            handler: Box::new(move |method, request, block, call| {
                let endpoint = Rc::clone(&endpoint);
                Box::pin(async move { $answer(&*endpoint, method, request, block, call).await })
            }),
        }
    }};
}

pub struct Plugin {
    provider: Endpoint,
    resources: BTreeMap<String, Endpoint>,
    data_sources: BTreeMap<String, Endpoint>,
    pub(crate) stop: Stop,
}

impl Plugin {
    pub fn new(provider: impl Provider) -> Self {
        Self {
            provider: endpoint!(provider, answer_provider),
            resources: BTreeMap::new(),
            data_sources: BTreeMap::new(),
            stop: Stop::default(),
        }
    }

    #[must_use]
    pub fn resource(mut self, name: &str, resource: impl Resource) -> Self {
        self.resources.insert(name.to_owned(), endpoint!(resource, answer_resource));
        self
    }

    #[must_use]
    pub fn data_source(mut self, name: &str, source: impl DataSource) -> Self {
        self.data_sources.insert(name.to_owned(), endpoint!(source, answer_data_source));
        self
    }

    /// Whether it has a resource or a data source of that name.
    pub fn serves(&self, name: &str) -> bool {
        self.resources.contains_key(name) || self.data_sources.contains_key(name)
    }

    pub(crate) async fn answer(&self, method: &str, request: &[u8]) -> Option<Vec<u8>> {
        let endpoint = match method {
            "GetProviderSchema" => return Some(self.schemas().encode_to_vec()),
            "StopProvider" => {
                self.stop.request();
                return Some(Vec::new());
            }
            "ValidateProviderConfig" => return Some(Vec::new()),
            "ConfigureProvider" => &self.provider,
            "ValidateDataResourceConfig" | "ReadDataSource" => {
                self.data_sources.get(&NamedRequest::decode(request).ok()?.name)?
            }
            _ => self.resources.get(&NamedRequest::decode(request).ok()?.name)?,
        };
        let (call, start) = (Call::new(self.stop.clone()), std::time::Instant::now());
        let reply = (endpoint.handler)(method, request, &endpoint.schema, &call).await;
        let outcome = if call.has_failed() { "failed" } else { "done" };
        tracing::info!("{method}: {outcome} in {:.0?}", start.elapsed());
        reply
    }

    fn schemas(&self) -> wire::SchemasResponse {
        let named = |(name, it): (&String, &Endpoint)| (name.clone(), encoding::schema(&it.schema));
        wire::SchemasResponse {
            provider: Some(encoding::schema(&self.provider.schema)),
            resources: self.resources.iter().map(named).collect(),
            data_sources: self.data_sources.iter().map(named).collect(),
            // Terraform starts a provider several times in a run. With this it asks for the schema once.
            capabilities: Some(wire::ServerCapabilities { schema_is_optional: true }),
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
    let config = wire::ConfigRequest::decode(request).ok()?.config;
    call.check(async { provider.configure(decode(block, config)?, call).await }.await);
    Some(diagnostics_response(call))
}

async fn answer_data_source(
    source: &impl DataSource,
    method: &str,
    request: &[u8],
    block: &Block,
    call: &Call,
) -> Option<Vec<u8>> {
    let config = decode(block, wire::ConfigRequest::decode(request).ok()?.config);
    if method == "ValidateDataResourceConfig" {
        call.check(config.map(|config| source.validate(&config, call)));
        return Some(diagnostics_response(call));
    }
    let value = call.run(async { source.read(config?, call).await }).await;
    Some(state_response(block, value.unwrap_or_default().into(), call))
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
            let config = decode(block, wire::ConfigRequest::decode(request).ok()?.config);
            call.check(config.map(|config| resource.validate(&config, call)));
            diagnostics_response(call)
        }
        "UpgradeResourceState" => {
            let stored = wire::UpgradeRequest::decode(request).ok()?.stored?.json;
            let value = call.check(from_json(&stored)).map(|stored| resource.upgrade(stored));
            state_response(block, value.unwrap_or_default().into(), call)
        }
        "ImportResourceState" => {
            let wire::ImportRequest { name, id } = wire::ImportRequest::decode(request).ok()?;
            let state = call.run(resource.import(&id, call)).await;
            let imported = state.map(|State { value, private }| wire::ImportedResource {
                name,
                state: Some(encode(block, value)),
                private,
            });
            let resources = imported.into_iter().collect();
            wire::ImportResponse { resources, diagnostics: diagnostics(call) }.encode_to_vec()
        }
        "ReadResource" => {
            let wire::ReadRequest { state, private } = wire::ReadRequest::decode(request).ok()?;
            let prior = State { value: decode(block, state).ok()?, private };
            let read = call.run(resource.read(prior.clone(), call)).await;
            state_response(block, read.unwrap_or(prior), call)
        }
        "PlanResourceChange" => {
            let change = change(block, request)?;
            let plan = if change.planned.is_null() {
                let state = State { value: change.planned, private: change.private };
                Some(Plan { state, replace: Vec::new() })
            } else {
                call.run(resource.plan(change, call)).await
            };
            let Plan { state, replace } = plan.unwrap_or_default();
            let planned = wire::PlanResponse {
                state: Some(encode(block, state.value)),
                replace: replace.into_iter().map(encoding::path).collect(),
                private: state.private,
                diagnostics: diagnostics(call),
                legacy_type_system: resource.uses_legacy_type_system(),
            };
            planned.encode_to_vec()
        }
        "ApplyResourceChange" => {
            let change = change(block, request)?;
            let to_destroy = change.planned.is_null().then(|| change.prior.clone());
            let State { mut value, private } = resource.apply(change, call).await;
            // After a failed destroy, null makes Terraform keep the state that it has. It would store
            // any other value together with `private`, which in a replacement is the new resource's.
            if call.has_failed() && to_destroy.is_some_and(|prior| prior == value) {
                value = Value::Null;
            }
            value.forget_unknowns();
            let (state, diagnostics) = (Some(encode(block, value)), diagnostics(call));
            let legacy_type_system = resource.uses_legacy_type_system();
            wire::ApplyResponse { state, private, diagnostics, legacy_type_system }.encode_to_vec()
        }
        _ => return None,
    })
}

fn change(block: &Block, request: &[u8]) -> Option<Change> {
    let wire::ChangeRequest { prior, planned, config, private } =
        wire::ChangeRequest::decode(request).ok()?;
    let value = |value| decode(block, value).ok();
    Some(Change { prior: value(prior)?, planned: value(planned)?, config: value(config)?, private })
}

fn diagnostics_response(call: &Call) -> Vec<u8> {
    wire::DiagnosticsResponse { diagnostics: diagnostics(call) }.encode_to_vec()
}

fn state_response(block: &Block, State { value, private }: State, call: &Call) -> Vec<u8> {
    let state = Some(encode(block, value));
    wire::StateResponse { state, diagnostics: diagnostics(call), private }.encode_to_vec()
}
