//! Devices other than drives.

use pvelink_tfplugin::Nesting;

use crate::resources::guest::checks;
use crate::resources::guest::field::Codec::{Count, Flag, Int, Mac, Rate, Text, TextOr};
use crate::resources::guest::field::Trait::Deprecated;
use crate::resources::guest::field::Unset::{Alternative, Inherit};
use crate::resources::guest::field::{Field, field};
use crate::resources::guest::group::{Group, Key, group};

pub fn groups() -> impl Iterator<Item = Group> {
    [network(), serial(), vga(), rng(), smbios()].into_iter().chain(pci()).chain(usb())
}

fn id(most: i64) -> Field {
    field("id", Int, "Its number.").required().between(0, most)
}

fn network() -> Group {
    group("network", "A NIC. If none is declared, a clone keeps its template's.")
        .repeated(Nesting::List, 32)
        .device(Key::ById("net"))
        .fields([
            id(31),
            field("model", Text, "Such as `virtio` or `e1000`.")
                .part("model")
                .required()
                .check(checks::nic_model),
            field("macaddr", Mac, "If unset, Proxmox picks one, and it stays.")
                .part("macaddr")
                .or_computed()
                .check(checks::mac),
            field("bridge", TextOr("nat"), "A bridge or vnet. `nat` is QEMU's own NAT.")
                .part("bridge")
                .default("nat"),
            field("tag", Count, "The VLAN. 0 and -1 are none.").part("tag").between(-1, 4094),
            field("firewall", Flag, "Applies the firewall.").part("firewall").default(false),
            field("link_down", Flag, "Pulls the cable.").part("link_down").default(false),
            field("mtu", Count, "1 takes the bridge's.").part("mtu").check(checks::mtu),
            field("queues", Count, "Packet queues.").part("queues").between(0, 64),
            field("rate", Rate, "A limit in MB per second.").part("rate"),
        ])
}

fn serial() -> Group {
    group("serial", "A serial port. If none is declared, a clone keeps its template's.")
        .repeated(Nesting::Set, 0)
        .device(Key::ById("serial"))
        .fields([
            id(3),
            field("type", Text, "`socket`, or a device of the host.")
                .part("")
                .default("socket")
                .check(checks::serial_port),
        ])
}

fn vga() -> Group {
    group("vga", "The display.").repeated(Nesting::Set, 0).device(Key::Fixed("vga".into())).fields(
        [
            field("type", Text, "Such as `qxl`, `serial0` or `none`.").part("type").default("std"),
            field("memory", Count, "In MiB.").part("memory").between(4, 512),
        ],
    )
}

fn rng() -> Group {
    group("rng", "A source of randomness.").device(Key::Fixed("rng0".into())).fields([
        field("source", Text, "On the host.").part("source").default("/dev/urandom").one_of(&[
            "/dev/urandom",
            "/dev/random",
            "/dev/hwrng",
        ]),
        field("limit", Int, "Bytes per period. 0 is no limit.").part("max_bytes").default(1024),
        field("period", Count, "In milliseconds.").part("period"),
    ])
}

fn smbios() -> Group {
    let names = ["family", "manufacturer", "product", "serial", "sku", "version"];
    group("smbios", "What the firmware says about the machine. It is always in the state.")
        .repeated(Nesting::List, 0)
        .device(Key::Fixed("smbios1".into()))
        .kept()
        .fields(names.map(|name| field(name, Text, "Any text.").part(name)))
        .fields([field("uuid", Text, "It tells this VM from a later one with its vmid.")
            .part("uuid")
            .or_computed()
            .check(checks::uuid)])
}

fn mapping() -> Field {
    field("mapping_id", Text, "A resource mapping of the cluster.").part("mapping")
}

fn pci() -> [Group; 3] {
    let raw = |name| {
        field(name, Text, "Such as `0000:01:00.0`. It needs root@pam's password.").part("host")
    };
    let shown =
        |name, part| field(name, Text, "The id that the guest sees.").part(part).default("");
    let options = || {
        [
            field("pcie", Flag, "Uses PCI Express. It needs `q35`.").part("pcie"),
            field("primary_gpu", Flag, "Makes it the display.").part("x-vga").default(false),
            field("rombar", Flag, "Shows its ROM.").part("rombar").default(true),
            field("mdev", Text, "A mediated device's type.").part("mdev").default(""),
            shown("device_id", "device-id"),
            shown("vendor_id", "vendor-id"),
            shown("sub_device_id", "sub-device-id"),
            shown("sub_vendor_id", "sub-vendor-id"),
        ]
    };
    let slot = |index| {
        let way = |name, about, source: Field| {
            let key = Key::Fixed(format!("hostpci{index}"));
            group(name, about).device(key).fields([source.required()]).fields(options())
        };
        group(format!("pci{index}"), "A PCI slot. It takes one of its blocks.").groups([
            way("mapping", "A mapped device.", mapping()),
            way("raw", "A device by its address.", raw("raw_id")),
        ])
    };
    let switch = |name, about| field(name, Int, about).part(name).unset(Inherit).between(0, 1);
    let mut oldest = group("hostpci", "The old form of `pci`, numbered by position.")
        .repeated(Nesting::List, 16)
        .device(Key::ByPosition("hostpci"))
        .fields([
            raw("host").required(),
            switch("pcie", "1 uses PCI Express."),
            switch("rombar", "0 hides its ROM."),
        ]);
    oldest.is_deprecated = true;
    [
        group("pcis", "PCI devices of the host, by slot.").groups((0..15).map(slot)),
        group("pci", "A PCI device of the host: `pcis` as a list.")
            .repeated(Nesting::List, 16)
            .device(Key::ById("hostpci"))
            .fields([id(15), mapping(), raw("raw_id")])
            .fields(options()),
        oldest,
    ]
}

fn usb() -> [Group; 2] {
    let usb3 = || field("usb3", Flag, "Uses USB 3.").part("usb3").default(false);
    let device =
        || field("device_id", Text, "Vendor and product, such as `046d:c52b`.").part("host");
    let port = || field("port_id", Text, "Bus and port, such as `1-4`.").part("host");
    let slot = |index| {
        let way = |name, about, source: Option<Field>| {
            let key = Key::Fixed(format!("usb{index}"));
            group(name, about).device(key).fields(source.map(Field::required)).fields([usb3()])
        };
        group(format!("usb{index}"), "A USB slot. It takes one of its blocks.").groups([
            way("device", "A device, wherever it is plugged in.", Some(device())),
            way("mapping", "A mapped device.", Some(mapping())),
            way("port", "Whatever is plugged into a port.", Some(port())),
            way("spice", "A device of the SPICE client.", None),
        ])
    };
    let host = field("host", Text, "The old name of `device_id`.").part("host").with(Deprecated);
    [
        group("usbs", "USB devices, by slot.").groups((0..5).map(slot)),
        group("usb", "A USB device: `usbs` as a list. With no source, it is the SPICE client's.")
            .repeated(Nesting::List, 5)
            .device(Key::ById("usb"))
            .fields([id(4), usb3()])
            .fields([device(), port(), mapping(), host].map(|way| way.unset(Alternative))),
    ]
}
