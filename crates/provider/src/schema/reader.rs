//! Reading and writing the attributes of a configuration, a plan or a state.

use std::collections::BTreeMap;
use std::ops::Index;
use std::str::FromStr;

use pvelink_tfplugin::{Type, Value};

use super::{AttributeName, Issue};

/// An attribute that an old state lacks is null, and every attribute of an unknown block is unknown.
impl Index<AttributeName> for Value {
    type Output = Self;

    fn index(&self, name: AttributeName) -> &Self {
        match self {
            Self::Map(entries) => entries.get(name.as_str()).unwrap_or(&Self::Null),
            Self::Unknown => self,
            _ => &Self::Null,
        }
    }
}

/// The attributes of one block, as Rust types. An unknown value counts as unset, and a parse error
/// names its attribute and points at it.
pub trait Attributes: Index<AttributeName, Output = Value> {
    /// Whether the attribute is there at all, even as null. States of other releases differ in this.
    fn has(&self, name: AttributeName) -> bool;

    /// Adds the attribute if it is missing. A value that is not a block becomes an empty one first.
    fn entry(&mut self, name: AttributeName) -> &mut Value;

    fn set(&mut self, name: AttributeName, value: impl Into<Value>) {
        *self.entry(name) = value.into();
    }

    fn set_all(&mut self, values: impl IntoIterator<Item = (AttributeName, Value)>) {
        values.into_iter().for_each(|(name, value)| self.set(name, value));
    }

    fn is_true(&self, name: AttributeName) -> bool {
        self[name] == Value::Bool(true)
    }

    fn is_false(&self, name: AttributeName) -> bool {
        self[name] == Value::Bool(false)
    }

    /// Empty if it is unset.
    fn text(&self, name: AttributeName) -> &str {
        self[name].as_str().unwrap_or_default()
    }

    /// The strings of a list or a set.
    fn texts(&self, name: AttributeName) -> impl Iterator<Item = &str> {
        self[name].items().iter().filter_map(Value::as_str)
    }

    /// For a value that has been validated. `None` if it is empty, not above 0, or invalid.
    fn get<T: FromStr>(&self, name: AttributeName) -> Option<T> {
        let number = self[name].as_i64().filter(|number| *number > 0).map(|it| it.to_string());
        number.as_deref().or(Some(self.text(name)).filter(|text| !text.is_empty()))?.parse().ok()
    }

    /// Parses a string or a number. An empty string counts as unset, since modules default to `""`.
    fn optional<T, E: Into<Issue>>(
        &self,
        name: AttributeName,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Issue> {
        if self[name].as_str() == Some("") { Ok(None) } else { Ok(self.each(name, parse)?.pop()) }
    }

    fn required<T, E: Into<Issue>>(
        &self,
        name: AttributeName,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, Issue> {
        self.optional(name, parse)?
            .ok_or_else(|| Issue::error(format!("`{name}` is empty")).at(name))
    }

    /// Parses each item of a list, or a single value as a list of one. Empty strings are parsed too.
    fn each<T, E: Into<Issue>>(
        &self,
        name: AttributeName,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, Issue> {
        let items = match &self[name] {
            Value::Null => &[],
            Value::List(items) => &items[..],
            single => std::slice::from_ref(single),
        };
        let parse = |item: &Value| {
            let text = Type::String.conform(item.clone());
            let null = || {
                Issue::error(format!("`{name}` holds a null"))
                    .fix("wrap the list in compact()")
                    .at(name)
            };
            parse(text.as_str().ok_or_else(null)?).map_err(|why| name.invalid(why))
        };
        items.iter().filter(|item| !item.is_unknown()).map(parse).collect()
    }
}

impl Attributes for Value {
    fn has(&self, name: AttributeName) -> bool {
        matches!(self, Self::Map(entries) if entries.contains_key(name.as_str()))
    }

    fn entry(&mut self, name: AttributeName) -> &mut Value {
        if !matches!(self, Self::Map(_)) {
            *self = Self::Map(BTreeMap::new());
        }
        let Self::Map(entries) = self else { unreachable!() };
        entries.entry(name.into()).or_default()
    }
}

impl AttributeName {
    /// An error that names this top-level attribute and points at it.
    pub fn invalid(self, why: impl Into<Issue>) -> Issue {
        why.into().prefixed(&format!("`{self}`: ")).at(self)
    }
}

/// Whether `value` is null or its type's zero. Telmate's states use the two alike.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Number(number) => *number == 0.0,
        Value::String(text) => text.trim().is_empty(),
        Value::List(items) => items.is_empty(),
        _ => false,
    }
}

/// Whether `value` is known, and neither null nor zero.
pub fn is_set(value: &Value) -> bool {
    !is_zero(value) && !value.is_unknown()
}

/// Null for an empty string, to match a configuration that leaves the attribute out.
pub fn non_empty(text: &str) -> Value {
    Some(text).filter(|text| !text.is_empty()).into()
}

/// A list of one block.
pub fn single_block(attributes: impl IntoIterator<Item = (AttributeName, Value)>) -> Value {
    Value::List(vec![Value::object(attributes)])
}
