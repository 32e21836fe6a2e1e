//! Reads and writes the files of `/etc/pve`. Every request reads them again, so a test may edit
//! them.

pub mod guest;
pub mod sections;
pub mod user;

use std::fmt::Write;
use std::fs;
use std::io::{self, ErrorKind, Write as _};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use ring::digest;

pub struct PveFolder(PathBuf);

impl PveFolder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn read(&self, name: &str) -> io::Result<Option<String>> {
        match fs::read(self.path(name)) {
            Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Replaces a file atomically.
    pub fn write(&self, name: &str, text: &str) -> io::Result<()> {
        let temporary = self.path(&format!("{name}.tmp.{}", crate::auth::uuid()));
        if let Some(parent) = temporary.parent() {
            fs::create_dir_all(parent)?;
        }
        let mode = if name.starts_with("priv/") { 0o600 } else { 0o640 };
        let mut file =
            fs::File::options().write(true).create_new(true).mode(mode).open(&temporary)?;
        file.write_all(text.as_bytes())?;
        fs::rename(temporary, self.path(name))
    }
}

/// Proxmox takes commas, semicolons, white space and NUL as the separators of any list.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || ",;\0".contains(c)).filter(|item| !item.is_empty())
}

pub fn join<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(",")
}

pub fn encode_text(text: &str) -> String {
    const UNSAFE: &AsciiSet = &CONTROLS.add(b':').add(b'%');
    utf8_percent_encode(text, UNSAFE).to_string()
}

pub fn decode_text(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// The `digest` by which clients notice that a file has changed.
pub fn digest_of(text: &str) -> String {
    hex(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes()).as_ref())
}
