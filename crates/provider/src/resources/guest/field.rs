//! The vocabulary of the tables: an attribute, with all that is to be said about it.

use std::str::FromStr;

use pvelink_model::property::is_on;
use pvelink_tfplugin::{Mode, Type, Value};

/// How a value is spelled in Proxmox, where an empty text stands for "absent".
#[derive(Clone, Debug, PartialEq)]
pub enum Codec {
    Text,
    /// Text, with a word that means none.
    TextOr(&'static str),
    /// Read back in lower case, as Telmate does.
    Mac,
    Int,
    /// A whole number, where 0 or less means none.
    Count,
    /// A whole number, where -1 means none.
    Signed,
    /// A number, where 0 means none.
    Rate,
    Flag,
    /// True is this word, and false is none.
    Word(&'static str),
    /// A string that spells a boolean in any of Telmate's ways. Its `0` asks for nothing.
    Switch {
        on: &'static str,
        off: &'static str,
    },
    /// Never sent to Proxmox as it is.
    Other(Type),
}

/// What it means when the configuration leaves an attribute out.
#[derive(Clone, Debug, PartialEq)]
pub enum Unset {
    /// This value, whatever the template has.
    Default(Value),
    /// None, whatever the template has.
    Clear,
    /// The template's value stays. One that was declared is removed.
    Inherit,
    /// Whatever is there stays.
    Keep,
    /// It is one of several ways to say the same, and says nothing.
    Alternative,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trait {
    Deprecated,
    Sensitive,
    /// A change replaces the VM.
    Replaces,
    /// An empty text asks for none, and is not the same as leaving the attribute out.
    BlankClears,
    /// It describes a volume, so a stored value does not outlast a move.
    OfVolume,
    /// A refresh reads it from the state, so it has to be stored even after an import.
    GuidesRefresh,
    /// It applies only to a `disk` whose slot is a number.
    Numbered,
    /// It applies only to a `disk` whose slot is a name.
    Named,
}

/// Says what is wrong with a value that is known and not blank.
pub type Check = fn(&str) -> Result<(), String>;

#[derive(Clone, Debug)]
pub enum Rule {
    Any,
    OneOf(&'static [&'static str]),
    Between(i64, i64),
    Passes(Check),
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub codec: Codec,
    pub mode: Mode,
    pub unset: Unset,
    /// The config key and its part. An empty key is that of the block's device.
    pub target: Option<(String, &'static str)>,
    pub rule: Rule,
    /// A sibling that says the same in another way. Both may not be set.
    pub yields_to: Option<&'static str>,
    traits: Vec<Trait>,
    pub(super) about: &'static str,
}

/// An optional attribute that only the provider reads, until it is given a key or a part.
pub fn field(name: impl Into<String>, codec: Codec, about: &'static str) -> Field {
    Field {
        name: name.into(),
        codec,
        mode: Mode::Optional,
        unset: Unset::Clear,
        target: None,
        rule: Rule::Any,
        yields_to: None,
        traits: Vec::new(),
        about,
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

/// A text or a number as a `T`. `None` if it is unset, unknown, or has failed validation.
pub fn parsed<T: FromStr>(value: &Value) -> Option<T> {
    let number = value.as_i64().filter(|number| *number > 0).map(|number| number.to_string());
    number.as_deref().or(value.as_str().filter(|text| !text.is_empty()))?.parse().ok()
}

impl Field {
    pub fn key(self, key: &str) -> Self {
        self.key_part(key, "")
    }

    pub fn part(self, part: &'static str) -> Self {
        self.key_part("", part)
    }

    pub fn key_part(self, key: &str, part: &'static str) -> Self {
        Self { target: Some((key.to_owned(), part)), ..self }
    }

    pub fn renamed(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub fn default(self, value: impl Into<Value>) -> Self {
        self.unset(Unset::Default(value.into()))
    }

    pub fn unset(self, unset: Unset) -> Self {
        Self { unset, ..self }
    }

    pub fn required(self) -> Self {
        Self { mode: Mode::Required, ..self }
    }

    pub fn computed(self) -> Self {
        Self { mode: Mode::Computed, unset: Unset::Keep, ..self }
    }

    pub fn or_computed(self) -> Self {
        Self { mode: Mode::OptionalComputed, unset: Unset::Keep, ..self }
    }

    pub fn one_of(self, words: &'static [&'static str]) -> Self {
        Self { rule: Rule::OneOf(words), ..self }
    }

    pub fn between(self, least: i64, most: i64) -> Self {
        Self { rule: Rule::Between(least, most), ..self }
    }

    pub fn check(self, check: Check) -> Self {
        Self { rule: Rule::Passes(check), ..self }
    }

    pub fn yields_to(self, sibling: &'static str) -> Self {
        Self { yields_to: Some(sibling), ..self }
    }

    pub fn with(mut self, feature: Trait) -> Self {
        self.traits.push(feature);
        self
    }

    pub fn without(mut self, feature: Trait) -> Self {
        self.traits.retain(|it| *it != feature);
        self
    }

    pub fn has(&self, feature: Trait) -> bool {
        self.traits.contains(&feature)
    }

    pub fn is_computed(&self) -> bool {
        matches!(self.mode, Mode::Computed | Mode::OptionalComputed)
    }

    /// Whether `value` says nothing, be it null or a blank that modules pass for null.
    pub fn is_unset(&self, value: &Value) -> bool {
        match (value, &self.codec) {
            (Value::Null, _) => true,
            _ if self.has(Trait::BlankClears) => false,
            (Value::String(_) | Value::List(_), _) | (_, Codec::Count) => is_zero(value),
            _ => self.unset == Unset::Alternative && is_zero(value),
        }
    }

    pub fn encode(&self, value: &Value) -> String {
        match (&self.codec, value) {
            (_, Value::Unknown) => "(unknown)".to_owned(),
            (Codec::TextOr(none), Value::String(text)) if text == none => String::new(),
            (Codec::Switch { on, off }, Value::String(text)) => match &**text {
                "true" | "1" | "on" => (*on).to_owned(),
                "false" | "ignore" => (*off).to_owned(),
                _ => String::new(),
            },
            (_, Value::String(text)) => text.clone(),
            (Codec::Count | Codec::Rate, Value::Number(number)) if *number <= 0.0 => String::new(),
            (Codec::Signed, Value::Number(number)) if *number < 0.0 => String::new(),
            (_, Value::Number(number)) => number.to_string(),
            (Codec::Word(word), Value::Bool(true)) => (*word).to_owned(),
            (Codec::Flag, Value::Bool(true)) => "1".to_owned(),
            (Codec::Flag | Codec::Int, _) => "0".to_owned(),
            _ => String::new(),
        }
    }

    pub fn decode(&self, text: &str) -> Value {
        let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
        match &self.codec {
            Codec::TextOr(none) if text.is_empty() => (*none).into(),
            Codec::Text | Codec::TextOr(_) | Codec::Other(_) => text.into(),
            Codec::Mac => text.to_lowercase().into(),
            Codec::Signed => number.unwrap_or(-1.0).into(),
            Codec::Int | Codec::Count | Codec::Rate => {
                number.unwrap_or_else(|| u8::from(is_on(text)).into()).into()
            }
            Codec::Flag => is_on(text).into(),
            Codec::Switch { .. } => is_on(text).to_string().into(),
            Codec::Word(word) => (text == *word).into(),
        }
    }
}

/// A key or part that starts with `@` is not in Proxmox's config as such. `spec` and `refresh`
/// know how it comes about.
pub fn is_derived(name: &str) -> bool {
    name.starts_with('@')
}
