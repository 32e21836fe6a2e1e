//! The plan and the refresh of a resource whose attributes are all at its top level.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use pvelink_tfplugin::{Mode, Plan, Value};

use super::{
    AttributeFlag, AttributeName, AttributeRule, AttributeSpec, Attributes, BlockFlag, BlockSpec,
    Issue, Unset, non_empty,
};

/// For [`AttributeSpec::canonical`]: the value must parse as a `T`, which also spells it.
pub fn canonical_as<T: FromStr<Err: Into<Issue>> + Display>(text: &str) -> Result<String, Issue> {
    text.parse::<T>().map(|parsed| parsed.to_string()).map_err(Into::into)
}

impl AttributeSpec {
    /// This attribute of `block`, in the one spelling that all its equivalents share. An optional
    /// value that is empty becomes null.
    pub(super) fn canonicalize(&self, block: &Value) -> Result<Value, Issue> {
        let spell = |text: &str| match self.rule {
            AttributeRule::Canonical(spell) => spell(text),
            _ => Ok(text.to_owned()),
        };
        let is_optional = self.mode != Mode::Required;
        Ok(match &block[self.name] {
            value if !value.is_wholly_known() => Value::Unknown,
            Value::String(text) if text.is_empty() && is_optional => Value::Null,
            Value::List(items) if items.is_empty() && is_optional => Value::Null,
            Value::String(_) => non_empty(&block.each(self.name, spell)?.concat()),
            Value::List(_) => {
                BTreeSet::from_iter(block.each(self.name, spell)?).into_iter().collect()
            }
            other => other.clone(),
        })
    }

    /// Whether two blocks have equivalent values for this attribute.
    fn is_equivalent(&self, one: &Value, other: &Value) -> bool {
        let pair = self.canonicalize(one).ok().zip(self.canonicalize(other).ok());
        pair.is_some_and(|(one, other)| one == other && !one.is_unknown())
    }
}

impl BlockSpec {
    /// `value` in Proxmox's spelling. An invalid attribute stays as it is, since what someone else
    /// has stored in Proxmox need not pass our checks.
    pub fn canonicalize(&self, value: &Value) -> Value {
        let canonical =
            |it: &AttributeSpec| it.canonicalize(value).unwrap_or(value[it.name].clone());
        Value::object(self.attributes.iter().map(|it| (it.name, canonical(it))))
    }

    /// `stored`, updated with the attributes that `found` has. Another spelling is not drift.
    pub fn refresh(&self, stored: &Value, found: &Value) -> Value {
        let mut value = stored.clone();
        for attribute in self.attributes.iter().filter(|it| found.has(it.name)) {
            if !attribute.is_equivalent(found, stored) {
                value.set(attribute.name, found[attribute.name].clone());
            }
        }
        value
    }

    /// Applies defaults, keeps stored values that are equivalent, and lists what forces a
    /// replacement. Computed attributes are unknown in a new resource, and else stay as stored.
    pub fn plan(&self, config: &Value, prior: &Value) -> Plan {
        let (mut value, mut replace) = (config.clone(), Vec::new());
        for attribute in &self.attributes {
            let name = attribute.name;
            value.set(name, self.or_default(config, name).clone());
            let is_result = attribute.mode == Mode::Computed
                || attribute.unset == Unset::Keep && config[name].is_null();
            if prior.is_null() {
                if is_result {
                    value.set(name, Value::Unknown);
                }
            } else if is_result || attribute.is_equivalent(&value, prior) {
                if self.may_plan(name, config, prior, &prior[name]) {
                    value.set(name, prior[name].clone());
                }
            } else if attribute.has(AttributeFlag::Replaces) {
                replace.push(name.into());
            }
        }
        Plan { state: value.into(), replace }
    }

    /// Whether Terraform accepts `planned` for an attribute. A plan may differ from the
    /// configuration only by filling in a computed null, or by keeping one non-null value for another.
    fn may_plan(
        &self,
        name: AttributeName,
        config: &Value,
        prior: &Value,
        planned: &Value,
    ) -> bool {
        self.has(BlockFlag::LegacyTypeSystem)
            || *planned == config[name]
            || match config[name] {
                Value::Null => self.attribute(name).is_some_and(AttributeSpec::is_computed),
                _ => *planned == prior[name] && !planned.is_null(),
            }
    }
}
