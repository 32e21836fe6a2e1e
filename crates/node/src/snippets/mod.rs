//! Snippets on this node's storages. The API cannot write them, and hides them from all but a
//! storage's administrator.
//!
//! [`storage`] finds the folder, [`uses`] the guests that name a file in it, and [`folder`] decides
//! who may do what there.

mod folder;
mod storage;
mod uses;

use pvelink_model::advice::Message;
use pvelink_model::protocol::NodeReply;
use pvelink_model::snippet::SnippetRequest;
use pvelink_model::{NodeName, Scope, StorageId};

use folder::SnippetFolder;

pub fn handle(
    request: SnippetRequest,
    node: &NodeName,
    scope: Option<&Scope>,
) -> Result<NodeReply, Message> {
    let storages = storage::read()?;
    let open = |id: &StorageId| -> Result<SnippetFolder, Message> {
        let path = storage::find(&storages, id)?.usable_folder()?;
        // Two storages may be two names for one folder.
        let same = storages.iter().filter(|it| it.folder().as_ref() == Some(&path));
        let uses = uses::read(&same.map(|it| &it.id).collect::<Vec<_>>(), scope)?;
        Ok(SnippetFolder { storage: id.clone(), path, scope: scope.cloned(), uses })
    };
    Ok(match request {
        SnippetRequest::Storages => NodeReply::Storages(
            storages.iter().filter_map(storage::StorageSection::for_snippets).collect(),
        ),
        SnippetRequest::List { storage } => NodeReply::Snippets(open(&storage)?.list()),
        SnippetRequest::Read { id } => NodeReply::Snippet(open(&id.storage)?.read(&id.name)?),
        SnippetRequest::Put { id, text, existing, owner, dry_run } => NodeReply::Changed(
            open(&id.storage)?.put(&id.name, &text.0, existing, owner.as_ref(), dry_run)?,
        ),
        SnippetRequest::Remove { id, only_here, dry_run } => {
            let is_local = only_here && !storage::find(&storages, &id.storage)?.is_shared();
            let only_for = is_local.then_some(node);
            NodeReply::Changed(open(&id.storage)?.remove(&id.name, only_for, dry_run)?)
        }
    })
}

/// Whether a volume such as `local:snippets/user.yml` exists, or `None` if that cannot be told.
pub fn exists(volume: &str) -> Option<bool> {
    let (id, name) = volume.split_once(":snippets/").filter(|(_, name)| !name.contains('/'))?;
    let storages = storage::read().ok()?;
    let folder = storage::find(&storages, &id.parse().ok()?).ok()?.usable_folder().ok()?;
    Some(folder.join(name).is_file())
}
