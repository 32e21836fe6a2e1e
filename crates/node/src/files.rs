//! Reading and replacing files, with errors that name them.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use pvelink_model::GuestConfig;

/// Puts `path` into an error.
pub fn with_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// A plain file's text, if it is no larger than Proxmox's own file system allows.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    let read = |path: &Path| {
        // Opening a pipe would wait for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("not a plain file"));
        }
        let mut bytes = Vec::with_capacity(4096);
        File::open(path)?.take(GuestConfig::MAX_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > GuestConfig::MAX_BYTES {
            return Err(io::Error::other("larger than 1 MiB"));
        }
        if bytes.contains(&0) {
            return Err(io::Error::other("not UTF-8 text"));
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    read(path.as_ref()).map_err(with_path(path.as_ref()))
}

/// The names in a folder, or none if it cannot be read.
pub fn names(folder: impl AsRef<Path>) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

/// Whether a file must be whole even after a power cut, which costs a wait for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durable {
    Yes,
    No,
}

/// Replaces a file in one step, so that no reader sees half of it.
pub fn replace(path: &Path, bytes: &[u8], mode: u32, durable: Durable) -> io::Result<()> {
    let draft = path.with_extension(format!("tmp.{:x}", fastrand::u64(..)));
    let write = || {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
        file.write_all(bytes)?;
        if durable == Durable::Yes {
            file.sync_all()?;
        }
        drop(file);
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(with_path(path))
}
