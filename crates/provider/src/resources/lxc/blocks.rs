//! The resource and its blocks, each by the config key that it stands for.

use pvelink_cluster::guest::lxc::setting;
use pvelink_tfplugin::{Nesting, Path, Value};

use super::table::CONTAINER;
use crate::resources::guest::field::{Codec, Field, Unset, is_zero};
use crate::resources::guest::group::Group;

#[derive(Clone)]
pub struct Item<'a> {
    pub group: &'static Group,
    /// Empty for the resource itself.
    pub key: String,
    pub value: &'a Value,
    pub path: Path,
}

/// A config key, and its part. An empty part is the whole key.
pub type Target<'a> = (&'a str, &'static str);

/// The kinds of block that stand for a config key.
pub fn devices() -> impl Iterator<Item = &'static Group> {
    CONTAINER.groups.iter().filter(|group| group.nesting != Nesting::Single)
}

pub fn root(value: &Value) -> Item<'_> {
    Item { group: &CONTAINER, key: String::new(), value, path: Path::default() }
}

pub fn blocks<'a>(value: &'a Value, group: &'static Group) -> Vec<Item<'a>> {
    let item = |(index, block): (usize, &'a Value)| {
        let key = match group.name.as_str() {
            "network" => {
                block["id"].as_i64().map_or(format!("net{index}"), |id| format!("net{id}"))
            }
            "mountpoint" => {
                block["slot"].as_i64().map_or("mp?".to_owned(), |slot| format!("mp{slot}"))
            }
            name => name.to_owned(),
        };
        let path = Path::from(group.name.as_str());
        let path = if group.nesting == Nesting::List { path.index(index) } else { path };
        Item { group, key, value: block, path }
    };
    value[group.name.as_str()].items().iter().enumerate().map(item).collect()
}

/// The resource, and then all its devices.
pub fn items(value: &Value) -> Vec<Item<'_>> {
    std::iter::once(root(value)).chain(devices().flat_map(|group| blocks(value, group))).collect()
}

impl<'a> Item<'a> {
    pub fn get(&self, field: &Field) -> &'a Value {
        &self.value[field.name.as_str()]
    }

    /// `None` for an attribute that only the provider reads.
    pub fn target(&self, field: &'static Field) -> Option<Target<'_>> {
        let (key, part) = field.target.as_ref()?;
        Some((if key.is_empty() { &self.key } else { key }, part))
    }

    pub fn path_of(&self, name: &str) -> Path {
        if self.group.nesting == Nesting::Set {
            self.path.clone()
        } else {
            self.path.attribute(name)
        }
    }

    /// The same device in `prior`. A mount point at another path may be about another volume.
    pub fn stored_in<'b>(&self, prior: &'b Value) -> Option<&'b Value> {
        let is_same = |it: &Item| it.key == self.key && it.value["mp"] == self.value["mp"];
        items(prior).into_iter().find(is_same).map(|it| it.value).filter(|it| !it.is_null())
    }

    /// Its attributes, each as `value` gives it.
    pub fn map(&self, mut value: impl FnMut(&'static Field) -> Value) -> Value {
        Value::object(self.group.fields.iter().map(|field| (&field.name, value(field))))
    }
}

/// Whether false differs from leaving it out, where Proxmox or the file system decides.
pub fn has_three_states(field: &Field) -> bool {
    field.codec == Codec::Flag && field.unset == Unset::Inherit
}

/// As Proxmox spells it. A token may write `nesting=1`, but not even `fuse=0` beside it.
pub fn encode(field: &Field, value: &Value) -> String {
    let is_part = field.target.as_ref().is_some_and(|(_, part)| !part.is_empty());
    if value.is_null() || is_part && is_zero(value) && !has_three_states(field) {
        return String::new();
    }
    field.encode(value)
}

/// Whether two spellings mean the same, or `found` is what comes of `wanted`.
pub fn means((key, part): Target, wanted: &str, found: &str) -> bool {
    let state = |text: &str| text.replace("enabled", "started");
    setting::satisfies(key, part, wanted, found)
        || key == "@ha-state" && state(wanted) == state(found)
}
