//! Values, schemas and diagnostics as they go over the wire.

use rmpv::Value as Packed;
use serde_json::json;

use crate::messages::{
    DynamicValue, WireAttribute, WireBlock, WireDiagnostic, WireNestedBlock, WirePath,
    WirePathStep, WireSchema,
};
use crate::{Block, Diagnostic, Mode, Nesting, Path, PathStep, Severity, Type, Value};

pub fn decode(block: &Block, value: Option<DynamicValue>) -> Result<Value, Diagnostic> {
    let DynamicValue { msgpack, json } = value.unwrap_or_default();
    let value = match (msgpack.is_empty(), json.is_empty()) {
        (false, _) => {
            unpack(rmpv::decode::read_value(&mut &msgpack[..]).map_err(Diagnostic::error)?)
        }
        (_, false) => from_json(&json)?,
        _ => Value::Null,
    };
    // A number that no float holds exactly, such as 0.1, arrives as text. This converts it.
    Ok(block.conform(value))
}

pub fn from_json(json: &[u8]) -> Result<Value, Diagnostic> {
    Ok(serde_json::from_slice::<serde_json::Value>(json).map_err(Diagnostic::error)?.into())
}

pub fn encode(block: &Block, value: Value) -> DynamicValue {
    let mut msgpack = Vec::new();
    rmpv::encode::write_value(&mut msgpack, &pack(block.conform(value)))
        .expect("a Vec takes any write");
    DynamicValue { msgpack, json: Vec::new() }
}

fn unpack(packed: Packed) -> Value {
    match packed {
        Packed::Nil | Packed::Binary(_) => Value::Null,
        // Type 0 is a plain unknown, and type 12 a refined one, such as "not null".
        Packed::Ext(..) => Value::Unknown,
        Packed::Boolean(value) => value.into(),
        Packed::Integer(_) | Packed::F32(_) | Packed::F64(_) => packed.as_f64().into(),
        Packed::String(text) => text.into_str().into(),
        Packed::Array(items) => items.into_iter().map(unpack).collect(),
        Packed::Map(entries) => Value::object(
            entries
                .into_iter()
                .filter_map(|(key, value)| Some((key.as_str()?.to_owned(), unpack(value)))),
        ),
    }
}

fn pack(value: Value) -> Packed {
    match value {
        Value::Null => Packed::Nil,
        Value::Unknown => Packed::Ext(0, vec![0]),
        Value::Bool(value) => value.into(),
        // Sent as text, 0.1 equals the configuration's 0.1. Sent as a float, it does not.
        Value::Number(number) => {
            value.as_i64().map_or_else(|| number.to_string().into(), Into::into)
        }
        Value::String(text) => text.into(),
        Value::List(items) => Packed::Array(items.into_iter().map(pack).collect()),
        Value::Map(entries) => {
            Packed::Map(entries.into_iter().map(|(key, value)| (key.into(), pack(value))).collect())
        }
    }
}

/// The schema version stays 0, so that a user can always go back to an older release. States of
/// different releases are told apart by their shape.
pub fn schema(block: &Block) -> WireSchema {
    WireSchema { block: Some(describe(block)) }
}

fn describe(block: &Block) -> WireBlock {
    let attributes = block.attributes.iter().map(|(name, attribute)| WireAttribute {
        name: name.clone(),
        kind: type_name(&attribute.kind).to_string(),
        description: attribute.description.clone(),
        required: attribute.mode == Mode::Required,
        optional: matches!(attribute.mode, Mode::Optional | Mode::OptionalComputed),
        computed: matches!(attribute.mode, Mode::Computed | Mode::OptionalComputed),
        sensitive: attribute.sensitive,
        deprecated: attribute.deprecated,
    });
    let blocks = block.blocks.iter().map(|(name, nested)| WireNestedBlock {
        name: name.clone(),
        block: Some(describe(&nested.block)),
        nesting: match nested.nesting {
            Nesting::Single => 1,
            Nesting::List => 2,
            Nesting::Set => 3,
        },
        max_items: nested.max_items.into(),
    });
    WireBlock {
        attributes: attributes.collect(),
        blocks: blocks.collect(),
        description: block.description.clone(),
        deprecated: block.deprecated,
    }
}

fn type_name(kind: &Type) -> serde_json::Value {
    match kind {
        Type::Bool => json!("bool"),
        Type::Number => json!("number"),
        Type::String => json!("string"),
        Type::List(item) => json!(["list", type_name(item)]),
        Type::Set(item) => json!(["set", type_name(item)]),
        Type::Map(item) => json!(["map", type_name(item)]),
        Type::Object(fields) => {
            let fields = fields.iter().map(|(name, kind)| (name.clone(), type_name(kind)));
            json!(["object", fields.collect::<serde_json::Map<_, _>>()])
        }
    }
}

pub fn path(path: Path) -> WirePath {
    let step = |step| match step {
        PathStep::Attribute(name) => WirePathStep { attribute: Some(name), ..Default::default() },
        PathStep::Key(key) => WirePathStep { key: Some(key), ..Default::default() },
        PathStep::Index(index) => {
            WirePathStep { index: index.try_into().ok(), ..Default::default() }
        }
    };
    WirePath { steps: path.0.into_iter().map(step).collect() }
}

pub fn diagnostics(call: &crate::Call) -> Vec<WireDiagnostic> {
    // Messages quote what servers sent, and Terraform would print their control characters.
    let printable =
        |text: String| text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}");
    let convert = |diagnostic: Diagnostic| WireDiagnostic {
        severity: match diagnostic.severity {
            Severity::Error => 1,
            Severity::Warning => 2,
        },
        summary: printable(diagnostic.summary),
        detail: printable(diagnostic.detail),
        path: (!diagnostic.path.0.is_empty()).then(|| path(diagnostic.path)),
    };
    call.diagnostics().into_iter().map(convert).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block() -> Block {
        Block::of([("n", Type::list(Type::Number))], [])
    }

    #[test]
    fn numbers_nulls_and_unknowns_have_terraforms_encoding() {
        let items = vec![200.into(), 0.1.into(), Value::Null, Value::Unknown];
        let value = Value::object([("n", Value::List(items))]);
        let encoded = encode(&block(), value.clone());
        assert_eq!(encoded.msgpack, b"\x81\xa1n\x94\xcc\xc8\xa30.1\xc0\xd4\x00\x00");
        assert_eq!(decode(&block(), Some(encoded)), Ok(value));
    }

    #[test]
    fn an_unknown_that_is_known_not_to_be_null_is_unknown() {
        let msgpack = b"\x81\xa1n\xc7\x03\x0c\x81\x01\xc2".to_vec();
        let value = decode(&block(), Some(DynamicValue { msgpack, json: Vec::new() }));
        assert_eq!(value, Ok(Value::object([("n", Value::Unknown)])));
    }

    #[test]
    fn a_value_that_breaks_off_is_an_error() {
        let msgpack = b"\x81\xa1n\xdd\xff\xff\xff\xff".to_vec();
        assert!(decode(&block(), Some(DynamicValue { msgpack, json: Vec::new() })).is_err());
    }
}
