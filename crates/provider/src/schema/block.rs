//! A table: the attributes and nested blocks of a resource or of one of its blocks.

use pvelink_tfplugin::{Nesting, Value};

use super::{AttributeName, AttributeSpec, KeyKind, Unset};

/// Which key of a guest's config a block declares.
#[derive(Clone, Debug)]
pub enum DeviceKey {
    Fixed(&'static str),
    /// This prefix and the value of this attribute, such as `net` and `id`.
    Numbered(&'static str, AttributeName),
    /// Worked out from the block and its position in its list. `None` while that is unknown.
    Custom(fn(&Value, usize) -> Option<String>),
}

/// What a block declares, given its attributes. `None` if it only holds other blocks.
type KeyKindOf = fn(&Value) -> Option<KeyKind>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockFlag {
    Deprecated,
    /// The stored block stays when the configuration has none.
    Kept,
    /// Proxmox has no key for the device while all of its attributes have their defaults.
    KeyIsOptional,
    /// It is a second way to write what the table has elsewhere, and an import uses that other way.
    NotImported,
    /// For a whole resource: Terraform does not check its plans against the configuration, or its
    /// results against the plan. Say why beside the flag.
    LegacyTypeSystem,
}

/// The table of a whole resource. Each is built once, and lives as long as the process.
pub type Table = &'static BlockSpec;

#[derive(Clone, Debug)]
pub struct BlockSpec {
    /// Empty for a whole resource.
    pub name: AttributeName,
    pub attributes: Vec<AttributeSpec>,
    pub blocks: Vec<BlockSpec>,
    pub device: Option<(DeviceKey, KeyKindOf)>,
    pub nesting: Nesting,
    pub(super) max_items: u32,
    pub(super) description: String,
    flags: Vec<BlockFlag>,
}

/// A block that may be given once. With an empty name, the table of a whole resource.
pub fn block(name: &'static str, description: &str) -> BlockSpec {
    BlockSpec {
        name: AttributeName::unchecked(name),
        attributes: Vec::new(),
        blocks: Vec::new(),
        device: None,
        nesting: Nesting::List,
        max_items: 1,
        description: description.to_owned(),
        flags: Vec::new(),
    }
}

impl BlockSpec {
    /// Adds attributes. Each replaces any earlier one of its name.
    pub fn attributes(mut self, attributes: impl IntoIterator<Item = AttributeSpec>) -> Self {
        for attribute in attributes {
            self.attributes.retain(|it| it.name != attribute.name);
            self.attributes.push(attribute);
        }
        self
    }

    /// Adds nested blocks. Each replaces any earlier one of its name.
    pub fn blocks(mut self, blocks: impl IntoIterator<Item = Self>) -> Self {
        for block in blocks {
            self.blocks.retain(|it| it.name != block.name);
            self.blocks.push(block);
        }
        self
    }

    /// Makes the block declare a config key, whose parts its attributes can then map to.
    pub fn device(self, key: DeviceKey) -> Self {
        self.drive(key, |_| Some(KeyKind::Setting))
    }

    /// The same for a VM's drive.
    pub fn drive(self, key: DeviceKey, kind: KeyKindOf) -> Self {
        Self { device: Some((key, kind)), ..self }
    }

    /// A `max_items` of 0 is no limit.
    pub fn repeated(self, nesting: Nesting, max_items: u32) -> Self {
        Self { nesting, max_items, ..self }
    }

    pub fn with(mut self, flag: BlockFlag) -> Self {
        self.flags.push(flag);
        self
    }

    pub fn without(mut self, flag: BlockFlag) -> Self {
        self.flags.retain(|it| *it != flag);
        self
    }

    pub fn has(&self, flag: BlockFlag) -> bool {
        self.flags.contains(&flag)
    }

    pub fn attribute(&self, name: AttributeName) -> Option<&AttributeSpec> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    /// An attribute of `value`, or its default if an import or an older state has left it null.
    pub fn or_default<'a>(&'a self, value: &'a Value, name: AttributeName) -> &'a Value {
        match (&value[name], self.attribute(name).map(|attribute| &attribute.unset)) {
            (Value::Null, Some(Unset::Default(default))) => default,
            (given, _) => given,
        }
    }

    /// Whether a boolean of `value` is true, or is null and true by default.
    pub fn is_on(&self, value: &Value, name: AttributeName) -> bool {
        *self.or_default(value, name) == Value::Bool(true)
    }

    /// Whether there is an attribute or a block of this name, at any depth.
    #[cfg(test)]
    pub fn has_anywhere(&self, name: &str) -> bool {
        self.name.as_str() == name
            || self.attributes.iter().any(|attribute| attribute.name.as_str() == name)
            || self.blocks.iter().any(|block| block.has_anywhere(name))
    }
}
