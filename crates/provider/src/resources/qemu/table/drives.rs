//! Drives, as the tree `disks` and as the list `disk`, and the firmware's two.

use pvelink_model::Slot;
use pvelink_tfplugin::{Nesting, Value};

use crate::resources::guest::checks;
use crate::resources::guest::field::Codec::{Count, Flag, Int, Rate, Signed, Text, Word};
use crate::resources::guest::field::Trait::{OfVolume, Replaces};
use crate::resources::guest::field::Unset::Keep;
use crate::resources::guest::field::{Field, field};
use crate::resources::guest::group::{Group, Key, Kind, group};
use crate::resources::qemu::walk::fits_bus;

pub fn groups() -> [Group; 4] {
    let tree = group("disks", "Drives by slot. A slot that was never declared is left alone.");
    [tree.groups(Slot::BUSES.map(bus)), list(), efi_disk(), tpm_state()]
}

fn bus((bus, slots): (&'static str, u32)) -> Group {
    group(bus, "The slots of this bus.").groups((0..slots).map(|index| slot(bus, index)))
}

fn slot(bus: &'static str, index: u32) -> Group {
    let name = format!("{bus}{index}");
    let key = || Key::Fixed(name.clone());
    let options = || {
        let fits = |field: &Field| field.target.as_ref().is_some_and(|(_, p)| fits_bus(bus, p));
        options().into_iter().filter(fits)
    };
    let disk = group("disk", "A disk of the VM's own. A clone's disk in this slot becomes it.")
        .drive(key(), |_| Some(Kind::Disk))
        .fields([storage().required(), size().required()])
        .fields(volume())
        .fields(options());
    let passthrough = group("passthrough", "A device of the host, or a volume that exists.")
        .drive(key(), |_| Some(Kind::Passthrough))
        .fields([file("file").required(), size().computed()])
        .fields(options());
    let cdrom = group("cdrom", "A CD drive.")
        .drive(key(), |_| Some(Kind::Cdrom))
        .fields([iso(), field("passthrough", Flag, "Uses the host's drive.").part("@host")]);
    let cloud_init = group("cloudinit", "The cloud-init drive. One in another slot moves here.")
        .drive(key(), |_| Some(Kind::CloudInit))
        .fields([storage().required()]);
    group(&name, "A slot. It takes one of its blocks, or `ignore`.")
        .drive(key(), |slot| (slot["ignore"] == Value::Bool(true)).then_some(Kind::Ignored))
        .fields([field("ignore", Flag, "Leaves the slot alone, even if it was declared before.")])
        .groups([disk, passthrough, cdrom])
        .groups((bus != "virtio").then_some(cloud_init))
}

/// What a block of the list `disk` declares.
pub fn kind(disk: &Value) -> Kind {
    match disk["type"].as_str() {
        Some("cdrom") => Kind::Cdrom,
        Some("cloudinit") => Kind::CloudInit,
        Some("ignore") => Kind::Ignored,
        _ if disk["passthrough"] == Value::Bool(true) => Kind::Passthrough,
        _ => Kind::Disk,
    }
}

fn list() -> Group {
    group("disk", "A drive: `disks` as a list, in any order.")
        .repeated(Nesting::List, 0)
        .drive(Key::BySlot, |disk| Some(kind(disk)))
        .fields([
            field("slot", Text, "Such as `scsi0`.").required().check(checks::slot),
            field("type", Text, "What the slot holds.").default("disk").one_of(&[
                "disk",
                "cdrom",
                "cloudinit",
                "ignore",
            ]),
            field("passthrough", Flag, "Uses `disk_file`, or the host's CD drive.")
                .part("@host")
                .default(false),
            file("disk_file"),
            iso(),
            storage(),
            size().or_computed(),
        ])
        .fields(volume())
        .fields(options())
}

fn storage() -> Field {
    field("storage", Text, "The storage. A change moves the volume.")
        .part("@storage")
        .check(checks::storage)
}

fn size() -> Field {
    field("size", Text, "Such as `32G`. A bare number counts GiB. A disk can only grow.")
        .part("size")
        .check(checks::size)
}

fn format() -> Field {
    field("format", Text, "A new disk is raw unless this is set.")
        .part("format")
        .unset(Keep)
        .one_of(&["raw", "qcow2", "vmdk", "qed", "qcow", "cow", "cloop"])
        .with(OfVolume)
}

fn iso() -> Field {
    field("iso", Text, "Such as `local:iso/debian.iso`.").part("@iso").check(checks::volume)
}

fn file(name: &str) -> Field {
    field(name, Text, "A volume, or a path on the host, which needs root@pam's password.")
        .part("file")
        .check(checks::device_or_volume)
}

fn volume() -> [Field; 3] {
    [
        format(),
        field("id", Int, "The N of `vm-VMID-disk-N`.").part("@number").computed().with(OfVolume),
        field("linked_disk_id", Signed, "That of the template's disk which it rests on, or -1.")
            .part("@base")
            .computed()
            .with(OfVolume),
    ]
}

fn options() -> Vec<Field> {
    const CACHES: &[&str] = &["none", "writethrough", "writeback", "unsafe", "directsync"];
    let iops = |name, part, about| field(name, Count, about).part(part).default(0);
    let mbps = |name, part, about| field(name, Rate, about).part(part).default(0);
    vec![
        field("asyncio", Text, "How I/O is done.")
            .part("aio")
            .one_of(&["native", "threads", "io_uring"]),
        field("backup", Flag, "Includes it in backups.").part("backup").default(true),
        field("cache", Text, "The cache mode.").part("cache").default("").one_of(CACHES),
        field("discard", Word("on"), "Passes TRIM on to the storage.").part("discard"),
        field("emulatessd", Flag, "Shows it as an SSD.").part("ssd"),
        field("iothread", Flag, "Gives it a thread of its own.").part("iothread"),
        field("readonly", Flag, "Forbids writing.").part("ro"),
        field("replicate", Flag, "Includes it in replication. Unset is false.").part("replicate"),
        field("serial", Text, "Its serial number.")
            .part("serial")
            .default("")
            .check(checks::serial),
        field("wwn", Text, "Its worldwide name: `0x` and 16 digits.")
            .part("wwn")
            .check(checks::wwn),
        iops("iops_r_concurrent", "iops_rd", "Reads per second. 0 is no limit."),
        iops("iops_r_burst", "iops_rd_max", "Reads per second in a burst."),
        iops("iops_r_burst_length", "iops_rd_max_length", "Seconds of a burst of reads."),
        iops("iops_wr_concurrent", "iops_wr", "Writes per second. 0 is no limit."),
        iops("iops_wr_burst", "iops_wr_max", "Writes per second in a burst."),
        iops("iops_wr_burst_length", "iops_wr_max_length", "Seconds of a burst of writes."),
        mbps("mbps_r_concurrent", "mbps_rd", "MB read per second. 0 is no limit."),
        mbps("mbps_r_burst", "mbps_rd_max", "MB read per second in a burst."),
        mbps("mbps_wr_concurrent", "mbps_wr", "MB written per second. 0 is no limit."),
        mbps("mbps_wr_burst", "mbps_wr_max", "MB written per second in a burst."),
    ]
}

fn efi_disk() -> Group {
    group("efidisk", "The disk for EFI variables. It stays if the block is removed.")
        .drive(Key::Fixed("efidisk0".into()), |_| Some(Kind::Disk))
        .kept()
        .fields([
            storage().required(),
            format().or_computed(),
            field("efitype", Text, "A new one is `4m` unless this is set.")
                .part("efitype")
                .or_computed()
                .one_of(&["2m", "4m"])
                .with(Replaces),
            field("pre_enrolled_keys", Flag, "Enrols the keys for Secure Boot.")
                .part("pre-enrolled-keys")
                .or_computed()
                .with(Replaces),
        ])
}

fn tpm_state() -> Group {
    group("tpm_state", "A TPM.").drive(Key::Fixed("tpmstate0".into()), |_| Some(Kind::Disk)).fields(
        [
            storage().required(),
            field("version", Text, "The TPM's version.")
                .part("version")
                .default("v2.0")
                .one_of(&["v2.0", "v1.2"])
                .with(Replaces),
        ],
    )
}
