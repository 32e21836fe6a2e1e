//! Everything that exists only so that a project, or a VM, can move here from elsewhere.
//!
//! [`Dialect`] adapts `proxmox_vm_qemu` to the release that a project is pinned to, `imported` keeps
//! track of VMs that were created elsewhere, and [`migrate`] moves a project. Only the code that
//! assembles the plugin imports this module.

mod attr;
mod dialect;
mod disks;
mod imported;
pub mod migrate;
mod table;
mod upgrade;

pub(crate) use dialect::Dialect;
#[cfg(test)]
pub(crate) use imported::ImportedState;

#[cfg(test)]
mod tests {
    mod interface;
    mod states;
}
