//! Going through a configuration, plan or state, with the table in hand.

use pvelink_model::Slot;
use pvelink_tfplugin::{Nesting, Path, Value};

use super::table;
use crate::resources::guest::field::{Field, Trait, is_zero};
use crate::resources::guest::group::{Group, Key, Kind};

/// A config key, and its part. An empty part is the whole key.
pub type Target = (String, &'static str);

/// One block of a value, or the resource itself.
pub struct Item<'a> {
    pub group: &'static Group,
    pub value: &'a Value,
    path: Path,
    /// The config key that the block declares.
    pub device: Option<(String, Kind)>,
}

/// Whether a drive on `bus` can have the option `part`.
pub fn fits_bus(bus: &str, part: &str) -> bool {
    match part {
        "iothread" | "ro" => matches!(bus, "scsi" | "virtio"),
        "ssd" => bus != "virtio",
        _ => true,
    }
}

/// The `slot` of a `disk` block, if it is a number and not a name.
pub fn slot_number(disk: &Value) -> Option<u32> {
    let slot = &disk["slot"];
    slot.as_str().map_or_else(|| slot.as_i64()?.try_into().ok(), |text| text.parse().ok())
}

impl<'a> Item<'a> {
    fn root(value: &'a Value) -> Self {
        Self { group: table::of(value), value, path: Path::default(), device: None }
    }

    fn child(&self, group: &'static Group, index: usize, value: &'a Value) -> Self {
        let path = self.path.attribute(&group.name);
        let device = group.device.as_ref().and_then(|(key, kind)| {
            let key = match key {
                Key::Fixed(key) => key.clone(),
                Key::ById(prefix) => format!("{prefix}{}", value["id"].as_i64()?),
                Key::ByPosition(prefix) => format!("{prefix}{index}"),
                Key::BySlot => match slot_number(value) {
                    Some(number) => format!("{}{number}", value["type"].as_str().unwrap_or("disk")),
                    None => value["slot"].as_str()?.to_owned(),
                },
            };
            Some((key, kind(value)?))
        });
        let path = if group.nesting == Nesting::List { path.index(index) } else { path };
        Self { group, value, path, device }
    }

    fn children(&self, group: &'static Group) -> Vec<Self> {
        let values = match &self.value[group.name.as_str()] {
            single @ Value::Map(_) => std::slice::from_ref(single),
            list => list.items(),
        };
        values.iter().enumerate().map(|(index, value)| self.child(group, index, value)).collect()
    }

    pub fn is_root(&self) -> bool {
        self.group.name.is_empty()
    }

    pub fn get(&self, field: &Field) -> &'a Value {
        &self.value[field.name.as_str()]
    }

    pub fn path(&self) -> Path {
        self.path.clone()
    }

    /// As near to the attribute `name` as a path can point.
    pub fn path_of(&self, name: &str) -> Path {
        if self.group.nesting == Nesting::Set { self.path() } else { self.path.attribute(name) }
    }

    /// Whether a sibling says what `field` would.
    pub fn is_overruled(&self, field: &Field) -> bool {
        field.yields_to.is_some_and(|sibling| !is_zero(&self.value[sibling]))
    }

    /// What `field` stands for here. `None` if it is the provider's own, or does not apply.
    pub fn target(&self, field: &Field) -> Option<Target> {
        let (key, part) = field.target.as_ref().filter(|_| !self.is_overruled(field))?;
        if !key.is_empty() {
            // The older dialect's `cpu` may have options after the model.
            let is_whole = field.name == "cpu"
                && self.get(field).as_str().is_some_and(|it| it.contains([',', '=']));
            return Some((key.clone(), if is_whole { "" } else { part }));
        }
        if field.has(if slot_number(self.value).is_some() { Trait::Named } else { Trait::Numbered })
        {
            return None;
        }
        let (key, kind) = self.device.as_ref()?;
        let fits = key.parse().is_ok_and(|slot: Slot| fits_bus(slot.bus(), part));
        let applies = match (kind, *part) {
            (Kind::Setting, _)
            | (Kind::Cdrom, "@iso" | "@host")
            | (Kind::CloudInit, "@storage") => true,
            (Kind::Cdrom | Kind::CloudInit | Kind::Ignored, _)
            | (_, "@iso" | "@host")
            | (Kind::Disk, "file")
            | (Kind::Passthrough, "@storage" | "format" | "@number" | "@base") => false,
            _ => fits,
        };
        applies.then(|| (key.clone(), *part))
    }

    /// The attributes that stand for something in Proxmox.
    pub fn mapped(&self) -> impl Iterator<Item = (&'static Field, Target)> {
        self.group.fields.iter().filter_map(|field| Some((field, self.target(field)?)))
    }
}

/// The resource and all its blocks, each before those within it.
pub fn items(value: &Value) -> Vec<Item<'_>> {
    let mut items = vec![Item::root(value)];
    let mut next = 0;
    while let Some(item) = items.get(next) {
        let children: Vec<_> = item.group.groups.iter().flat_map(|g| item.children(g)).collect();
        items.extend(children);
        next += 1;
    }
    items
}

/// Whether it is known which blocks there are, and which device each declares.
pub fn has_known_shape(value: &Value) -> bool {
    items(value).iter().all(|item| {
        let blocks = item.group.groups.iter().map(|group| group.name.as_str());
        let mut names = blocks.chain(["id", "slot"].into_iter().filter(|_| !item.is_root()));
        names.all(|name| !item.value[name].is_unknown())
    })
}

/// A copy of `value`, with the attributes that `edit` gives for each block. `None` drops the block.
pub fn rewrite(value: &Value, edit: &mut dyn FnMut(&Item) -> Option<Value>) -> Value {
    fn copy(item: &Item, edit: &mut dyn FnMut(&Item) -> Option<Value>) -> Option<Value> {
        if item.value.is_unknown() {
            return Some(Value::Unknown);
        }
        let mut block = edit(item)?;
        for group in &item.group.groups {
            let children = item.children(group);
            let mut copies = children.iter().filter_map(|child| copy(child, edit));
            let copies = match group.nesting {
                _ if item.value[group.name.as_str()].is_unknown() => Value::Unknown,
                Nesting::Single => copies.next().into(),
                Nesting::List | Nesting::Set => copies.collect(),
            };
            block.set(&group.name, copies);
        }
        Some(block)
    }
    copy(&Item::root(value), edit).unwrap_or_default()
}

/// The attributes of a block, each as `value` gives it.
pub fn attributes(item: &Item, mut value: impl FnMut(&'static Field) -> Value) -> Value {
    Value::object(item.group.fields.iter().map(|field| (&field.name, value(field))))
}

/// The attribute that stands for `part` of `key`, or else the block that declares `key`.
pub fn path_to(value: &Value, key: &str, part: &str) -> Option<Path> {
    let items = items(value);
    let attribute = items.iter().find_map(|item| {
        let is_it = |(_, (k, p)): &(_, Target)| {
            let name = p.trim_start_matches('@');
            k == key && (name == part || name == "iso" && part == "file" || item.device.is_none())
        };
        item.mapped().find(is_it).map(|(field, _)| item.path_of(&field.name))
    });
    let declares = |item: &&Item| item.device.as_ref().is_some_and(|(own, _)| own == key);
    attribute.or_else(|| items.iter().find(declares).map(Item::path))
}
