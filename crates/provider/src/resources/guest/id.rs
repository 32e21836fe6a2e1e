//! A guest's resource id, `NODE/qemu/VMID` or `NODE/lxc/VMID`.

use pvelink_cluster::guest::{GuestPath, noun};
use pvelink_model::GuestKind;
use pvelink_model::text::excerpt;

use super::table::{CURRENT_NODE, ID, VMID};
use crate::schema::prelude::*;

pub fn parse(kind: GuestKind, id: &str) -> Result<GuestPath> {
    let path = id.trim().split_once(&format!("/{kind}/")).and_then(|(node, vmid)| {
        Some(GuestPath { node: node.parse().ok()?, vmid: vmid.parse().ok()? })
    });
    path.ok_or_else(|| {
        Issue::error(format!("'{}' is not a {}'s id", excerpt(id), noun(kind)))
            .fix(format!("write it as in pve/{kind}/100"))
    })
}

/// Where `state` says that its guest is.
pub fn stored_path(kind: GuestKind, state: &Value) -> Result<GuestPath> {
    parse(kind, state.text(ID))
}

/// The attributes that say where a guest is.
pub fn location(kind: GuestKind, path: &GuestPath) -> [(AttributeName, Value); 3] {
    let GuestPath { node, vmid } = path;
    let id = format!("{node}/{kind}/{vmid}");
    [(ID, id.into()), (VMID, vmid.get().into()), (CURRENT_NODE, node.as_str().into())]
}
