//! The attributes of Telmate's `proxmox_vm_qemu` that this module reads by name.

pub use crate::resources::qemu::attr::*;

crate::schema::names! { tests::OLDER_VM =>
    ADDITIONAL_WAIT, AGENT, AGENT_TIMEOUT, BACKUP, BRIDGE, CI_WAIT, CIPASSWORD, CIUSER, CLONE_WAIT,
    CLOUDINIT_CDROM_STORAGE, CORES, CPU, CPU_TYPE, DISCARD, DISK_GB, EMULATESSD, FILE,
    FORCE_RECREATE_ON_CHANGE_OF, GUEST_AGENT_READY_TIMEOUT, IOTHREAD, MAC, MEDIA, NIC, NUMA, ONCREATE,
    PREPROVISION, REPLICATE, SKIP_IPV4, SOCKETS, SSHKEYS, STORAGE_TYPE, VCPUS, VLAN, VOLUME,
}

#[cfg(test)]
mod tests {
    pub use crate::telmate::table::OLDER_VM;
}
