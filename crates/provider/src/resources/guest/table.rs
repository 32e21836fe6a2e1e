//! The attributes that VMs and containers have in common.

use pvelink_cluster::guest::noun;
use pvelink_model::GuestKind;

use super::{addresses, checks};
use crate::schema::AttributeFlag::Replaces;
use crate::schema::Codec::{Count, Text};
use crate::schema::{BlockFlag, BlockSpec, Target, attribute, block, names, timeouts};

pub const HA_STATES: &[&str] = &["started", "stopped", "enabled", "disabled", "ignored"];

names! { guest_table(GuestKind::Qemu, "") => CURRENT_NODE, ID, VMID }

/// The start of a VM's or a container's table.
pub fn guest_table(kind: GuestKind, description: &str) -> BlockSpec {
    block("", description)
        // Telmate's schema has defaults on attributes that are not computed, and its states hold
        // blanks where a configuration has null. Terraform accepts neither in a checked plan.
        .with(BlockFlag::LegacyTypeSystem)
        .attributes([
            attribute("id", Text, &format!("`NODE/{kind}/VMID`.")).or_computed(),
            attribute("vmid", Count, "If unset or 0, the next that is free.")
                .or_computed()
                .with(Replaces)
                .between(100, 999_999_999),
            attribute("current_node", Text, &format!("The node that the {} is on.", noun(kind)))
                .computed(),
            attribute("tags", Text, "Separated by `;` or `,`.").key("tags").check(checks::tags),
            attribute("pool", Text, "The resource pool.").maps_to(Target::Pool).check(checks::pool),
        ])
        .attributes(addresses::attributes())
        .blocks([timeouts::table()])
}
