//! Snippets, and the node program's requests and replies about them.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{Invalid, NodeName, Owner, StorageId, Vmid, checked_name, serde_as_text};

/// The most that Proxmox reads of a cloud-init snippet.
pub const MAX_BYTES: usize = 1 << 20;

checked_name!(
    /// A file in a storage's folder of snippets.
    SnippetName,
    "-._+@",
    "a snippet's name (a letter or digit, then those, '-', '.', '_', '+' or '@')"
);

/// Such as `local:snippets/user.yml`, as it stands in `cicustom`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{storage}:snippets/{name}")]
pub struct SnippetId {
    pub storage: StorageId,
    pub name: SnippetName,
}

impl FromStr for SnippetId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (storage, name) = text
            .split_once(":snippets/")
            .ok_or_else(|| Invalid::new(text, "a snippet's id, such as local:snippets/user.yml"))?;
        Ok(Self { storage: storage.parse()?, name: name.parse()? })
    }
}

serde_as_text!(SnippetId);

/// What a snippet holds. It often has passwords, so `Debug` shows only its length.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnippetText(pub String);

impl fmt::Debug for SnippetText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

/// Each is about the files that one node sees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SnippetRequest {
    /// Replies `Storages`.
    Storages,
    /// Replies `Snippets`: for a restricted key, only its service account's.
    List { storage: StorageId },
    /// Replies `Snippet`.
    Read { id: SnippetId },
    /// Replies `Changed`. Only an administrator may name an `owner` other than itself.
    Put {
        id: SnippetId,
        text: SnippetText,
        existing: OverwritePolicy,
        owner: Option<Owner>,
        dry_run: bool,
    },
    /// Replies `Changed`. With `only_here`, other nodes keep their copies, so only this node's
    /// guests can block the removal.
    Remove { id: SnippetId, only_here: bool, dry_run: bool },
}

/// What to do about a file that is there with other content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OverwritePolicy {
    Refuse,
    ReplaceOwn,
    /// For a restricted key, this is no more than [`Self::ReplaceOwn`].
    ReplaceAny,
}

/// An enabled storage that takes snippets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnippetStorage {
    pub id: StorageId,
    /// Whether every node sees the same files.
    pub shared: bool,
    /// The nodes that have it. Empty for all.
    pub nodes: Vec<NodeName>,
}

/// A file in a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedSnippet {
    pub name: SnippetName,
    pub bytes: u64,
    /// The service account whose key may change it.
    pub owner: Option<Owner>,
    /// Shows whether two copies differ. It is not a cryptographic hash.
    pub checksum: u64,
    /// The guests that refer to the file, as far as the login may see them.
    pub used_by: Vec<Vmid>,
}

/// What a node has under a snippet's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SnippetLookup {
    Nothing,
    /// Something that this login may not read, and why.
    Foreign(String),
    File(SnippetText),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_cannot_leave_its_folder_or_add_to_cicustom() {
        let good = "nfs-1:snippets/web_1+a@b.yml";
        assert_eq!(good.parse::<SnippetId>().unwrap().to_string(), good);
        for name in ["../x", "a/b", ".pvelink", "", "a,user=b", "a b", "a\n"] {
            assert!(format!("local:snippets/{name}").parse::<SnippetId>().is_err(), "{name}");
        }
    }

    #[test]
    fn a_log_never_shows_the_content() {
        assert_eq!(format!("{:?}", SnippetText("password: x".into())), "<11 bytes>");
    }
}
