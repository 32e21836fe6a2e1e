//! The table of the older dialect: the current one, with what Telmate had up to 3.0.1-rc8.

use std::sync::LazyLock;

use pvelink_tfplugin::Value;

use crate::resources::guest::checks;
use crate::resources::guest::field::Codec::{Count, Flag, Int, Rate, Signed, Switch, Text, TextOr};
use crate::resources::guest::field::Trait::{Deprecated, Named, Numbered, OfVolume, Replaces};
use crate::resources::guest::field::Unset::{Alternative, Inherit};
use crate::resources::guest::field::{Field, field};
use crate::resources::guest::group::{Group, Key, Kind};
use crate::resources::qemu::table::{VM, processor};
use crate::telmate::normalize::volume_of;

/// The options of a `disk` that were renamed when it got a slot's name, as (old, new).
const RENAMED: [(&str, &str); 12] = [
    ("aio", "asyncio"),
    ("ssd", "emulatessd"),
    ("iops_rd", "iops_r_concurrent"),
    ("iops_rd_max", "iops_r_burst"),
    ("iops_rd_max_length", "iops_r_burst_length"),
    ("iops_wr", "iops_wr_concurrent"),
    ("iops_wr_max", "iops_wr_burst"),
    ("iops_wr_max_length", "iops_wr_burst_length"),
    ("mbps_rd", "mbps_r_concurrent"),
    ("mbps_rd_max", "mbps_r_burst"),
    ("mbps_wr", "mbps_wr_concurrent"),
    ("mbps_wr_max", "mbps_wr_burst"),
];

pub static OLDER: LazyLock<Group> = LazyLock::new(|| {
    let mut vm = VM.clone();
    vm.groups.retain(|group| group.name != "cpu");
    let mut hostpci = current("hostpci");
    hostpci.is_deprecated = false;
    let id = |most| field("id", Int, "Its number. If unset, its position.").between(0, most);
    let usb = current("usb");
    let host = copy(&usb, "host").without(Deprecated);
    vm.fields(machine()).fields(inherited()).fields(creation()).fields(unused()).groups([
        disk(),
        current("network").fields([id(31)]),
        usb.fields([id(4), host]),
        hostpci,
    ])
});

fn current(name: &str) -> Group {
    VM.groups.iter().find(|group| group.name == name).expect("it is in the table").clone()
}

fn copy(group: &Group, name: &str) -> Field {
    group.field(name).expect("it is in the table").clone()
}

fn machine() -> [Field; 7] {
    let [cores, sockets, model, numa, vcores] = processor();
    [
        field("cpu", Text, "The CPU model, or all of Proxmox's `cpu`.")
            .key_part("cpu", "cputype")
            .unset(Alternative),
        model.renamed("cpu_type").yields_to("cpu"),
        vcores.renamed("vcpus"),
        cores,
        sockets,
        numa,
        copy(&VM, "desc").without(Deprecated),
    ]
}

/// Telmate 2.9 wrote these only if they were set, and configurations count on the template's.
fn inherited() -> impl Iterator<Item = Field> {
    let is_inherited = |field: &&Field| {
        field.name.starts_with("ipconfig")
            || ["cicustom", "nameserver", "searchdomain", "tags"].contains(&&*field.name)
    };
    VM.fields.iter().filter(is_inherited).map(|field| field.clone().unset(Inherit))
}

fn creation() -> [Field; 3] {
    [
        field("iso", Text, "An image that a new VM has in `ide2`.")
            .default("")
            .check(checks::volume)
            .with(Replaces),
        field("oncreate", Flag, "Whether a new VM is started. It is left alone from then on."),
        field("cloudinit_cdrom_storage", Text, "The storage of the cloud-init drive.")
            .check(checks::storage),
    ]
}

fn unused() -> impl Iterator<Item = Field> {
    let names = [
        ("bridge", Text),
        ("disk_gb", Rate),
        ("guest_agent_ready_timeout", Int),
        ("mac", Text),
        ("nic", Text),
        ("preprovision", Flag),
        ("storage_type", Text),
        ("vlan", Signed),
    ];
    let ignored = |(name, codec)| field(name, codec, "Ignored, as by Telmate.").with(Deprecated);
    names.into_iter().map(ignored)
}

/// One block serves both lists: that of 2.9, whose `type` is a bus and whose `slot` a number, and
/// that of 3.0.1-rc4.
fn disk() -> Group {
    const TYPES: &[&str] =
        &["ide", "sata", "scsi", "virtio", "disk", "cdrom", "cloudinit", "ignore"];
    let list = current("disk");
    // These have been numbers, words and booleans. Terraform converts each of them to a string.
    let switch = |name, on, off| {
        let mut field = copy(&list, name).one_of(&["true", "false", "1", "0", "on", "ignore"]);
        field.codec = Switch { on, off };
        field
    };
    let renamed = RENAMED.into_iter().flat_map(|(old, new)| {
        let mut numbered = copy(&list, new).renamed(old).with(Numbered);
        if numbered.codec == Flag {
            numbered.codec = Int;
        }
        [numbered, copy(&list, new).with(Named)]
    });
    let limits = ["iops", "iops_max", "iops_max_length", "mbps"].map(|name| {
        let codec = if name == "mbps" { Rate } else { Count };
        field(name, codec, "A limit on reads and writes.").part(name).default(0).with(Numbered)
    });
    let volume = |name, part, about| {
        field(name, Text, about).part(part).or_computed().with(OfVolume).with(Numbered)
    };
    let mut cache = copy(&list, "cache").default("none");
    cache.codec = TextOr("none");
    let fields = [
        field("slot", Text, "Such as `scsi0`, or a number on the bus. If unset, its position.")
            .check(checks::slot_or_number),
        copy(&list, "type").one_of(TYPES),
        field("media", Text, "`cdrom` makes it a CD drive.").one_of(&["disk", "cdrom"]),
        field("storage_type", Text, "Ignored."),
        volume("volume", "@volume", "A volume or an image that exists, or a path on the host."),
        volume("file", "@file", "The volume's name on its storage."),
        cache,
        switch("backup", "1", "0").default("true"),
        switch("replicate", "1", "0"),
        switch("iothread", "1", ""),
        switch("discard", "on", ""),
    ];
    let added: Vec<Field> = renamed.chain(limits).chain(fields).collect();
    list.fields(added).drive(Key::BySlot, |disk| Some(kind(disk)))
}

pub fn kind(disk: &Value) -> Kind {
    match disk["media"].as_str() {
        Some("cdrom") if volume_of(disk).is_some_and(|it| it.is_cloud_init()) => Kind::CloudInit,
        Some("cdrom") => Kind::Cdrom,
        _ => crate::resources::qemu::table::drives::kind(disk),
    }
}
