//! The programs of other platforms, from a release's archives. These have the registry's layout.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::PathBuf;
use std::str::FromStr;

use pvelink_api::{Download, DownloadUrl};
use pvelink_cluster::files::ChecksumSource;
use sha2::{Digest, Sha256};

use super::error::InstallError;
use super::versions::{Platform, VERSION};

const NAME: &str = "terraform-provider-proxmox";
const MAX_FILE: u64 = 512 << 20;
const TOO_LARGE: &str = "it is larger than 512 MiB";

/// Where the archives and their checksums are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Release {
    Folder(PathBuf),
    Url(DownloadUrl),
}

impl FromStr for Release {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !DownloadUrl::looks_like_url(text) {
            return Ok(Self::Folder(text.into()));
        }
        let origin = pvelink_api::Origin::split(text, 443);
        let (origin, _) =
            origin.map_err(|_| "give a folder, or an https:// URL with no login in it")?;
        // The checksums come the same way as the archives, so they do not make plain HTTP safe.
        if !origin.is_tls() && !origin.is_loopback() {
            return Err("a program must not come over plain HTTP; use https://");
        }
        format!("{}/", text.trim_end_matches('/')).parse().map(Self::Url)
    }
}

impl Release {
    pub(super) async fn program(&self, platform: Platform) -> Result<Vec<u8>, InstallError> {
        let name = format!("{NAME}_{VERSION}_{platform}.zip");
        let failed = |why: String| InstallError::Fetch { name: name.clone(), why };
        let sums = format!("{NAME}_{VERSION}_SHA256SUMS");
        let list = match self {
            Self::Folder(folder) => ChecksumSource::File(folder.join(sums)),
            Self::Url(base) => {
                ChecksumSource::Url(base.join(&sums).map_err(|why| failed(why.into()))?)
            }
        };
        // Its hint is about images, so only the cause is kept.
        let sum = list.resolve(&name).await.map_err(|error| failed(error.to_string()))?;
        let archive = self.get(&name).await.map_err(failed)?;
        if format!("{:x}", Sha256::digest(&archive)) != sum.hex {
            return Err(InstallError::Checksum(name));
        }
        unpack(archive).map_err(|error| failed(error.to_string()))
    }

    async fn get(&self, name: &str) -> Result<Vec<u8>, String> {
        let url = match self {
            Self::Folder(folder) => {
                let bytes = File::open(folder.join(name)).and_then(read_all);
                return bytes.map_err(|error| error.to_string());
            }
            Self::Url(base) => base.join(name)?,
        };
        let mut download = Download::start(&url).await.map_err(|why| why.to_string())?;
        let mut bytes = Vec::new();
        while let Some(piece) = download.next_chunk().await? {
            bytes.extend_from_slice(&piece);
            if bytes.len() as u64 > MAX_FILE {
                return Err(TOO_LARGE.to_owned());
            }
        }
        Ok(bytes)
    }
}

fn unpack(archive: Vec<u8>) -> io::Result<Vec<u8>> {
    read_all(zip::ZipArchive::new(Cursor::new(archive))?.by_name(&format!("{NAME}_v{VERSION}"))?)
}

fn read_all(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE {
        return Err(io::Error::other(TOO_LARGE));
    }
    Ok(bytes)
}
