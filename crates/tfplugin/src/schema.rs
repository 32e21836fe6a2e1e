//! Schemas: the attributes and blocks that a configuration may hold.

use std::collections::BTreeMap;

use crate::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    Number,
    String,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Object(BTreeMap<String, Type>),
}

impl Type {
    pub fn list(item: Self) -> Self {
        Self::List(Box::new(item))
    }

    pub fn set(item: Self) -> Self {
        Self::Set(Box::new(item))
    }

    pub fn map(item: Self) -> Self {
        Self::Map(Box::new(item))
    }

    pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Object(fields.into_iter().map(|(name, kind)| (name.to_owned(), kind)).collect())
    }

    /// Converts as Terraform would, such as `"2"` to 2. What cannot be converted becomes null.
    pub fn conform(&self, value: Value) -> Value {
        match (self, value) {
            (_, same @ Value::Unknown)
            | (Self::Bool, same @ Value::Bool(_))
            | (Self::Number, same @ Value::Number(_))
            | (Self::String, same @ Value::String(_)) => same,
            (Self::Bool, Value::String(text)) => text.parse::<bool>().ok().into(),
            (Self::Number, Value::String(text)) => {
                text.parse::<f64>().ok().filter(|number| number.is_finite()).into()
            }
            (Self::String, Value::Bool(value)) => value.to_string().into(),
            (Self::String, Value::Number(number)) => number.to_string().into(),
            (Self::List(kind) | Self::Set(kind), Value::List(items)) => {
                items.into_iter().map(|item| kind.conform(item)).collect()
            }
            (Self::Map(kind), Value::Map(entries)) => {
                Value::object(entries.into_iter().map(|(key, value)| (key, kind.conform(value))))
            }
            (Self::Object(fields), Value::Map(mut entries)) => {
                Value::object(fields.iter().map(|(name, kind)| {
                    (name, kind.conform(entries.remove(name).unwrap_or_default()))
                }))
            }
            _ => Value::Null,
        }
    }
}

/// Who gives an attribute its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Required,
    Optional,
    Computed,
    OptionalComputed,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub kind: Type,
    pub mode: Mode,
    pub description: String,
    pub sensitive: bool,
    pub deprecated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    /// An object, or null.
    Single,
    List,
    Set,
}

/// A block within a block.
#[derive(Clone, Debug)]
pub struct NestedBlock {
    pub block: Block,
    pub nesting: Nesting,
    /// 0 for no limit.
    pub max_items: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub description: String,
    pub deprecated: bool,
    pub attributes: BTreeMap<String, Attribute>,
    pub blocks: BTreeMap<String, NestedBlock>,
}

impl Block {
    /// Gives `value` this shape: unknown keys are dropped, missing attributes become null, and
    /// missing lists of blocks become empty. Every value that is sent or received passes through here.
    pub fn conform(&self, value: Value) -> Value {
        let mut given = match value {
            Value::Map(entries) => entries,
            Value::Unknown => return Value::Unknown,
            _ => return Value::Null,
        };
        let mut take = |name: &String| given.remove(name).unwrap_or_default();
        let mut entries = BTreeMap::new();
        for (name, attribute) in &self.attributes {
            entries.insert(name.clone(), attribute.kind.conform(take(name)));
        }
        for (name, NestedBlock { block, nesting, .. }) in &self.blocks {
            let value = match (nesting, take(name)) {
                (Nesting::Single, value) => block.conform(value),
                (_, Value::Unknown) => Value::Unknown,
                (_, Value::List(items)) => {
                    let items = items.into_iter().map(|item| block.conform(item));
                    items.filter(|item| !item.is_null()).collect()
                }
                _ => Value::List(Vec::new()),
            };
            entries.insert(name.clone(), value);
        }
        Value::Map(entries)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    impl Block {
        pub(crate) fn of<const A: usize, const B: usize>(
            attributes: [(&str, Type); A],
            blocks: [(&str, Nesting, &Self); B],
        ) -> Self {
            let attribute = |(name, kind): (&str, Type)| {
                let (mode, description) = (Mode::Optional, String::new());
                (
                    name.into(),
                    Attribute { kind, mode, description, sensitive: false, deprecated: false },
                )
            };
            let block = |(name, nesting, block): (&str, Nesting, &Self)| {
                (name.into(), NestedBlock { block: block.clone(), nesting, max_items: 0 })
            };
            let (attributes, blocks) = (attributes.map(attribute).into(), blocks.map(block).into());
            Self { attributes, blocks, ..Self::default() }
        }
    }

    #[test]
    fn a_state_from_another_version_takes_the_shape_of_this_one() {
        let disk = &Block::of([("slot", Type::String)], []);
        let block = Block::of(
            [("cores", Type::Number), ("added", Type::Bool)],
            [
                ("disk", Nesting::List, disk),
                ("cpu", Nesting::List, disk),
                ("timeouts", Nesting::Single, disk),
            ],
        );
        let stored = json!({"cores": "2", "gone": 1, "cpu": "host", "disk": [{"slot": 0}, null]});
        let shaped = json!({"cores": 2, "added": null, "cpu": [], "disk": [{"slot": "0"}], "timeouts": null});
        assert_eq!(block.conform(stored.into()), shaped.into());
    }
}
