//! Puts an ISO from a URL on a storage, under a name that the user chooses.

use pvelink_api::{Checksum, DownloadUrl, FilePath, RefusalCause};

use super::{FileError, Files, LocalFile, ProgressSink};

/// How a file came to be on its storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsoOutcome {
    Created,
    /// The very same file was there already, and may be someone else's.
    AlreadyThere,
}

impl Files {
    /// A different file with the same name is an error, unless `overwrite` is set.
    pub async fn put_iso(
        &self,
        url: &DownloadUrl,
        checksum: Option<&Checksum>,
        to: &FilePath,
        overwrite: bool,
        progress: &dyn ProgressSink,
    ) -> Result<IsoOutcome, FileError> {
        self.check_destination(to).await?;
        let mut node_error = None;
        match self.size(to).await? {
            Some(size) if !overwrite => {
                return self.check_same(url, checksum, to, size, progress).await;
            }
            // Only an upload overwrites.
            Some(_) => {}
            None => match self.download(url, checksum, to, progress).await {
                Err(error @ FileError::NodeDownload { .. }) => node_error = Some(error),
                Err(FileError::Api(error)) if error.cause() == Some(RefusalCause::Denied) => {}
                other => return other.map(|()| IsoOutcome::Created),
            },
        }
        // The node could not download it. The URL may be reachable only from this machine, so
        // download it here and upload it.
        let local = match (LocalFile::download(url, checksum, progress).await, node_error) {
            (Err(FileError::Download(..)), Some(error)) => return Err(error),
            (local, _) => local?,
        };
        if !overwrite && let Some(size) = self.size(to).await? {
            return self.check_same(url, Some(&local.sha256), to, size, progress).await;
        }
        self.upload(&local, to, progress).await.map(|()| IsoOutcome::Created)
    }

    /// Checks that the file on the storage is the one at `url`. The API returns no checksums, but a
    /// request to download over an existing file compares one.
    async fn check_same(
        &self,
        url: &DownloadUrl,
        checksum: Option<&Checksum>,
        to: &FilePath,
        size: u64,
        progress: &dyn ProgressSink,
    ) -> Result<IsoOutcome, FileError> {
        let checksum = match checksum {
            Some(checksum) => checksum.clone(),
            None => match LocalFile::download(url, None, progress).await? {
                local if local.size == size => local.sha256,
                _ => return Err(FileError::OtherFileExists(to.clone())),
            },
        };
        self.download(url, Some(&checksum), to, progress).await.map(|()| IsoOutcome::AlreadyThere)
    }
}
