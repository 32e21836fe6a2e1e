//! Reading the user's text files, and writing private files atomically.

use std::fmt::Display;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use pvelink_api::Ca;
use pvelink_model::text::{excerpt, without_bom};
use tempfile::NamedTempFile;

/// The most that any settings file may hold.
const MAX_FILE: u64 = 1 << 20;

pub fn read_ca(path: &Path) -> Result<Ca, String> {
    let about = |why: &dyn Display| format!("{}: {why}", excerpt(&path.to_string_lossy()));
    read_text(path).map_err(|why| about(&why))?.parse().map_err(|why| about(&why))
}

/// A text file of at most 1 MiB, with plain line ends and no byte order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| io::Error::other("it is not UTF-8 text"))?;
    Ok(without_bom(&text).replace("\r\n", "\n").replace('\r', "\n"))
}

/// A file with `text` that only its owner can read, ready to be renamed to `path`.
pub fn private_temp_file(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(make_folder_of(path)?)?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}

/// Writes a file that only its owner can read. Even after a crash, it is whole or absent. Unless it
/// may `replace` one, a file that is there already is an error.
pub fn write_private(path: &Path, text: &str, replace: bool) -> io::Result<()> {
    let file = private_temp_file(path, text)?;
    file.as_file().sync_all()?;
    if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
    Ok(())
}

pub(crate) fn make_folder_of(file: &Path) -> io::Result<&Path> {
    let folder = file.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    Ok(folder)
}
