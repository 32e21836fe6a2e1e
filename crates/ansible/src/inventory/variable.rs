//! Host variables, marked where needed so that Ansible does not evaluate them as Jinja templates.

use std::fmt::{Display, Write};

use pvelink_model::text::listed;
use serde::{Serialize, Serializer};

/// It serializes as the JSON of a script inventory, which AWX's API takes too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Variable {
    #[serde(serialize_with = "serialize_text")]
    Text(String),
    Number(u32),
    Bool(bool),
    List(Vec<Variable>),
}

/// Jinja's delimiters all start with a brace, unless a `#jinja2:` line picks others.
///
/// Other text is left unmarked, because since 2.19 Ansible reads `!unsafe "12"` as a number.
fn could_be_template(text: &str) -> bool {
    text.contains(['{', '#'])
}

impl Variable {
    pub fn text(text: impl Display) -> Self {
        Self::Text(text.to_string())
    }

    /// The value on one line. In YAML only the `!unsafe` tag stops templating; JSON's wrapper does
    /// not.
    pub(super) fn yaml(&self) -> String {
        match self {
            Self::Text(text) if could_be_template(text) => format!("!unsafe {}", yaml_string(text)),
            Self::Text(text) => yaml_string(text),
            Self::Number(number) => number.to_string(),
            Self::Bool(value) => value.to_string(),
            Self::List(items) => format!("[{}]", listed(items.iter().map(Self::yaml))),
        }
    }
}

/// A quoted string in ASCII, since YAML forbids some characters and reads others as line ends.
pub(super) fn yaml_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' | '\n' | '\t' => write!(quoted, "{}", c.escape_default()),
            ' '..='~' => quoted.write_char(c),
            '\0'..='\u{ffff}' => write!(quoted, "\\u{:04x}", u32::from(c)),
            _ => write!(quoted, "\\U{:08x}", u32::from(c)),
        };
    }
    quoted + "\""
}

fn serialize_text<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    if could_be_template(text) {
        return serializer.collect_map([("__ansible_unsafe", text)]);
    }
    serializer.serialize_str(text)
}
