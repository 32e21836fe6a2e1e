//! Finds the folders and files of the workspace.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// Cargo's target directory, wherever the user's settings put it. This program lies in its `debug`.
pub fn target() -> PathBuf {
    let program = env::current_exe().expect("/proc is mounted");
    program.ancestors().nth(2).expect("cargo built this program").to_owned()
}

/// The cache of tools that are not installed as Debian packages.
pub fn tools() -> PathBuf {
    target().join("tools")
}

/// The user's `PATH`, then the cached tools, then the folders that Debian leaves out for users.
pub fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain([tools().join("bin"), "/usr/sbin".into(), "/sbin".into()])
        .collect()
}

/// The source files whose path `wanted` accepts, sorted. Git is not used, because a source tarball
/// has no repository.
pub fn files(wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let mut folders = vec![root().to_owned()];
    let mut files = Vec::new();
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            let path = entry.path();
            if entry.file_type()?.is_dir() {
                let generated =
                    [".git", ".terraform", "target"].iter().any(|name| path.ends_with(name));
                folders.extend((!generated).then_some(path));
            } else if wanted(&path) {
                files.push(path.strip_prefix(root())?.to_owned());
            }
        }
    }
    files.sort();
    Ok(files)
}
