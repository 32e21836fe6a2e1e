//! Everything that exists only so that a project can move here from Telmate's provider.
//!
//! [`Dialect`] adapts `proxmox_vm_qemu` to the release that a project is pinned to, and [`migrate`]
//! moves a project. Only the code that assembles the plugin imports this module.

mod attr;
mod dialect;
mod disks;
pub mod migrate;
mod series;
mod table;
mod upgrade;

pub(crate) use dialect::Dialect;

#[cfg(test)]
mod tests {
    mod interface;
    mod states;
}
