//! Attributes that are no setting of the VM: how it is made, where it goes, and what is found out.

use pvelink_tfplugin::Type;

use crate::resources::guest::field::Codec::{Count, Flag, Int, Other, Text};
use crate::resources::guest::field::Trait::{Replaces, Sensitive};
use crate::resources::guest::field::{Field, field};
use crate::resources::guest::{addresses, checks};
use crate::telmate::imported::MIGRATED_FROM;

pub fn fields() -> impl Iterator<Item = Field> {
    [origin(), addresses::fields(), results(), unused()].into_iter().flatten()
}

fn origin() -> Vec<Field> {
    // These have a default so that null is left to mean "unknown, since the VM was imported".
    let fixed = |field: Field| field.with(Replaces);
    vec![
        fixed(field("vmid", Count, "If unset or 0, the next that is free.").or_computed())
            .between(100, 999_999_999),
        fixed(field("clone", Text, "The name of the template or VM to clone.").default("")),
        fixed(field("clone_id", Count, "Its vmid, in place of `clone`.").default(0))
            .between(100, 999_999_999),
        fixed(field("full_clone", Flag, "False makes a linked clone.").default(true)),
        fixed(field("pxe", Flag, "Boots from the network. `boot` must name a NIC.").default(false)),
        fixed(field("force_recreate_on_change_of", Text, "Any text.").default("")),
        field("storage", Text, "Where a full clone's disks go, unless they are declared.")
            .check(checks::storage),
        field("force_create", Flag, "Makes the VM with no word about another of the same name.")
            .default(false),
        field("target_node", Text, "The node. A change migrates the VM.").check(checks::node),
        field(
            "target_nodes",
            Other(Type::set(Type::String)),
            "Nodes to choose from, by free memory. The VM stays while it is on one of them.",
        )
        .check(checks::node),
        field("automatic_reboot", Flag, "Reboots the VM when a change needs it.").default(true),
        field(
            "automatic_reboot_severity",
            Text,
            "What a change that needs a reboot gives when `automatic_reboot` is false. If unset, a warning.",
        )
        .one_of(&["error", "warning"]),
    ]
}

fn results() -> Vec<Field> {
    let unused = [("file", Type::String), ("slot", Type::Number), ("storage", Type::String)];
    let computed = [
        field("current_node", Text, "The node that the VM is on."),
        field("linked_vmid", Int, "The template that a linked clone rests on, or 0."),
        field(
            MIGRATED_FROM,
            Text,
            "`2.9`, `3.0.1` or `3.0.2`, if the state has come from that series of Telmate's.",
        ),
        field("reboot_required", Flag, "Whether a change waits for a reboot."),
        field("unused_disk", Other(Type::list(Type::object(unused))), "Detached disks."),
    ];
    let id = field("id", Text, "`NODE/qemu/VMID`.").or_computed();
    computed.into_iter().map(Field::computed).chain([id]).collect()
}

fn unused() -> Vec<Field> {
    let sleep = |name, seconds| field(name, Int, "Ignored: nothing sleeps.").default(seconds);
    let ignored = |name| field(name, Text, "Ignored, as it is by Telmate.");
    vec![
        sleep("additional_wait", 5),
        sleep("clone_wait", 10),
        sleep("ci_wait", 30),
        ignored("bootdisk").or_computed(),
        ignored("os_type"),
        ignored("os_network_config"),
        ignored("ssh_forward_ip"),
        ignored("ssh_user"),
        ignored("ssh_private_key").with(Sensitive),
    ]
}
