//! The resources that are one file on a storage: `proxmox_storage_iso` and `proxmox_cloud_init_disk`.

mod resource;
mod table;

pub use resource::FileResource;
pub use table::FileKind;
