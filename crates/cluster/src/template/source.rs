//! Bringing an image to where Proxmox can import it.
//!
//! Its file there is named for the template and for its bytes. So it is known for ours, and a login
//! that may not delete it need not send it again.

use std::time::SystemTime;

use pvelink_api::{Checksum, DownloadUrl, FilePath};
use pvelink_model::VolumeId;

use super::{PlannedCopy, Recipe, TemplateError, TemplateImage, Templates};
use crate::files::{self, ImageFormat, LocalFile, ProgressSink, fingerprint};

const PACKED: [&str; 4] = ["gz", "xz", "zst", "zstd"];
/// What the node would take for a raw image, by a part of its name.
const IMPOSTORS: [(&str, &str); 9] = [
    ("tar", "a tar archive"),
    ("tgz", "a tar archive"),
    ("ova", "an appliance"),
    ("zip", "a zip archive"),
    ("bz2", "packed with bzip2"),
    ("iso", "an ISO"),
    ("vhd", "a VHD file"),
    ("vhdx", "a VHDX file"),
    ("vdi", "a VDI file"),
];

/// An image, as far as it can be known without fetching it.
pub(super) enum ResolvedImage {
    /// For the node to download, in the first of these formats that fits.
    Url(DownloadUrl, Option<Checksum>, &'static [ImageFormat]),
    /// To be downloaded and unpacked here.
    Packed(DownloadUrl, Option<Checksum>),
    Local(LocalFile),
    Volume(VolumeId),
}

impl ResolvedImage {
    pub async fn of(recipe: &Recipe, watcher: &dyn ProgressSink) -> Result<Self, TemplateError> {
        let checksum = match &recipe.checksum {
            Some(expected) => Some(expected.resolve(&recipe.image.file_name()).await?),
            None => None,
        };
        Ok(match &recipe.image {
            TemplateImage::Volume(volume) => Self::Volume(volume.clone()),
            TemplateImage::File(path) => {
                let local = LocalFile::open(path, checksum.as_ref(), watcher).await?;
                if !local.is_compressed()? {
                    local.format()?;
                }
                Self::Local(local)
            }
            TemplateImage::Url(url) => Self::of_url(url.clone(), checksum)?,
        })
    }

    fn of_url(url: DownloadUrl, checksum: Option<Checksum>) -> Result<Self, files::FileError> {
        let name = url.file_name().to_ascii_lowercase();
        let mut endings = name.rsplit('.').peekable();
        let is_packed = endings.next_if(|ending| PACKED.contains(ending)).is_some();
        let ending = endings.next().unwrap_or_default();
        if let Some((_, kind)) = IMPOSTORS.iter().find(|(it, _)| *it == ending) {
            return Err(files::FileError::NoImage(url.to_string(), kind));
        }
        Ok(match ending {
            _ if is_packed => Self::Packed(url, checksum),
            "qcow2" => Self::Url(url, checksum, &[ImageFormat::Qcow2]),
            "raw" => Self::Url(url, checksum, &[ImageFormat::Raw]),
            "vmdk" => Self::Url(url, checksum, &[ImageFormat::Vmdk]),
            // Proxmox can tell that a file is no qcow2 image, but not that it is no raw one.
            _ => Self::Url(url, checksum, &[ImageFormat::Qcow2, ImageFormat::Raw]),
        })
    }

    /// Stands for its bytes, or where they are unknown for their place.
    pub fn identity(&self) -> String {
        match self {
            Self::Url(_, Some(checksum), _) | Self::Packed(_, Some(checksum)) => {
                checksum.hex.clone()
            }
            Self::Url(url, None, _) | Self::Packed(url, None) => url.expose().to_owned(),
            Self::Local(local) => local.sha256.hex.clone(),
            Self::Volume(volume) => volume.to_string(),
        }
    }

    /// Does this machine's part. What comes out is never [`Self::Packed`].
    pub async fn unpacked(self, watcher: &dyn ProgressSink) -> Result<Self, TemplateError> {
        let local = match self {
            Self::Packed(url, checksum) => {
                LocalFile::download(&url, checksum.as_ref(), watcher).await?
            }
            Self::Local(local) => local,
            other => return Ok(other),
        };
        Ok(Self::Local(local.decompressed(watcher).await?.unwrap_or(local)))
    }
}

impl Templates {
    /// Gives the volume to import on that node. A file joins `staged` before it may exist.
    pub(super) async fn stage(
        &self,
        recipe: &Recipe,
        source: &ResolvedImage,
        place: &PlannedCopy,
        staged: &mut Vec<FilePath>,
        watcher: &dyn ProgressSink,
    ) -> Result<String, TemplateError> {
        let mut identity = source.identity();
        if let ResolvedImage::Url(_, None, _) = source {
            // What a URL such as `latest` held yesterday is not what was asked for.
            let days = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86400;
            identity = format!("{identity} {days}");
        }
        let at = |identity: &str, format: ImageFormat| {
            let (hash, extension) = (fingerprint(identity), format.extension());
            let (node, storage) = (place.node.clone(), place.image_storage.clone());
            let name = format!("pvelink-{}-{hash}.{extension}", recipe.name);
            FilePath { node, storage, content: "import", name }
        };
        // A server's error page, which the login could not delete, must not stand in for the image.
        if let ResolvedImage::Url(_, None, _) = source {
            let is_junk = |size| ImageFormat::raw("", size).is_err();
            while self.files.size(&at(&identity, ImageFormat::Raw)).await?.is_some_and(is_junk) {
                identity += " again";
            }
        }
        let mut named = |format: ImageFormat| {
            staged.push(at(&identity, format));
            at(&identity, format)
        };
        match source {
            ResolvedImage::Volume(volume) => Ok(volume.to_string()),
            ResolvedImage::Packed(..) => unreachable!("it has been unpacked"),
            ResolvedImage::Local(local) => {
                let file = named(local.format()?);
                if self.files.size(&file).await? != Some(local.size) {
                    self.files.upload(local, &file, watcher).await?;
                }
                Ok(file.to_string())
            }
            ResolvedImage::Url(url, checksum, formats) => {
                let files: Vec<_> = formats.iter().map(|format| named(*format)).collect();
                let file = self.download(url, checksum.as_ref(), &files, watcher).await?;
                if file.name.ends_with(ImageFormat::Raw.extension()) {
                    ImageFormat::raw(&url.to_string(), self.files.size(file).await?.unwrap_or(0))?;
                }
                Ok(file.to_string())
            }
        }
    }

    /// Gives the one of `files` that holds the image.
    async fn download<'a>(
        &self,
        url: &DownloadUrl,
        checksum: Option<&Checksum>,
        files: &'a [FilePath],
        watcher: &dyn ProgressSink,
    ) -> Result<&'a FilePath, files::FileError> {
        for file in files {
            if self.files.size(file).await?.is_some() {
                if checksum.is_some() {
                    self.files.download(url, checksum, file, watcher).await?;
                }
                return Ok(file);
            }
        }
        match (self.files.download(url, checksum, &files[0], watcher).await, files.get(1)) {
            (Err(files::FileError::NodeDownload { is_not_qcow2: true, .. }), Some(raw)) => {
                self.files.download(url, checksum, raw, watcher).await.map(|()| raw)
            }
            (outcome, _) => outcome.map(|()| &files[0]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_urls_name_says_who_downloads_it_and_as_what() {
        let way = |name: &str| match ResolvedImage::of_url(
            format!("https://example.org/{name}").parse().unwrap(),
            None,
        ) {
            Ok(ResolvedImage::Url(_, _, formats)) => format!("{formats:?}"),
            Ok(_) => "here".to_owned(),
            Err(_) => "refused".to_owned(),
        };
        for (name, expected) in [
            ("a.QCOW2?b.xz", "[Qcow2]"),
            ("noble.img", "[Qcow2, Raw]"),
            ("download", "[Qcow2, Raw]"),
            ("a.raw", "[Raw]"),
            ("nocloud-amd64.raw.xz", "here"),
            ("metal-amd64.raw.zst", "here"),
            ("debian.tar.xz", "refused"),
            ("a.iso", "refused"),
        ] {
            assert_eq!(way(name), expected, "{name}");
        }
    }
}
