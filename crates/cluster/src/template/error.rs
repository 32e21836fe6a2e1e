//! Why a template cannot be made or removed.

use std::collections::BTreeSet;

use pvelink_model::advice::{Advice, Hint};
use pvelink_model::text::listed;
use pvelink_model::{DiskSize, NodeName, Vmid, VolumeId};

use super::TemplateName;
use crate::{files, guest};

#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error(transparent)]
    Api(#[from] pvelink_api::ApiError),
    #[error(transparent)]
    File(#[from] files::FileError),
    #[error(transparent)]
    Vm(#[from] guest::GuestError),
    #[error(transparent)]
    Snippet(#[from] crate::snippet::SnippetError),
    #[error(
        "no storage takes snippets\nfix: run `pvelink setup root@NODE`, which offers to add that"
    )]
    NoSnippets,
    #[error("{0}")]
    Contradiction(&'static str),
    #[error("the node {0} does not exist, or is offline\nfix: name one of: {1}")]
    NoNode(String, String),
    #[error(
        "{0} does not exist on {1}\nOr else this login may not see it.\nfix: put it there, or give a URL or a file"
    )]
    NoVolume(VolumeId, NodeName),
    #[error(
        "Proxmox does not import {0}\nIt takes only a guest's disk, or a qcow2, raw or vmdk file in a storage's import folder.\n\
         fix: give the image's URL or file, or move it to that folder under its format's name"
    )]
    NotImportable(VolumeId),
    #[error(
        "{node} has another template called {name}: {vmid}\n\
         It is made from another image or with another checksum, or has other disks. It was not touched.\n\
         fix: choose another name, or remove that template"
    )]
    Exists { name: TemplateName, node: NodeName, vmid: Vmid },
    #[error(
        "the image's disk has {has}, which is more than {wanted}\nProxmox only grows disks.\nfix: ask for {has} or more"
    )]
    Shrink { has: DiskSize, wanted: DiskSize },
    #[error(
        "template {0} has linked clones: {clones}\nThey need its disk. Nothing was removed.\n\
         fix: keep it and make the new template under another name, or remove the clones first",
        clones = listed(.1)
    )]
    InUse(Vmid, BTreeSet<Vmid>),
    #[error(
        "VM {0} is left from an unfinished run, but somebody has started it\nIt was not touched.\n\
         fix: rename it to keep it, or stop it"
    )]
    Started(Vmid),
    #[error("interrupted")]
    Interrupted,
}

impl Advice for TemplateError {
    fn hint(&self) -> Hint {
        match self {
            Self::Vm(error) => error.hint(),
            _ => Hint::NONE,
        }
    }
}
