//! Where `storage.cfg` puts snippets.

use std::io;
use std::path::{Path, PathBuf};

use pvelink_model::StorageId;
use pvelink_model::advice::Message;
use pvelink_model::property::{Properties, is_on};
use pvelink_model::snippet::SnippetStorage;

use crate::files;

/// The types that Proxmox mounts, and counts as shared whatever their options say.
const NETWORK: [&str; 4] = ["nfs", "cifs", "cephfs", "glusterfs"];

/// What Proxmox assumes if the file has no `local`.
const LOCAL: &str = "dir: local\n\tpath /var/lib/vz\n\tcontent snippets\n";

pub struct StorageSection {
    pub id: StorageId,
    kind: String,
    options: Vec<(String, String)>,
}

pub fn read() -> io::Result<Vec<StorageSection>> {
    match files::read("/etc/pve/storage.cfg") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(parse("")),
        text => Ok(parse(&text?)),
    }
}

pub fn find<'a>(all: &'a [StorageSection], id: &StorageId) -> io::Result<&'a StorageSection> {
    let found = all.iter().find(|it| it.id == *id && it.for_snippets().is_some());
    found.ok_or_else(|| io::Error::other(format!("the storage {id} does not take snippets")))
}

fn parse(text: &str) -> Vec<StorageSection> {
    let mut sections: Vec<StorageSection> = Vec::new();
    let mut is_open = false;
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        if line.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let header = line.split_once(':').and_then(|(kind, id)| {
                let id = id.trim().parse().ok()?;
                Some(StorageSection { id, kind: kind.to_owned(), options: Vec::new() })
            });
            is_open = header.is_some();
            sections.extend(header);
        } else if let Some(section) = sections.last_mut().filter(|_| is_open) {
            // A switch such as `disable` stands alone.
            let (key, value) = line.trim().split_once([' ', '\t']).unwrap_or((line.trim(), "1"));
            section.options.push((key.to_owned(), value.trim().to_owned()));
        }
    }
    if !sections.iter().any(|section| section.id.as_str() == "local") {
        sections.extend(parse(LOCAL));
    }
    sections
}

impl StorageSection {
    fn option(&self, key: &str) -> Option<&str> {
        self.options.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.option(key).unwrap_or_default().split([',', ';', ' '])
    }

    fn is_network(&self) -> bool {
        NETWORK.contains(&self.kind.as_str())
    }

    fn is_local(&self) -> bool {
        self.id.as_str() == "local"
    }

    pub fn is_shared(&self) -> bool {
        self.is_network() || self.option("shared").is_some_and(is_on)
    }

    pub fn for_snippets(&self) -> Option<SnippetStorage> {
        // Proxmox drops a node restriction on `local`.
        let nodes = self.list("nodes").filter(|_| !self.is_local());
        let is_fit = self.list("content").any(|content| content == "snippets")
            && !self.option("disable").is_some_and(is_on);
        is_fit.then(|| SnippetStorage {
            id: self.id.clone(),
            shared: self.is_shared(),
            nodes: nodes.filter_map(|node| node.parse().ok()).collect(),
        })
    }

    fn root(&self) -> Option<PathBuf> {
        match self.option("path") {
            Some(path) => Some(path.into()),
            None if self.is_local() => Some("/var/lib/vz".into()),
            None => self.is_network().then(|| Path::new("/mnt/pve").join(self.id.as_str())),
        }
    }

    pub fn folder(&self) -> Option<PathBuf> {
        let folders = Properties::parse(self.option("content-dirs").unwrap_or_default());
        Some(self.root()?.join(folders.get("snippets").unwrap_or("snippets").trim_matches('/')))
    }

    fn mount_point(&self) -> Option<PathBuf> {
        match self.option("is_mountpoint") {
            Some(path) if path.starts_with('/') => Some(path.into()),
            flag => self.root().filter(|_| self.is_network() || flag.is_some_and(is_on)),
        }
    }

    /// The folder, unless a file written there would lie hidden below a mount point.
    pub fn usable_folder(&self) -> Result<PathBuf, Message> {
        let is_there = self.root().is_some_and(|root| root.is_dir())
            && self.mount_point().is_none_or(|path| is_mounted(&path));
        self.folder().filter(|_| is_there).ok_or_else(|| {
            let text = format!("the storage {} is not mounted", self.id);
            Message::new(text, "see `pvesm status` on that node")
        })
    }
}

fn is_mounted(path: &Path) -> bool {
    let (Ok(path), Ok(mounts)) = (path.canonicalize(), std::fs::read("/proc/self/mounts")) else {
        return false;
    };
    let path = path.to_string_lossy().replace(' ', "\\040");
    String::from_utf8_lossy(&mounts).lines().any(|line| line.split(' ').nth(1) == Some(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_storage_has_its_own_folder_nodes_and_sharing() {
        let cfg = "lvmthin: thin\n\tvgname pve\n\n\
                   dir: odd\n\tpath /srv\n\tcontent iso,snippets\n\tcontent-dirs iso=a,snippets=/b/c\n\tnodes pve,pve2\n\n\
                   dir: off\n\tdisable\n\tpath /off\n\tcontent snippets\n\n\
                   dir: ?\n\tshared 1\n\n\
                   # nfs: old\n\
                   nfs: nas\n\tcontent snippets\n\n\
                   dir: both\n\tpath /both\n\tcontent snippets\n\tshared 1\n";
        let describe = |section: &StorageSection| {
            let SnippetStorage { id, shared, nodes } = section.for_snippets()?;
            Some(format!("{id} {} {shared} {}", section.folder()?.display(), nodes.len()))
        };
        assert_eq!(
            parse(cfg).iter().filter_map(describe).collect::<Vec<_>>(),
            [
                "odd /srv/b/c false 2",
                "nas /mnt/pve/nas/snippets true 0",
                "both /both/snippets true 0",
                "local /var/lib/vz/snippets false 0"
            ]
        );
    }

    #[test]
    fn a_share_that_is_not_mounted_is_not_written_to() {
        let folder = tempfile::tempdir().unwrap();
        let is_usable = |kind: &str, path: &Path, more: &str| {
            parse(&format!("{kind}: a\n\tpath {}\n\t{more}\n", path.display()))[0]
                .usable_folder()
                .is_ok()
        };
        assert!(is_usable("dir", folder.path(), ""));
        assert!(is_usable("dir", folder.path(), "is_mountpoint /proc"));
        assert!(is_usable("nfs", Path::new("/proc"), ""));
        assert!(!is_usable("dir", folder.path(), "is_mountpoint yes"));
        assert!(!is_usable("nfs", folder.path(), ""));
        assert!(!is_usable("dir", &folder.path().join("absent"), ""));
    }
}
