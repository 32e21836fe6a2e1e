//! Every attribute of `proxmox_lxc`, once.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::{Ipv4Net, Ipv6Net};
use pvelink_cluster::guest::lxc::setting;
use pvelink_tfplugin::{Nesting, Type};

use crate::resources::guest::addresses;
use crate::resources::guest::checks::{self, expect};
use crate::resources::guest::field::Codec::{Count, Flag, Int, Other, Rate, Text};
use crate::resources::guest::field::Trait::{Replaces, Sensitive};
use crate::resources::guest::field::Unset::{Inherit, Keep};
use crate::resources::guest::field::{Field, field};
use crate::resources::guest::group::{Group, group};
use crate::timeouts;

pub static CONTAINER: LazyLock<Group> = LazyLock::new(|| {
    group("", "A container: made from an OS template or a backup, or cloned.")
        .fields(origin())
        .fields(settings())
        .fields(placement())
        .fields(addresses::fields())
        .fields(results())
        .groups([features(), rootfs(), mountpoint(), network(), timeouts::block()])
});

/// Arguments whose change alone asks nothing of a container that exists.
pub const PASSIVE: [&str; 7] =
    ["bwlimit", "force", "full", "ignore_unpack_errors", "restore", "target_node", "unique"];

/// What Proxmox takes a key to be that is absent.
pub fn assumed(key: &str) -> &'static str {
    match key {
        "arch" => "amd64",
        "cmode" => "tty",
        "console" => "1",
        // Under cgroup v2 it is 100, but Telmate's states say 1024.
        "cpuunits" => "1024",
        "memory" | "swap" => "512",
        "tty" => "2",
        _ => "",
    }
}

fn origin() -> Vec<Field> {
    let fixed = |name, about| field(name, Text, about).with(Replaces);
    vec![
        field("vmid", Count, "If unset or 0, the next that is free.")
            .or_computed()
            .with(Replaces)
            .between(100, 999_999_999),
        fixed(
            "ostemplate",
            "The OS template, such as `local:vztmpl/debian.tar.zst`, or with `restore` the backup.",
        ),
        fixed("clone", "The vmid or the host name of the container to clone."),
        fixed("clone_storage", "Where a full clone's volumes go.").check(checks::storage),
        fixed("password", "Root's password. Not for a clone.").with(Sensitive).check(|text| {
            let is_long_enough = text.chars().count() >= 5;
            is_long_enough.then_some(()).ok_or_else(|| "password needs 5 characters or more".into())
        }),
        fixed("ssh_public_keys", "Root's keys, one to a line. Not for a clone.")
            .check(checks::ssh_keys),
        field(
            "full",
            Flag,
            "Whether a clone is a full one. If unset, it is linked if its source is a template and there is no `clone_storage`.",
        ),
        field("restore", Flag, "Makes the container from a backup."),
        field("unique", Flag, "With `restore`, gives the backup's NICs new MAC addresses."),
        field("ignore_unpack_errors", Flag, "Goes on if the template cannot be wholly unpacked."),
        field(
            "force",
            Flag,
            "Only gives a warning: a guest that has the vmid is never overwritten.",
        ),
        field("bwlimit", Count, "KiB per second for making, moving and migrating volumes."),
    ]
}

fn settings() -> Vec<Field> {
    let keyed = |name: &'static str, codec, about| field(name, codec, about).key(name);
    let inherited = |name, codec, about| keyed(name, codec, about).unset(Inherit);
    vec![
        keyed("hostname", Text, "A DNS name.").unset(Keep).check(checks::dns_name),
        keyed("arch", Text, "The CPU architecture.")
            .default("amd64")
            .one_of(&["amd64", "i386", "arm64", "armhf", "riscv32", "riscv64"]),
        keyed("ostype", Text, "The distribution. If unset, Proxmox finds it out.").or_computed(),
        keyed("unprivileged", Flag, "It cannot change. False for a new container unless set, which on Proxmox 9 takes Sys.Modify on `/`.").unset(Keep),
        inherited("cores", Count, "With none, it may use all.").between(1, 8192),
        keyed("cpulimit", Rate, "The most CPU time, in cores. 0 is no limit.").default(0),
        keyed("cpuunits", Int, "Its weight against other guests.").default(1024).between(0, 500_000),
        keyed("memory", Int, "MiB.").default(512).between(16, i32::MAX.into()),
        keyed("swap", Int, "MiB.").default(0),
        keyed("cmode", Text, "What the console opens.").default("tty").one_of(&["shell", "console", "tty"]),
        keyed("console", Flag, "Attaches `/dev/console`.").default(true),
        keyed("tty", Int, "How many terminals it has.").default(2).between(0, 6),
        inherited("nameserver", Text, "Addresses, separated by spaces.").check(checks::name_servers),
        inherited("searchdomain", Text, "DNS search domains."),
        keyed("onboot", Flag, "Starts it when its node boots.").default(false),
        inherited("startup", Text, "Such as `order=1,up=30`."),
        inherited("hookscript", Text, "A snippet that the node runs. Only root@pam may set it.").check(checks::volume),
        keyed("protection", Flag, "Forbids removing it, and changing its mount points.").default(false),
        keyed("tags", Text, "Separated by `;` or `,`.").check(checks::tags),
        field("description", Text, "Notes, in Markdown. A clone does not keep its source's.").key("description").unset(Inherit).check(checks::description),
        inherited("lock", Text, "Locks it, last of all. Only `pct unlock` lifts that."),
        keyed("template", Flag, "Makes it a template, for good.").unset(Keep),
    ]
}

fn placement() -> Vec<Field> {
    vec![
        field("target_node", Text, "The node. A change stops the container and migrates it. If unset, the one with most free memory.")
            .unset(Keep)
            .check(checks::node),
        field("pool", Text, "The resource pool.").key("@pool").check(checks::pool),
        field("hastate", Text, "Puts it under the HA manager, with this requested state.")
            .key("@ha-state")
            .one_of(&["started", "stopped", "enabled", "disabled", "ignored"]),
        field("hagroup", Text, "The HA group (Proxmox 8). It needs `hastate`.").key("@ha-group"),
        field("start", Flag, "Starts a new container. A change starts it or shuts it down; otherwise it is left as it is.")
            .key("@start")
            .default(false),
        field("automatic_reboot", Flag, "Reboots it when a change needs that. False refuses such a change.").default(true),
    ]
}

fn results() -> Vec<Field> {
    let texts = || Other(Type::list(Type::String));
    let computed = [
        field("current_node", Text, "The node that it is on."),
        field("unused", texts(), "The keys of its detached volumes, such as `unused0`."),
        field(
            "known_by",
            texts(),
            "What tells it from a later guest with its vmid: its MAC addresses, or its host name if it has no NIC.",
        ),
    ];
    let id = field("id", Text, "`NODE/lxc/VMID`.").or_computed();
    computed.into_iter().map(Field::computed).chain([id]).collect()
}

fn part(
    name: &'static str,
    codec: crate::resources::guest::field::Codec,
    about: &'static str,
) -> Field {
    field(name, codec, about).part(name)
}

fn features() -> Group {
    let switch = |name, about| part(name, Flag, about).default(false);
    group("features", "What it may do beyond the usual. Only root@pam may set more than `nesting`, or any for a privileged container.")
        .repeated(Nesting::Set, 1)
        .fields([
            switch("fuse", "FUSE mounts."),
            switch("keyctl", "The keyctl system call."),
            switch("mknod", "Making device nodes."),
            switch("nesting", "Containers within it, and systemd's own isolation."),
            part("mount", Text, "File system types that it may mount, separated by `;`.").default(""),
        ])
}

/// What the root and the other mount points have in common.
fn volume_options() -> [Field; 4] {
    [
        part("acl", Flag, "Turns ACLs on or off.").unset(Inherit),
        part("replicate", Flag, "False leaves it out of replication.").unset(Inherit),
        part("quota", Flag, "User quotas."),
        part("shared", Flag, "Says that a folder or device is on every node."),
    ]
}

fn size() -> Field {
    part("size", Text, "Such as `8G`. It can only grow.").check(|text| {
        expect(setting::parse_size(text).is_some(), text, "a size, such as 8G or 512M")
    })
}

fn rootfs() -> Group {
    group(
        "rootfs",
        "The root volume. If unset, a clone keeps its source's, and any other gets 4G on `local`.",
    )
    .fields([
        field("storage", Text, "A change stops the container and moves the volume.")
            .part("@storage")
            .required()
            .check(checks::storage),
        size().required(),
        part("ro", Flag, "Read-only."),
        field("volume", Text, "The volume's id.").part("@volume").computed(),
    ])
    .fields(volume_options())
}

fn mountpoint() -> Group {
    group("mountpoint", "A further volume, or a folder or device of the host, which only root@pam may mount. Removing the block only detaches it.")
        .repeated(Nesting::List, 0)
        .fields([
            field("key", Text, "Any name. With it, a block keeps its volume when both `slot` and `mp` change. In the state it is empty for a mount point that is not declared.").required(),
            field("slot", Int, "The N of `mpN`.").required().between(0, 255),
            part("mp", Text, "The path in the container.").required(),
            field("storage", Text, "Where its volume is, or a path on the host. A change stops the container and moves the volume.")
                .part("@storage")
                .unset(Keep)
                .check(|text| if setting::is_host_path(text) { Ok(()) } else { checks::storage(text) }),
            size().unset(Keep),
            field("volume", Text, "A volume that exists, or a path on the host. It wins over `storage`.")
                .part("@volume")
                .or_computed()
                .check(checks::device_or_volume),
            field("file", Text, "The volume's name on its storage. Setting it only gives a warning.").part("@file").or_computed(),
            part("backup", Flag, "Includes it in backups.").default(false),
        ])
        .fields(volume_options())
}

fn network() -> Group {
    let ip = |text: &str| {
        let is_valid = matches!(text, "dhcp" | "manual") || text.parse::<Ipv4Net>().is_ok();
        expect(is_valid, text, "dhcp, manual, or an address such as 192.0.2.10/24")
    };
    let ip6 = |text: &str| {
        let is_valid =
            matches!(text, "auto" | "dhcp" | "manual") || text.parse::<Ipv6Net>().is_ok();
        expect(is_valid, text, "auto, dhcp, manual, or an address such as 2001:db8::10/64")
    };
    let tag =
        |text: &str| expect(matches!(text.parse(), Ok(-1..=4094)), text, "a VLAN from 1 to 4094");
    group("network", "A NIC. The first block is `net0`. A clone keeps those that are not declared.")
        .repeated(Nesting::List, 32)
        .fields([
            field("id", Int, "The N of `netN`.").computed(),
            part("name", Text, "Its name in the container, such as `eth0`.").required(),
            part("bridge", Text, "Such as `vmbr0`."),
            part("hwaddr", Text, "If unset, Proxmox picks one.").or_computed().check(checks::mac),
            part("ip", Text, "`dhcp`, `manual`, or an address with its prefix.").check(ip),
            part("gw", Text, "The IPv4 gateway.")
                .check(|text| expect(text.parse::<Ipv4Addr>().is_ok(), text, "an IPv4 address")),
            part("ip6", Text, "`auto`, `dhcp`, `manual`, or an address with its prefix.")
                .check(ip6),
            part("gw6", Text, "The IPv6 gateway.")
                .check(|text| expect(text.parse::<Ipv6Addr>().is_ok(), text, "an IPv6 address")),
            part("firewall", Flag, "Applies Proxmox's firewall."),
            part("mtu", Count, "In bytes.").between(64, 65_535),
            part("rate", Rate, "MB per second."),
            part("tag", Count, "The VLAN.").or_computed().unset(Inherit).check(tag),
            part("trunks", Text, "VLANs to pass through, separated by `;`.")
                .or_computed()
                .unset(Inherit),
            part("type", Text, "The kind of link.").or_computed().one_of(&["veth"]),
        ])
}
