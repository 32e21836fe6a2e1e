//! Why a snippet could not be read, written or removed.

use pvelink_connect::ConnectError;
use pvelink_model::advice::{Advice, Hint, SettingHint};
use pvelink_model::text::listed;
use pvelink_model::{NodeName, StorageId};

use super::ContentError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SnippetError {
    #[error(transparent)]
    Node(#[from] ConnectError),
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error(
        "there is no enabled storage {storage} that takes snippets\n{}",
        if others.is_empty() { "No storage does.".to_owned() } else { format!("These do: {}.", listed(others)) }
    )]
    NoStorage { storage: StorageId, others: Vec<StorageId> },
    #[error("there is no node {node} with the storage {storage}")]
    NotOnNode { storage: StorageId, node: NodeName, others: Vec<NodeName> },
    #[error("{0} is offline, so its snippets are out of reach")]
    Offline(NodeName),
    #[error("snippets need an SSH login, since Proxmox's API cannot write them")]
    NoLogin,
}

impl Advice for SnippetError {
    fn hint(&self) -> Hint {
        match self {
            Self::Node(error) => error.hint(),
            Self::Content(error) => error.hint(),
            Self::NoStorage { .. } => Hint::from("choose such a storage")
                .or("add the content type `snippets` under Datacenter > Storage"),
            Self::NotOnNode { others, .. } => format!("choose among {}", listed(others)).into(),
            Self::Offline(_) => "run this again when it is back".into(),
            Self::NoLogin => {
                Hint::from("run `pvelink setup root@NODE`").or(SettingHint::CloudInitDisk)
            }
        }
    }
}
