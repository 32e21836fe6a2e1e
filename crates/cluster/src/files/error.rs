//! Why a file did not get to its storage.

use pvelink_api::{DownloadUrl, FilePath, TaskFailure};
use pvelink_model::advice::Advice;
use pvelink_model::{NodeName, StorageId};

#[derive(Clone, Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Api(#[from] pvelink_api::ApiError),
    #[error("cannot read {0}: {1}\nfix: check the path")]
    Unreadable(String, String),
    #[error(
        "cannot download {0}: {1}\nfix: check the URL, or download it yourself and give the file"
    )]
    Download(DownloadUrl, String),
    #[error(
        "{node} cannot download {url}\n{why}\nfix: check the URL and the node's way to it, or download it yourself and give the file"
    )]
    NodeDownload { node: NodeName, url: DownloadUrl, why: String },
    #[error("cannot unpack {0}: {1}\nfix: download it again, or unpack it yourself")]
    Damaged(String, String),
    #[error(
        "cannot write a temporary file in {0}: {1}\nfix: set TMPDIR to a folder with room for the image"
    )]
    TempFile(String, String),
    #[error(
        "{name} does not have the expected checksum\nexpected {expected}\nfound    {found}\n\
         fix: check that the checksum is that of this very file, and download it again"
    )]
    Mismatch { name: String, expected: String, found: String },
    #[error("{0} cannot be checked on this machine\nfix: give a SHA-256 or SHA-512 checksum")]
    Algorithm(&'static str),
    #[error("{list} {why}\nfix: give the list that comes with the image, or the checksum itself")]
    List { list: String, why: String },
    #[error(
        "{0} is {1}, not a disk image\nfix: give a qcow2, raw or vmdk image; it may be packed with xz, zstd or gzip"
    )]
    NoImage(String, &'static str),
    #[error(
        "{} on {node} takes {content}\nOr else this login may not see it.\nfix: {}",
        wanted.as_ref().map_or("no storage".to_owned(), |id| format!("no storage {id}")),
        storage_fix(content, others)
    )]
    NoStorage { node: NodeName, content: &'static str, wanted: Option<StorageId>, others: String },
    #[error(
        "{0} may not add files to {1}\nThat takes Datastore.AllocateTemplate, which `setup` leaves out with --pool and --read-only.\n\
         fix: use a token that has it"
    )]
    MayNotAdd(String, StorageId),
    #[error(
        "{0} exists on {node}, and is another file\nIt was not touched.\n\
         fix: choose another name, or on that node run: pvesm free {0}", node = .0.node
    )]
    OtherFileExists(FilePath),
    #[error(
        "{0} takes no disk image for import\nThat needs Proxmox 8.4 or later.\n\
         fix: upgrade the node, or give a guest's disk as the image"
    )]
    TooOld(NodeName),
}

impl Advice for FileError {}

fn storage_fix(content: &str, others: &str) -> String {
    match content {
        _ if !others.is_empty() => format!("use one of: {others}"),
        "import" => "run `pvelink setup root@NODE`, which offers to add it".to_owned(),
        _ => "pvelink doctor".to_owned(),
    }
}

impl FileError {
    /// Why `to` was not taken. Proxmox 8.3 has the content type `import`, but only for appliances.
    pub(super) fn from_refusal(to: &FilePath, error: pvelink_api::ApiError) -> Self {
        match &error {
            pvelink_api::ApiError::Refused(refusal)
                if to.content == "import" && refusal.parameters.contains_key("filename") =>
            {
                Self::TooOld(to.node.clone())
            }
            _ => error.into(),
        }
    }

    /// The task's log repeats the URL with its secrets, so only some of it is shown.
    pub(super) fn from_download(url: &DownloadUrl, to: &FilePath, failure: &TaskFailure) -> Self {
        let TaskFailure { message, log, .. } = failure;
        match message.split('\'').collect::<Vec<_>>()[..] {
            ["checksum mismatch: got ", _, _, _, ", aborting"] => Self::OtherFileExists(to.clone()),
            ["checksum mismatch: got ", found, _, expected, ..] => Self::Mismatch {
                name: url.to_string(),
                expected: expected.into(),
                found: found.into(),
            },
            _ => {
                let last_line =
                    log.iter().rfind(|line| !line.contains("://") && !line.contains('?'));
                let why =
                    last_line.into_iter().chain([message]).cloned().collect::<Vec<_>>().join("\n");
                Self::NodeDownload { node: to.node.clone(), url: url.clone(), why }
            }
        }
    }
}
