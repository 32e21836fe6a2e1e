//! The protocol's messages, with only the fields that we use. Calls whose messages have
//! the same shape share one type.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Message)]
pub struct DynamicValue {
    #[prost(bytes, tag = "1")]
    pub msgpack: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub json: Vec<u8>,
}

#[derive(Message)]
pub struct WirePathStep {
    #[prost(string, optional, tag = "1")]
    pub attribute: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub key: Option<String>,
    #[prost(int64, optional, tag = "3")]
    pub index: Option<i64>,
}

#[derive(Message)]
pub struct WirePath {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<WirePathStep>,
}

#[derive(Message)]
pub struct WireDiagnostic {
    #[prost(int32, tag = "1")]
    pub severity: i32,
    #[prost(string, tag = "2")]
    pub summary: String,
    #[prost(string, tag = "3")]
    pub detail: String,
    #[prost(message, optional, tag = "4")]
    pub path: Option<WirePath>,
}

#[derive(Message, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "the wire format")]
pub struct WireAttribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub description: String,
    #[prost(bool, tag = "4")]
    pub required: bool,
    #[prost(bool, tag = "5")]
    pub optional: bool,
    #[prost(bool, tag = "6")]
    pub computed: bool,
    #[prost(bool, tag = "7")]
    pub sensitive: bool,
    #[prost(bool, tag = "9")]
    pub deprecated: bool,
}

#[derive(Message, PartialEq)]
pub struct WireNestedBlock {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub block: Option<WireBlock>,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
    #[prost(int64, tag = "5")]
    pub max_items: i64,
}

#[derive(Message, PartialEq)]
pub struct WireBlock {
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<WireAttribute>,
    #[prost(message, repeated, tag = "3")]
    pub blocks: Vec<WireNestedBlock>,
    #[prost(string, tag = "4")]
    pub description: String,
    #[prost(bool, tag = "6")]
    pub deprecated: bool,
}

#[derive(Message, PartialEq)]
pub struct WireSchema {
    #[prost(message, optional, tag = "2")]
    pub block: Option<WireBlock>,
}

#[derive(Message)]
pub struct ServerCapabilities {
    #[prost(bool, tag = "2")]
    pub schema_is_optional: bool,
}

#[derive(Message)]
pub struct SchemasResponse {
    #[prost(message, optional, tag = "1")]
    pub provider: Option<WireSchema>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub resources: BTreeMap<String, WireSchema>,
    #[prost(btree_map = "string, message", tag = "3")]
    pub data_sources: BTreeMap<String, WireSchema>,
    #[prost(message, optional, tag = "6")]
    pub capabilities: Option<ServerCapabilities>,
}

/// Any request about a resource or a data source.
#[derive(Message)]
pub struct NamedRequest {
    #[prost(string, tag = "1")]
    pub name: String,
}

/// The reply to configuring the provider, and to validating anything else.
#[derive(Message)]
pub struct DiagnosticsResponse {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<WireDiagnostic>,
}

/// A request to configure the provider, to validate anything else, or to read a data source.
#[derive(Message)]
pub struct ConfigRequest {
    #[prost(message, optional, tag = "2")]
    pub config: Option<DynamicValue>,
}

#[derive(Message)]
pub struct RawState {
    #[prost(bytes, tag = "1")]
    pub json: Vec<u8>,
}

#[derive(Message)]
pub struct UpgradeRequest {
    #[prost(message, optional, tag = "3")]
    pub stored: Option<RawState>,
}

/// The reply to an upgrade or a read.
#[derive(Message)]
pub struct StateResponse {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<WireDiagnostic>,
    #[prost(bytes, tag = "3")]
    pub private: Vec<u8>,
}

#[derive(Message)]
pub struct ReadRequest {
    #[prost(message, optional, tag = "2")]
    pub state: Option<DynamicValue>,
    #[prost(bytes, tag = "3")]
    pub private: Vec<u8>,
}

/// A request to plan or to apply.
#[derive(Message)]
pub struct ChangeRequest {
    #[prost(message, optional, tag = "2")]
    pub prior: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    pub planned: Option<DynamicValue>,
    #[prost(message, optional, tag = "4")]
    pub config: Option<DynamicValue>,
    #[prost(bytes, tag = "5")]
    pub private: Vec<u8>,
}

#[derive(Message)]
pub struct PlanResponse {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub replace: Vec<WirePath>,
    #[prost(bytes, tag = "3")]
    pub private: Vec<u8>,
    #[prost(message, repeated, tag = "4")]
    pub diagnostics: Vec<WireDiagnostic>,
    #[prost(bool, tag = "5")]
    pub legacy_type_system: bool,
}

#[derive(Message)]
pub struct ApplyResponse {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(bytes, tag = "2")]
    pub private: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    pub diagnostics: Vec<WireDiagnostic>,
    #[prost(bool, tag = "4")]
    pub legacy_type_system: bool,
}

#[derive(Message)]
pub struct ImportRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Message)]
pub struct ImportedResource {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub state: Option<DynamicValue>,
    #[prost(bytes, tag = "3")]
    pub private: Vec<u8>,
}

#[derive(Message)]
pub struct ImportResponse {
    #[prost(message, repeated, tag = "1")]
    pub resources: Vec<ImportedResource>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<WireDiagnostic>,
}
