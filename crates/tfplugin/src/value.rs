//! A configuration, plan or state, or any part of one.

use std::collections::BTreeMap;

/// It cannot be indexed by a string, since a misspelt name would then read as null.
///
/// There is no `Display`, and `Debug` is for tests: a value may hold a secret.
#[derive(Clone, Debug, Default, PartialEq, derive_more::From)]
pub enum Value {
    #[default]
    Null,
    /// Known only after apply.
    Unknown,
    #[from]
    Bool(bool),
    #[from(f64, i32, u8, u16, u32)]
    Number(f64),
    #[from(String, &str)]
    String(String),
    /// A list or a set, of values or of blocks.
    List(Vec<Value>),
    /// A map, an object or a block.
    Map(BTreeMap<String, Value>),
}

impl Value {
    pub fn object<K: Into<String>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }

    /// Whether no part of it is unknown.
    pub fn is_wholly_known(&self) -> bool {
        match self {
            Self::Unknown => false,
            Self::List(items) => items.iter().all(Self::is_wholly_known),
            Self::Map(entries) => entries.values().all(Self::is_wholly_known),
            _ => true,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    pub fn as_f64(&self) -> Option<f64> {
        if let Self::Number(value) = self { Some(*value) } else { None }
    }

    /// The number, if it is whole and small enough to be exact.
    #[expect(clippy::cast_possible_truncation, reason = "checked")]
    pub fn as_i64(&self) -> Option<i64> {
        let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() <= 2f64.powi(53);
        self.as_f64().filter(is_exact).map(|number| number as i64)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(value) = self { Some(value) } else { None }
    }

    /// Empty unless this is a list.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// The first item of a list, or null. Of an unknown list it is unknown.
    pub fn first(&self) -> &Self {
        self.items().first().unwrap_or(if self.is_unknown() { self } else { &Self::Null })
    }

    /// Empty unless this is a map.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let entries = if let Self::Map(entries) = self { Some(entries) } else { None };
        entries.into_iter().flatten().map(|(key, value)| (key.as_str(), value))
    }

    /// Empty unless this is a list.
    pub fn items_mut(&mut self) -> &mut [Self] {
        if let Self::List(items) = self { items } else { &mut [] }
    }

    pub(crate) fn forget_unknowns(&mut self) {
        match self {
            Self::Unknown => *self = Self::Null,
            Self::List(items) => items.iter_mut().for_each(Self::forget_unknowns),
            Self::Map(entries) => entries.values_mut().for_each(Self::forget_unknowns),
            _ => {}
        }
    }
}

impl From<i64> for Value {
    #[expect(clippy::cast_precision_loss, reason = "exact up to 2^53")]
    fn from(value: i64) -> Self {
        Self::Number(value as f64)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Collects into a list.
impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => value.into(),
            Json::Number(number) => number.as_f64().into(),
            Json::String(text) => text.into(),
            Json::Array(items) => items.into_iter().collect(),
            Json::Object(entries) => {
                Self::object(entries.into_iter().map(|(key, value)| (key, value.into())))
            }
        }
    }
}
