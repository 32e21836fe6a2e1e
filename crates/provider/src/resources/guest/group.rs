//! The vocabulary of the tables: a block, and the device that it stands for.

use pvelink_tfplugin::{Nesting, Value};

use super::field::{Field, Unset};

/// How a block names its config key.
#[derive(Clone, Debug)]
pub enum Key {
    Fixed(String),
    /// This prefix, and the block's `id`.
    ById(&'static str),
    /// This prefix, and the block's place in its list.
    ByPosition(&'static str),
    /// The block's `slot`, after its `type` if the slot is a number.
    BySlot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Anything but a drive.
    Setting,
    Disk,
    Passthrough,
    Cdrom,
    CloudInit,
    Ignored,
}

/// What a block declares, given its attributes. `None` if it only holds other blocks.
pub type KindOf = fn(&Value) -> Option<Kind>;

#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub fields: Vec<Field>,
    pub groups: Vec<Group>,
    pub device: Option<(Key, KindOf)>,
    pub nesting: Nesting,
    /// Whether the stored block stays when the configuration has none.
    pub is_kept: bool,
    pub is_deprecated: bool,
    /// 0 for any number.
    pub(super) most: u32,
    pub(super) about: &'static str,
}

/// A block that may be given once.
pub fn group(name: impl Into<String>, about: &'static str) -> Group {
    Group {
        name: name.into(),
        fields: Vec::new(),
        groups: Vec::new(),
        device: None,
        nesting: Nesting::List,
        is_kept: false,
        is_deprecated: false,
        most: 1,
        about,
    }
}

impl Group {
    /// Adds `fields`, each in place of any other of its name.
    pub fn fields(mut self, fields: impl IntoIterator<Item = Field>) -> Self {
        for field in fields {
            self.fields.retain(|it| it.name != field.name);
            self.fields.push(field);
        }
        self
    }

    pub fn groups(mut self, groups: impl IntoIterator<Item = Self>) -> Self {
        for group in groups {
            self.groups.retain(|it| it.name != group.name);
            self.groups.push(group);
        }
        self
    }

    pub fn device(self, key: Key) -> Self {
        self.drive(key, |_| Some(Kind::Setting))
    }

    pub fn drive(self, key: Key, kind: KindOf) -> Self {
        Self { device: Some((key, kind)), ..self }
    }

    pub fn repeated(self, nesting: Nesting, most: u32) -> Self {
        Self { nesting, most, ..self }
    }

    pub fn kept(self) -> Self {
        Self { is_kept: true, ..self }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// An attribute, or its default where an import or an older state has left it null.
    pub fn argument<'a>(&'a self, value: &'a Value, name: &str) -> &'a Value {
        match (&value[name], self.field(name).map(|field| &field.unset)) {
            (Value::Null, Some(Unset::Default(default))) => default,
            (given, _) => given,
        }
    }

    pub fn is_on(&self, value: &Value, name: &str) -> bool {
        self.argument(value, name).as_bool().unwrap_or(false)
    }
}
