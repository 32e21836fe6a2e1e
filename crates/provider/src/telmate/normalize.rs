//! What the older dialect leaves unsaid, spelled out, so that its table can do the rest.

use std::collections::BTreeMap;

use pvelink_cluster::guest::is_rounded_up;
use pvelink_cluster::guest::qemu::setting::boot_order;
use pvelink_cluster::guest::qemu::{DesiredDrive, DesiredValue, VmSpec};
use pvelink_model::{Slot, VolumeId};
use pvelink_tfplugin::{Diagnostic, Path, Value};

use super::imported::Imported;
use super::table::kind;
use crate::resources::guest::field::{is_zero, parsed};
use crate::resources::guest::group::Kind;
use crate::resources::qemu::table::is_older;
use crate::resources::qemu::walk::{has_known_shape, items, slot_number};
use crate::telmate::dialect::Dialect;

pub fn volume_of(disk: &Value) -> Option<VolumeId> {
    parsed(&disk["volume"])
}

/// `config`, with a number for each device, and with the power state that it implies.
pub fn spell_out(dialect: Dialect, config: &Value, prior: &Value, imported: &Imported) -> Value {
    let mut config = config.clone();
    if dialect == Dialect::Current {
        return config;
    }
    for name in ["network", "usb"] {
        number_by_position(&mut config, name);
    }
    // `ignore_changes` hands over the stored blocks, which are complete.
    if config["disk"] != prior["disk"] {
        let complete = |position| disk(&config, position, prior, imported.is_migrated());
        let disks: Vec<Value> = (0..config["disk"].items().len()).map(complete).collect();
        config.entry("disk").items_mut().clone_from_slice(&disks);
    }
    let starts_once = dialect == Dialect::Oldest || !config["oncreate"].is_null();
    if starts_once && is_zero(&config["vm_state"]) && is_zero(&config["power_state"]) {
        let power = match (&config["oncreate"], prior) {
            (Value::Unknown, Value::Null) => Value::Unknown,
            (Value::Bool(false), Value::Null) => "stopped".into(),
            _ => "started".into(),
        };
        config.set("vm_state", power);
    }
    imported.drop_unwritten(&mut config, prior);
    config
}

pub fn number_by_position(value: &mut Value, blocks: &str) {
    for (position, block) in (0u32..).zip(value.entry(blocks).items_mut()) {
        if block["id"].is_null() {
            block.set("id", position);
        }
    }
}

/// The block at `position`, with a slot.
fn disk(config: &Value, position: usize, prior: &Value, is_migrated: bool) -> Value {
    let (blocks, stored) = (config["disk"].items(), prior["disk"].items());
    let number_at = |position: usize| {
        let block = &blocks[position];
        if is_zero(&block["slot"]) { u32::try_from(position).ok() } else { slot_number(block) }
    };
    let mut disk = blocks[position].clone();
    let Some(mut number) = number_at(position) else { return disk };
    let bus = disk["type"].clone();
    let stored_at = |n| stored.iter().find(|it| it["type"] == bus && slot_number(it) == Some(n));
    // Telmate paired blocks with disks by position, whatever `slot` said and wherever the disk was.
    let paired = stored.get(position).filter(|it| it["type"] == bus).and_then(slot_number);
    let is_claimed =
        |n| (0..blocks.len()).any(|at| blocks[at]["type"] == bus && number_at(at) == Some(n));
    if is_migrated && stored_at(number).is_none() {
        number = paired.filter(|paired| !is_claimed(*paired)).unwrap_or(number);
    }
    disk.set("slot", number.to_string());

    let stored = stored_at(number);
    // Telmate's block need not say again that it holds an image, or a volume from elsewhere.
    if let Some(stored) = stored.filter(|it| is_migrated && kind(it) != Kind::Disk) {
        for name in ["media", "volume"] {
            if is_zero(&disk[name]) {
                disk.set(name, stored[name].clone());
            }
        }
    }
    let is_own = stored.map_or_else(
        || prior.is_null() && is_owned(&disk, &config["vmid"]),
        |stored| kind(stored) == Kind::Disk,
    );
    name_medium(&mut disk, is_own);
    // Telmate wrote no number that was 0, and Proxmox has these two on unless it is told.
    for name in ["backup", "replicate"] {
        if disk[name].as_str() == Some("0") {
            disk.set(name, Value::Null);
        }
    }
    if bus.is_unknown() || disk["media"].is_unknown() || disk["disk_file"].is_unknown() {
        disk.set("slot", Value::Unknown);
    }
    disk
}

pub fn is_owned(disk: &Value, vmid: &Value) -> bool {
    volume_of(disk).and_then(|volume| volume.owner()).is_some_and(|it| Some(it) == parsed(vmid))
}

/// Says with the later arguments what `media` and `volume` say.
pub fn name_medium(disk: &mut Value, is_own: bool) {
    let volume = disk["volume"].clone();
    match kind(disk) {
        _ if is_zero(&volume) || volume.as_str() == Some("none") => {}
        Kind::Cdrom if volume.as_str() == Some("cdrom") => disk.set("passthrough", true),
        Kind::Cdrom => disk.set("iso", volume),
        Kind::Disk if !is_own => {
            disk.set("passthrough", true);
            disk.set("disk_file", volume);
        }
        _ => {}
    }
}

/// Refuses what looks like a block taken out of the list, put into it, or moved to another bus.
/// By position, that would grow, move or detach a disk that was not meant.
pub fn check_positions(given: &Value, config: &Value, prior: &Value) -> Result<(), Diagnostic> {
    if !has_known_shape(config) {
        return Ok(());
    }
    let (wanted, before) = (disks(config), disks(prior));
    let blocks = given["disk"].items().iter().zip(config["disk"].items()).enumerate();
    for (position, (_, block)) in blocks.filter(|(_, (given, _))| is_zero(&given["slot"])) {
        let Some((slot, _)) = wanted.iter().find(|(_, it)| **it == block) else { continue };
        if before.get(slot).is_some_and(|stored| is_alike(block, stored)) {
            continue;
        }
        let is_displaced = |(other, stored): &(&Slot, &&Value)| {
            let took_its_place = |now: &&Value| is_alike(block, stored) && !is_alike(now, stored);
            *other != slot && wanted.get(other).is_none_or(took_its_place)
        };
        if let Some((other, _)) = before.iter().find(is_displaced) {
            let (bus, number) = (other.bus(), other.to_string().replace(other.bus(), ""));
            let error = Diagnostic::error(format!(
                "this disk block stands for {slot} by its position, but may be meant for {other}\n\
                 fix: give each disk block its slot; {other} is type = \"{bus}\" with slot = {number}"
            ));
            return Err(error.at(Path::from("disk").index(position)));
        }
    }
    Ok(())
}

/// The blocks of the drives that hold data.
fn disks(value: &Value) -> BTreeMap<Slot, &Value> {
    let disks = items(value).into_iter().filter_map(|item| match item.device? {
        (key, Kind::Disk | Kind::Passthrough) => Some((key.parse::<Slot>().ok()?, item.value)),
        _ => None,
    });
    disks.filter(|(slot, _)| !slot.is_firmware()).collect()
}

/// Whether two blocks can describe one disk, as far as is known.
fn is_alike(now: &Value, then: &Value) -> bool {
    let sizes = parsed(&now["size"]).zip(parsed(&then["size"]));
    let storages = parsed::<String>(&now["storage"]).zip(parsed::<String>(&then["storage"]));
    sizes.is_none_or(|(now, then)| is_rounded_up(now, then))
        && storages.is_none_or(|(now, then)| now == then)
}

/// Adds what only a new VM is given. People eject the image once it has been installed from.
pub fn equip(wanted: &mut VmSpec, planned: &Value) {
    if !is_older(planned) {
        return;
    }
    if let (Ok(slot), Some(iso)) = ("ide2".parse(), parsed(&planned["iso"])) {
        wanted.drives.insert(slot, DesiredDrive::Cdrom(iso));
    }
    // In a boot order of letters, `c` is whichever disk `bootdisk` names.
    let has_letters = wanted.value("boot").is_some_and(|boot| boot_order(boot).is_none());
    if let Some(slot) = parsed::<Slot>(&planned["bootdisk"]).filter(|_| has_letters) {
        wanted.settings.insert("bootdisk".to_owned(), DesiredValue::Whole(slot.to_string()));
    }
}
