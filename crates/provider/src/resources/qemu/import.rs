//! The state of an imported VM: everything that the table can say about it.

use pvelink_cluster::guest::qemu::DriveMedium;
use pvelink_cluster::guest::{GuestState, key_family};
use pvelink_model::Slot;

use super::attr;
use super::refresh::{observed, read, refresh};
use super::table::VM;
use crate::schema::prelude::*;

pub fn import(vm: &GuestState) -> Value {
    let mut shape = nested_blocks(&VM, vm);
    shape.set(attr::TARGET_NODE, vm.path.node.as_str());
    let value = read(&VM, &shape, vm, |attribute, _, found| {
        attribute.unset != Unset::Alternative
            || attribute.imported_if.is_some_and(|test| test(found))
    });
    refresh(&VM, &value, vm)
}

/// The blocks inside `parent` that the VM has something for, with no attributes but their numbers.
fn nested_blocks(parent: &BlockSpec, vm: &GuestState) -> Value {
    let imported = parent.blocks.iter().filter(|spec| !spec.has(BlockFlag::NotImported));
    let lists = imported.map(|spec| (spec.name, blocks(spec, vm)));
    Value::object(
        lists.filter(|(_, list)| !list.is_empty()).map(|(name, list)| (name, Value::List(list))),
    )
}

fn blocks(spec: &BlockSpec, vm: &GuestState) -> Vec<Value> {
    let block = nested_blocks(spec, vm);
    let device = spec.device.as_ref().and_then(|(key, kind)| Some((key, kind(&block)?)));
    let is_present = match device {
        Some((DeviceKey::Numbered(prefix, id), _)) => {
            let keys = vm.config.keys.keys().filter(|key| key_family(key) == *prefix);
            let numbers = keys.map(|key| key[prefix.len()..].parse::<u32>().ok());
            return numbers.map(|number| Value::object([(*id, number.into())])).collect();
        }
        Some((DeviceKey::Fixed(key), kind)) => kind_of(vm, key) == Some(kind),
        Some((DeviceKey::Custom(_), _)) => false,
        None => {
            let mut targets = spec.attributes.iter().filter_map(|it| it.target.as_ref());
            block.entries().next().is_some() || targets.any(|it| !observed(vm, it).is_empty())
        }
    };
    is_present.then_some(block).into_iter().collect()
}

/// `None` if the VM lacks the key.
fn kind_of(vm: &GuestState, key: &str) -> Option<KeyKind> {
    let Ok(slot) = key.parse::<Slot>() else { return vm.get(key).map(|_| KeyKind::Setting) };
    let drive = vm.drive(slot)?;
    Some(match drive.medium {
        DriveMedium::Disk if slot.is_firmware() || vm.owns(&drive) => KeyKind::Disk,
        DriveMedium::Disk | DriveMedium::Device => KeyKind::Passthrough,
        DriveMedium::Cdrom => KeyKind::Cdrom,
        DriveMedium::CloudInit => KeyKind::CloudInit,
    })
}
