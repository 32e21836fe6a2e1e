//! From a table to its schema, whose descriptions are also the reference.

use std::fmt::Write;

use pvelink_tfplugin::{Attribute, Block, Nested, Type, Value};

use super::field::{Codec, Field, Rule, Trait, Unset, is_derived};
use super::group::Group;

impl Group {
    pub fn block(&self) -> Block {
        let nested = |group: &Self| Nested {
            max_items: group.most,
            ..Nested::new(group.nesting, group.block())
        };
        Block {
            attributes: self.fields.iter().map(|f| (f.name.clone(), f.attribute())).collect(),
            blocks: self.groups.iter().map(|group| (group.name.clone(), nested(group))).collect(),
            deprecated: self.is_deprecated,
            ..Block::new(self.about)
        }
    }
}

impl Field {
    fn attribute(&self) -> Attribute {
        let kind = match &self.codec {
            Codec::Text | Codec::TextOr(_) | Codec::Mac | Codec::Switch { .. } => Type::String,
            Codec::Int | Codec::Count | Codec::Signed | Codec::Rate => Type::Number,
            Codec::Flag | Codec::Word(_) => Type::Bool,
            Codec::Other(kind) => kind.clone(),
        };
        Attribute {
            sensitive: self.has(Trait::Sensitive),
            deprecated: self.has(Trait::Deprecated),
            ..Attribute::new(kind, self.mode, self.description())
        }
    }

    fn is_inherited(&self) -> bool {
        !self.is_computed()
            && self.target.as_ref().is_some_and(|(key, _)| key != "name" && !is_derived(key))
    }

    fn description(&self) -> String {
        let mut text = self.about.to_owned();
        let _ = match self.rule {
            Rule::OneOf(words) => write!(text, " One of `{}`.", words.join("`, `")),
            Rule::Between(least, most) => write!(text, " From {least} to {most}."),
            Rule::Any | Rule::Passes(_) => Ok(()),
        };
        let _ = match &self.unset {
            Unset::Default(Value::Bool(flag)) => write!(text, " Default: `{flag}`."),
            Unset::Default(Value::Number(number)) => write!(text, " Default: `{number}`."),
            Unset::Default(Value::String(word)) if !word.is_empty() => {
                write!(text, " Default: `{word}`.")
            }
            Unset::Inherit | Unset::Keep if self.is_inherited() => {
                write!(text, " If unset, a clone keeps its template's.")
            }
            _ => Ok(()),
        };
        if let Some(sibling) = self.yields_to {
            let _ = write!(text, " Not with `{sibling}`.");
        }
        if self.has(Trait::Replaces) {
            text += " A change replaces the guest.";
        }
        let _ = match self.target.as_ref().map(|(key, part)| (key.as_str(), *part)) {
            Some((key, part)) if is_derived(key) || is_derived(part) => Ok(()),
            Some(("", "")) | None => Ok(()),
            Some(("", name) | (name, "")) => write!(text, " Proxmox: `{name}`."),
            Some((key, part)) => write!(text, " Proxmox: `{part}` of `{key}`."),
        };
        text
    }
}
