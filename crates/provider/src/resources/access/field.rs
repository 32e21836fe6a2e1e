//! A flat resource's attributes as a table, from which schema, checks and plan follow.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use pvelink_tfplugin::{Attribute, Block, Call, Diagnostic, Mode, Path, Type, Value};

/// Checks a text, or each item of a set, and gives the spelling that Proxmox would give back.
pub type Spelling = fn(&str) -> Result<String, String>;

/// The spelling of a text that must be a `T`.
pub fn as_a<T: FromStr<Err: Display> + Display>(text: &str) -> Result<String, String> {
    text.parse::<T>().map(|parsed| parsed.to_string()).map_err(|why| why.to_string())
}

pub struct Field {
    name: &'static str,
    attribute: Attribute,
    spelling: Spelling,
    default: Value,
    is_key: bool,
}

impl Field {
    pub fn new(name: &'static str, kind: Type, mode: Mode, description: &str) -> Self {
        let attribute = Attribute::new(kind, mode, description);
        Self { name, attribute, spelling: as_a::<String>, default: Value::Null, is_key: false }
    }

    pub fn text(name: &'static str, mode: Mode, description: &str) -> Self {
        Self::new(name, Type::String, mode, description)
    }

    pub fn switch(name: &'static str, default: bool, description: &str) -> Self {
        let description = format!("{description} Default: {default}.");
        Self::new(name, Type::Bool, Mode::OptionalComputed, &description).or(default)
    }

    pub fn spelt(self, spelling: Spelling) -> Self {
        Self { spelling, ..self }
    }

    pub fn or(self, default: impl Into<Value>) -> Self {
        Self { default: default.into(), ..self }
    }

    /// A part of the id, so a change replaces the resource.
    pub fn key(mut self) -> Self {
        self.attribute.description += " A change replaces the resource.";
        Self { is_key: true, ..self }
    }

    pub fn sensitive(mut self) -> Self {
        self.attribute.sensitive = true;
        self
    }

    /// One value for all that mean the same. What is empty and optional is null.
    fn canonical(&self, value: &Value) -> Result<Value, Diagnostic> {
        let spelt = |item: &Value| {
            let text = item.as_str().ok_or("it holds a null\nfix: wrap the list in compact()")?;
            (self.spelling)(text)
        };
        let is_required = self.attribute.mode == Mode::Required;
        let canonical = match value {
            _ if !value.is_wholly_known() => Ok(Value::Unknown),
            Value::String(text) if text.is_empty() && !is_required => Ok(Value::Null),
            Value::String(_) => {
                spelt(value).map(|text| Some(text).filter(|it| !it.is_empty()).into())
            }
            Value::List(items) if items.is_empty() && !is_required => Ok(Value::Null),
            Value::List(items) => {
                items.iter().map(spelt).collect::<Result<BTreeSet<_>, _>>().map(Value::from_iter)
            }
            other => Ok(other.clone()),
        };
        canonical.map_err(|why| blame(self.name, why))
    }

    fn means_the_same(&self, one: &Value, other: &Value) -> bool {
        let pair = self.canonical(one).ok().zip(self.canonical(other).ok());
        pair.is_some_and(|(one, other)| one == other && !one.is_unknown())
    }
}

pub struct Fields(pub Vec<Field>);

impl Fields {
    pub fn block(&self, description: &str) -> Block {
        let add =
            |block: Block, field: &Field| block.attribute(field.name, field.attribute.clone());
        self.0.iter().fold(Block::new(description), add)
    }

    pub fn validate(&self, config: &Value, call: &Call) {
        for field in &self.0 {
            call.check(field.canonical(&config[field.name]));
        }
    }

    /// `value` in Proxmox's spelling. What someone else has stored there need not pass our checks.
    pub fn canonical(&self, value: &Value) -> Value {
        Value::object(self.0.iter().map(|field| {
            let given = &value[field.name];
            (field.name, field.canonical(given).unwrap_or_else(|_| given.clone()))
        }))
    }

    /// `stored` with what was `found` laid over it. A mere difference in spelling is no drift.
    pub fn refreshed(&self, stored: &Value, found: &Value) -> Value {
        let mut value = stored.clone();
        for (name, found) in found.entries() {
            let field = self.0.iter().find(|field| field.name == name);
            if !field.is_some_and(|field| field.means_the_same(found, &stored[name])) {
                value.set(name, found.clone());
            }
        }
        value
    }

    /// The planned value, and the attributes that force a replacement.
    pub fn plan(&self, config: &Value, prior: &Value) -> (Value, Vec<Path>) {
        let (mut planned, mut replace) = (config.clone(), Vec::new());
        for field in &self.0 {
            let (given, before) = (&config[field.name], &prior[field.name]);
            let wanted = if given.is_null() { &field.default } else { given };
            let is_computed = field.attribute.mode == Mode::Computed;
            let value = if prior.is_null() {
                if is_computed { &Value::Unknown } else { wanted }
            } else if is_computed || field.means_the_same(wanted, before) {
                before
            } else {
                replace.extend(field.is_key.then(|| field.name.into()));
                wanted
            };
            planned.set(field.name, value.clone());
        }
        (planned, replace)
    }
}

pub fn blame(name: &str, why: impl Display) -> Diagnostic {
    Diagnostic::error(format!("`{name}`: {why}")).at(name)
}

/// Empty if it is unset.
pub fn text(value: &Value, name: &str) -> String {
    value[name].as_str().unwrap_or_default().to_owned()
}

pub fn parsed<T: FromStr<Err: Display>>(value: &Value, name: &str) -> Result<T, Diagnostic> {
    text(value, name).parse().map_err(|why| blame(name, why))
}

pub fn is_on(value: &Value, name: &str) -> bool {
    value[name] == Value::Bool(true)
}

/// Null for an empty text, as a configuration that leaves it out has it.
pub fn shown(text: &str) -> Value {
    Some(text).filter(|text| !text.is_empty()).into()
}
