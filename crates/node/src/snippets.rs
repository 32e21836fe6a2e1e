//! Snippets on this node's storages. The API hides them from all but a storage's administrator.

use std::path::{Path, PathBuf};

use crate::files;

/// Whether a volume such as `local:snippets/user.yml` exists, or `None` if that cannot be told.
pub fn exists(volume: &str) -> Option<bool> {
    let (storage, name) =
        volume.split_once(":snippets/").filter(|(_, name)| !name.contains('/'))?;
    let root = root(&files::read("/etc/pve/storage.cfg").ok()?, storage)?;
    // Proxmox mounts a share only when it is needed.
    let is_there = root.join("snippets").is_dir() || !root.starts_with("/mnt");
    is_there.then(|| root.join("snippets").join(name).is_file())
}

/// A storage's folder, if it has one with the usual layout.
fn root(storage_cfg: &str, storage: &str) -> Option<PathBuf> {
    let is_header = |line: &str| line.starts_with(|c: char| c.is_ascii_alphabetic());
    let mut lines = storage_cfg.lines();
    lines.find(|line| {
        is_header(line) && line.split_once(':').is_some_and(|(_, id)| id.trim() == storage)
    })?;
    let mut options =
        lines.take_while(|line| !is_header(line)).filter_map(|line| line.trim().split_once(' '));
    if options.clone().any(|(key, _)| key == "content-dirs") {
        return None;
    }
    options.find(|(key, _)| *key == "path").map(|(_, path)| Path::new(path.trim()).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storage_never_gets_the_next_ones_folder() {
        let cfg = "lvmthin: thin\n\tvgname pve\n\ndir: local\n\tpath /var/lib/vz\n\n\
                   dir: odd\n\tpath /srv\n\tcontent-dirs snippets=elsewhere\n";
        let roots = ["thin", "local", "odd", "absent"].map(|storage| root(cfg, storage));
        assert_eq!(roots, [None, Some("/var/lib/vz".into()), None, None]);
    }
}
