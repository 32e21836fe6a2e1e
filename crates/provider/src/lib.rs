//! The Terraform and OpenTofu provider `pvelink/proxmox`: its schemas, and the mapping between
//! Terraform's values and `pvelink_cluster`.
//!
//! It makes no HTTP request of its own, and does not know the plugin protocol.
//!
//! [`plugin`] lists what is provided. Each part reaches the cluster through one [`Context`].

mod context;
pub mod doctor;
pub mod install;
mod resources;
mod settings;
pub mod telmate;
mod timeouts;
mod wording;

use pvelink_connect::NodeProgram;
use pvelink_tfplugin::Plugin;
use resources::{access, addresses, ha_groups, images, lxc, qemu, snippet};

pub use context::Context;
pub use pvelink_tfplugin::was_started_as_plugin;

/// `program` is the node program.
pub fn plugin(program: NodeProgram) -> Plugin {
    let context = Context::new(program);
    let plugin = Plugin::new(settings::ProviderBlock(context.clone()));
    access::add_resources(images::add_resources(plugin, &context), &context)
        .resource("proxmox_snippet", snippet::Snippet::new(context.clone()))
        .resource(
            "proxmox_vm_qemu",
            qemu::VmQemu::new(context.clone(), telmate::dialect::Dialect::pinned()),
        )
        .resource("proxmox_lxc", lxc::Lxc(context.clone()))
        .data_source("proxmox_ha_groups", ha_groups::HaGroups(context.clone()))
        .data_source("proxmox_addresses", addresses::Addresses(context.clone()))
        // For projects in which `proxmox` is another provider.
        .data_source("pvelink_addresses", addresses::Addresses(context))
}
