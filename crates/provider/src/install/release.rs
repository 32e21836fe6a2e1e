//! The programs of other platforms, from a release's archives. These have the registry's layout.

use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::str::FromStr;

use pvelink_model::Invalid;
use pvelink_model::text::{excerpt, without_bom};
use sha2::{Digest, Sha256};

use super::{Error, VERSION};

const NAME: &str = "terraform-provider-proxmox";
const MAX_FILE: u64 = 512 << 20;

/// As Terraform names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Platform(&'static str);

impl Platform {
    pub const ALL: [Self; 4] =
        [Self("linux_amd64"), Self("linux_arm64"), Self("darwin_amd64"), Self("darwin_arm64")];
    pub const OWN: Self =
        Self::ALL[2 * cfg!(target_os = "macos") as usize + cfg!(target_arch = "aarch64") as usize];
}

impl FromStr for Platform {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = Self::ALL.into_iter().find(|it| it.0.eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            Invalid::new(text, "linux_amd64, linux_arm64, darwin_amd64 or darwin_arm64")
        })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// Where the archives and their checksums are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Release {
    Folder(PathBuf),
    Url(String),
}

impl FromStr for Release {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((scheme, rest)) = text.split_once("://") else {
            return Ok(Self::Folder(text.into()));
        };
        let origin = pvelink_api::Origin::split(text, 443);
        let (origin, _) =
            origin.map_err(|_| "give a folder, or an https:// URL with no login in it")?;
        // The checksums come the same way as the archives, so they do not make plain HTTP safe.
        let is_local = ["127.0.0.1", "::1", "localhost"].contains(&origin.host());
        if scheme.eq_ignore_ascii_case("http") && !is_local {
            return Err("a program must not come over plain HTTP; use https://");
        }
        Ok(Self::Url(format!("{scheme}://{}", rest.trim_end_matches('/'))))
    }
}

impl Release {
    pub(super) fn program(&self, platform: Platform) -> Result<Vec<u8>, Error> {
        let failed = |name: &str, why: String| Error::Fetch { name: name.to_owned(), why };
        let get = |name: &str| self.get(name).map_err(|error| failed(name, error.to_string()));
        let name = format!("{NAME}_{VERSION}_{platform}.zip");
        let sums = get(&format!("{NAME}_{VERSION}_SHA256SUMS"))?;
        let sums = String::from_utf8_lossy(&sums);
        let mut lines = without_bom(&sums).lines().filter_map(|line| line.trim().split_once(' '));
        let (sum, _) = lines
            .find(|(_, file)| file.trim_start_matches([' ', '*']) == name)
            .ok_or_else(|| failed(&name, "the release has no checksum for it".to_owned()))?;
        let archive = get(&name)?;
        if !format!("{:x}", Sha256::digest(&archive)).eq_ignore_ascii_case(sum) {
            return Err(Error::Checksum(name));
        }
        unpack(archive).map_err(|error| failed(&name, error.to_string()))
    }

    fn get(&self, name: &str) -> io::Result<Vec<u8>> {
        let url = match self {
            Self::Folder(folder) => return read_all(File::open(folder.join(name))?),
            Self::Url(url) => format!("{url}/{name}"),
        };
        // The user's own curl knows their proxy and their CAs, as their ssh knows their keys.
        let output = Command::new("curl")
            .args(["--fail", "--silent", "--show-error", "--globoff", "--location"])
            .args(["--proto-redir", "=https", "--connect-timeout", "30", "--speed-time", "60"])
            .args(["--max-filesize", &MAX_FILE.to_string(), "--url", &url])
            .stdin(Stdio::null())
            .output()
            .map_err(|error| io::Error::other(format!("cannot run curl: {error}")))?;
        if !output.status.success() {
            return Err(io::Error::other(excerpt(String::from_utf8_lossy(&output.stderr).trim())));
        }
        Ok(output.stdout)
    }
}

fn unpack(archive: Vec<u8>) -> io::Result<Vec<u8>> {
    read_all(zip::ZipArchive::new(Cursor::new(archive))?.by_name(&format!("{NAME}_v{VERSION}"))?)
}

fn read_all(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE {
        return Err(io::Error::other("it is larger than 512 MiB"));
    }
    Ok(bytes)
}
