//! The resources and data sources.

pub mod access;
pub mod addresses;
pub mod guest;
pub mod ha_groups;
pub mod images;
pub mod lxc;
pub mod qemu;
pub mod snippet;
