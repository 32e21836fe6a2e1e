//! Walks over the blocks of a configuration, a plan or a state, together with their table.

use pvelink_tfplugin::{Nesting, Path, Value};

use super::{
    AttributeFlag, AttributeName, AttributeSpec, Attributes, BlockSpec, DeviceKey, KeyKind, Part,
    Target, is_zero,
};

/// One block of a value, or the whole resource.
#[derive(Clone)]
pub struct BlockItem<'a> {
    pub spec: &'static BlockSpec,
    pub value: &'a Value,
    pub path: Path,
    /// The config key that the block declares, such as `net0`.
    pub device: Option<(String, KeyKind)>,
}

impl BlockSpec {
    pub fn root<'a>(&'static self, value: &'a Value) -> BlockItem<'a> {
        BlockItem { spec: self, value, path: Path::default(), device: None }
    }

    /// The resource and all its blocks, each before the blocks inside it.
    pub fn items<'a>(&'static self, value: &'a Value) -> Vec<BlockItem<'a>> {
        let mut items = vec![self.root(value)];
        let mut next = 0;
        while let Some(item) = items.get(next) {
            let children: Vec<_> =
                item.spec.blocks.iter().flat_map(|it| item.children(it)).collect();
            items.extend(children);
            next += 1;
        }
        items
    }

    /// The attribute that stands for `part` of the config key `key`, or else the block that
    /// declares `key`.
    pub fn path_to(&'static self, value: &Value, key: &str, part: &str) -> Option<Path> {
        let items = self.items(value);
        let attribute = items.iter().find_map(|item| {
            let is_match = |(_, target): &(_, Target)| match target {
                Target::Config(own, _) if own != key => false,
                Target::Config(..) if item.device.is_none() => true,
                Target::Config(_, Part::Storage) => part == "storage",
                Target::Config(_, Part::Iso) => part == "file",
                Target::Config(_, own) => own.property() == Some(part),
                _ => false,
            };
            item.mapped().find(is_match).map(|(attribute, _)| item.path_of(attribute.name))
        });
        attribute.or_else(|| items.into_iter().find(|it| it.key() == key).map(|it| it.path))
    }

    /// A copy of `value`, with the attributes that `edit` gives for each block. `None` drops the block.
    pub fn rewrite(
        &'static self,
        value: &Value,
        mut edit: impl FnMut(&BlockItem) -> Option<Value>,
    ) -> Value {
        self.root(value).rewrite(&mut edit).unwrap_or_default()
    }
}

impl<'a> BlockItem<'a> {
    /// The blocks of one kind directly inside this one.
    pub fn children(&self, spec: &'static BlockSpec) -> Vec<Self> {
        let values = match &self.value[spec.name] {
            single @ Value::Map(_) => std::slice::from_ref(single),
            list => list.items(),
        };
        values.iter().enumerate().map(|(index, value)| self.child(spec, index, value)).collect()
    }

    fn child(&self, spec: &'static BlockSpec, index: usize, value: &'a Value) -> Self {
        let device = spec.device.as_ref().and_then(|(key, kind)| {
            let key = match key {
                DeviceKey::Fixed(key) => (*key).to_owned(),
                DeviceKey::Numbered(prefix, id) => format!("{prefix}{}", value[*id].as_i64()?),
                DeviceKey::Custom(key) => key(value, index)?,
            };
            Some((key, kind(value)?))
        });
        let path = self.path.attribute(spec.name.as_str());
        let path = if spec.nesting == Nesting::List { path.index(index) } else { path };
        Self { spec, value, path, device }
    }

    fn rewrite(&self, edit: &mut dyn FnMut(&BlockItem) -> Option<Value>) -> Option<Value> {
        if self.value.is_unknown() {
            return Some(Value::Unknown);
        }
        let mut block = edit(self)?;
        for spec in &self.spec.blocks {
            let children = self.children(spec);
            let mut copies = children.iter().filter_map(|child| child.rewrite(edit));
            let copies = match spec.nesting {
                _ if self.value[spec.name].is_unknown() => Value::Unknown,
                Nesting::Single => copies.next().into(),
                Nesting::List | Nesting::Set => copies.collect(),
            };
            block.set(spec.name, copies);
        }
        Some(block)
    }

    pub fn is_root(&self) -> bool {
        self.path.0.is_empty()
    }

    /// The config key that the block declares. Empty if it declares none.
    pub fn key(&self) -> &str {
        self.device.as_ref().map_or("", |(key, _)| key)
    }

    pub fn get(&self, attribute: &AttributeSpec) -> &'a Value {
        &self.value[attribute.name]
    }

    /// A block with this one's attributes, each with the value that `value` gives for it.
    pub fn map(&self, mut value: impl FnMut(&'static AttributeSpec) -> Value) -> Value {
        Value::object(self.spec.attributes.iter().map(|it| (it.name, value(it))))
    }

    /// The path of an attribute, or that of the block if it is in a set, whose items have no path.
    pub fn path_of(&self, name: AttributeName) -> Path {
        match self.spec.nesting {
            Nesting::Set => self.path.clone(),
            _ => self.path.attribute(name.as_str()),
        }
    }

    /// What `attribute` stands for in this block. `None` if it has no target, if a sibling takes
    /// precedence, or if it does not apply here, like `iso` on a hard disk.
    pub fn target(&self, attribute: &AttributeSpec) -> Option<Target> {
        let yields = attribute.yields_to.is_some_and(|sibling| !is_zero(&self.value[sibling]));
        match attribute.target.as_ref().filter(|_| !yields && (attribute.applies_if)(self.value))? {
            Target::Config(key, part) if key.is_empty() => {
                let (key, kind) = self.device.as_ref()?;
                kind.has(key, *part).then(|| Target::Config(key.clone(), *part))
            }
            Target::Config(key, _)
                if attribute.has(AttributeFlag::MayBeWholeKey)
                    && self.value.text(attribute.name).contains([',', '=']) =>
            {
                Some(Target::Config(key.clone(), Part::Whole))
            }
            target => Some(target.clone()),
        }
    }

    /// The attributes that have a target in this block.
    pub fn mapped(&self) -> impl Iterator<Item = (&'static AttributeSpec, Target)> {
        self.spec.attributes.iter().filter_map(|it| Some((it, self.target(it)?)))
    }
}
