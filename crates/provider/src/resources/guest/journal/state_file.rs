//! What can be told about Terraform's local state without reading it, as it may be encrypted.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{FlockType, fcntl_getlk, getppid};

pub struct StateFile {
    folder: PathBuf,
}

impl StateFile {
    const NAME: &str = "terraform.tfstate";

    /// Where the local backend keeps it by default.
    pub fn of(project: &Path, workspace: &str) -> Self {
        let own = || project.join("terraform.tfstate.d").join(workspace);
        Self { folder: if workspace == "default" { project.to_owned() } else { own() } }
    }

    /// Changes with every write.
    pub fn version(&self) -> Option<String> {
        stamp(&self.folder.join(Self::NAME))
    }

    /// Tells this run from all others. `None` unless the Terraform that started us holds the file's
    /// lock, which proves that it keeps its state there, and that no other run does now.
    pub fn run(&self) -> Option<String> {
        let file = File::open(self.folder.join(Self::NAME)).ok()?;
        let holder = fcntl_getlk(&file, &FlockType::WriteLock.into()).ok()??.pid?;
        // A container gives each run the same process id, so that would not do.
        let lock = self.folder.join(format!(".{}.lock.info", Self::NAME));
        stamp(&lock).filter(|_| Some(holder) == getppid())
    }
}

fn stamp(path: &Path) -> Option<String> {
    let file = fs::metadata(path).ok()?;
    Some(format!("{}-{}-{}.{}", file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
}
