//! The protocol's messages, with only the fields that we use. Calls share those of the same shape.

use prost::Message;

#[derive(Message)]
pub struct DynamicValue {
    #[prost(bytes, tag = "1")]
    pub msgpack: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub json: Vec<u8>,
}

#[derive(Message)]
pub struct Step {
    #[prost(string, optional, tag = "1")]
    pub attribute: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub key: Option<String>,
    #[prost(int64, optional, tag = "3")]
    pub index: Option<i64>,
}

#[derive(Message)]
pub struct Path {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<Step>,
}

#[derive(Message)]
pub struct Diagnostic {
    #[prost(int32, tag = "1")]
    pub severity: i32,
    #[prost(string, tag = "2")]
    pub summary: String,
    #[prost(string, tag = "3")]
    pub detail: String,
    #[prost(message, optional, tag = "4")]
    pub path: Option<Path>,
}

#[derive(Message)]
#[expect(clippy::struct_excessive_bools, reason = "the wire format")]
pub struct Attribute {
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

#[derive(Message)]
pub struct NestedBlock {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub block: Option<Block>,
    #[prost(int32, tag = "3")]
    pub nesting: i32,
    #[prost(int64, tag = "5")]
    pub max_items: i64,
}

#[derive(Message)]
pub struct Block {
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<Attribute>,
    #[prost(message, repeated, tag = "3")]
    pub blocks: Vec<NestedBlock>,
    #[prost(string, tag = "4")]
    pub description: String,
    #[prost(bool, tag = "6")]
    pub deprecated: bool,
}

#[derive(Message)]
pub struct Schema {
    #[prost(message, optional, tag = "2")]
    pub block: Option<Block>,
}

/// An entry of a map.
#[derive(Message)]
pub struct NamedSchema {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub schema: Option<Schema>,
}

#[derive(Message)]
pub struct Capabilities {
    #[prost(bool, tag = "2")]
    pub schema_is_optional: bool,
}

#[derive(Message)]
pub struct Schemas {
    #[prost(message, optional, tag = "1")]
    pub provider: Option<Schema>,
    #[prost(message, repeated, tag = "2")]
    pub resources: Vec<NamedSchema>,
    #[prost(message, repeated, tag = "3")]
    pub data_sources: Vec<NamedSchema>,
    #[prost(message, optional, tag = "6")]
    pub capabilities: Option<Capabilities>,
}

/// Any request about a resource or a data source.
#[derive(Message)]
pub struct Named {
    #[prost(string, tag = "1")]
    pub name: String,
}

/// The reply to configuring the provider, and to validating anything else.
#[derive(Message)]
pub struct Checked {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<Diagnostic>,
}

/// A request to configure the provider, to validate anything else, or to read a data source.
#[derive(Message)]
pub struct Config {
    #[prost(message, optional, tag = "2")]
    pub config: Option<DynamicValue>,
}

#[derive(Message)]
pub struct RawState {
    #[prost(bytes, tag = "1")]
    pub json: Vec<u8>,
}

#[derive(Message)]
pub struct Upgrade {
    #[prost(message, optional, tag = "3")]
    pub stored: Option<RawState>,
}

/// The reply to an upgrade or a read.
#[derive(Message)]
pub struct Answer {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(bytes, tag = "3")]
    pub private: Vec<u8>,
}

#[derive(Message)]
pub struct Read {
    #[prost(message, optional, tag = "2")]
    pub state: Option<DynamicValue>,
    #[prost(bytes, tag = "3")]
    pub private: Vec<u8>,
}

/// A request to plan or to apply.
#[derive(Message)]
pub struct Change {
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
pub struct Planned {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub replace: Vec<Path>,
    #[prost(bytes, tag = "3")]
    pub private: Vec<u8>,
    #[prost(message, repeated, tag = "4")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(bool, tag = "5")]
    pub legacy_type_system: bool,
}

#[derive(Message)]
pub struct Applied {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(bytes, tag = "2")]
    pub private: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(bool, tag = "4")]
    pub legacy_type_system: bool,
}

#[derive(Message)]
pub struct Import {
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
pub struct Imported {
    #[prost(message, repeated, tag = "1")]
    pub resources: Vec<ImportedResource>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
}
