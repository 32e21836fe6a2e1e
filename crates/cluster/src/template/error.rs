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
    #[error("no storage takes snippets")]
    NoSnippets,
    #[error("Proxmox cannot check a volume's checksum")]
    ChecksumOfVolume,
    #[error("the user, the password, the keys and the agent all need a cloud-init drive")]
    NoCloudInitDrive,
    #[error("the agent's snippet would replace the vendor data in cicustom")]
    VendorDataConflict,
    #[error("the node {0} does not exist, or is offline")]
    NoNode(String, String),
    #[error("{0} does not exist on {1}\nOr else this login may not see it.")]
    NoVolume(VolumeId, NodeName),
    #[error(
        "Proxmox does not import {0}\n\
         It takes only a guest's disk, or a qcow2, raw or vmdk file in a storage's import folder."
    )]
    NotImportable(VolumeId),
    #[error(
        "{node} has another template called {name}: {vmid}\n\
         It is made from another image or with another checksum, or has other disks. It was not touched."
    )]
    Exists { name: TemplateName, node: NodeName, vmid: Vmid },
    #[error("the image's disk has {has}, which is more than {wanted}\nProxmox only grows disks.")]
    Shrink { has: DiskSize, wanted: DiskSize },
    #[error("template {0} has linked clones: {clones}\nThey need its disk. Nothing was removed.", clones = listed(.1))]
    InUse(Vmid, BTreeSet<Vmid>),
    #[error(
        "VM {0} is left from an unfinished run, but somebody has started it\nIt was not touched."
    )]
    Started(Vmid),
    #[error("interrupted")]
    Interrupted,
}

impl Advice for TemplateError {
    fn hint(&self) -> Hint {
        match self {
            Self::Api(error) => error.hint(),
            Self::File(error) => error.hint(),
            Self::Vm(error) => error.hint(),
            Self::Snippet(error) => error.hint(),
            Self::NoSnippets => "run `pvelink setup root@NODE`, which offers to add that".into(),
            Self::ChecksumOfVolume => "leave it out, or give the image's URL or file".into(),
            Self::NoCloudInitDrive => "keep the drive, or leave them out".into(),
            Self::VendorDataConflict => {
                "install the agent from your own snippet, and set agent=1".into()
            }
            Self::NoNode(_, online) => format!("name one of: {online}").into(),
            Self::NoVolume(..) => "put it there, or give a URL or a file".into(),
            Self::NotImportable(_) => Hint::from("give the image's URL or file")
                .or("move it to that folder under its format's name"),
            Self::Exists { .. } => "choose another name, or remove that template".into(),
            Self::Shrink { has, .. } => format!("ask for {has} or more").into(),
            Self::InUse(..) => Hint::from("keep it and make the new template under another name")
                .or("remove the clones first"),
            Self::Started(_) => "rename it to keep it, or stop it".into(),
            Self::Interrupted => Hint::NONE,
        }
    }
}
