//! The tables of `proxmox_storage_iso` and `proxmox_cloud_init_disk`, and the parsing of their arguments.

use std::sync::LazyLock;

use pvelink_api::DownloadUrl;
use pvelink_cluster::files::nocloud::{MAX_BYTES, NoCloudSeed};
use pvelink_cluster::files::{ChecksumSource, FilePath};
use pvelink_cluster::snippet::{ContentError, SnippetContent};
use pvelink_model::Invalid;
use pvelink_tfplugin::Value;

use crate::schema::Codec::{Flag, Text};
use crate::schema::{
    AttributeFlag, AttributeSpec, Attributes, BlockFlag, BlockSpec, Diag, Table, attribute, block,
    names, timeouts,
};

names! { ISO.clone().attributes(CLOUD_INIT_DISK.attributes.clone()) =>
    CHECKSUM, CHECKSUM_ALGORITHM, FILENAME, ID, META_DATA, NAME, NETWORK_CONFIG, PVE_NODE, SHA256, SIZE,
    STORAGE, URL, USER_DATA, VENDOR_DATA, WAS_THERE,
}

static ISO: LazyLock<BlockSpec> = LazyLock::new(|| {
    file_table("An ISO from a URL. The node downloads it, and if it cannot, this machine does. Import it as `NODE/STORAGE:iso/FILE`.")
        .attributes([
            argument("url", "Where it comes from.").required(),
            argument("filename", "Its name on the storage, which ends in `.iso` or `.img`.").required(),
            argument("checksum", "Its checksum, or the URL or path of a list such as `SHA256SUMS`."),
            argument("checksum_algorithm", "`md5`, `sha1`, `sha224`, `sha256`, `sha384` or `sha512`. By default, the checksum's length tells."),
            attribute("was_there", Flag, "Whether the same file was there before this resource. If so, it is never deleted.").computed(),
        ])
        .blocks([timeouts::table()])
});

static CLOUD_INIT_DISK: LazyLock<BlockSpec> = LazyLock::new(|| {
    file_table("A NoCloud ISO for cloud-init, which needs only a token. Attach it as a CD-ROM, in place of a cloud-init drive.").attributes([
        argument("name", "The file is called `tf-ci-NAME.iso`.").required(),
        argument("user_data", "The file `user-data`."),
        argument("meta_data", "The file `meta-data`."),
        argument("vendor_data", "The file `vendor-data`."),
        argument("network_config", "The file `network-config`."),
        attribute("sha256", Text, "The ISO's checksum.").computed(),
        attribute("size", Text, "The ISO's size, such as `54K`.").computed(),
    ])
});

fn file_table(description: &str) -> BlockSpec {
    // Telmate's states hold "" where a configuration has null, and a checked plan may not keep that.
    block("", description).with(BlockFlag::LegacyTypeSystem).attributes([
        argument("pve_node", "The node.").required(),
        argument("storage", "A storage that takes ISOs.").required(),
        attribute("id", Text, "The volume, for a CD-ROM's `iso`.").computed(),
    ])
}

fn argument(name: &'static str, description: &str) -> AttributeSpec {
    attribute(name, Text, description).with(AttributeFlag::Replaces)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Iso,
    CloudInitDisk,
}

impl FileKind {
    pub fn table(self) -> Table {
        if self == Self::Iso { &ISO } else { &CLOUD_INIT_DISK }
    }

    pub fn path(self, value: &Value) -> Result<FilePath, Diag> {
        let name = match self {
            Self::Iso => value.required(FILENAME, file_name)?,
            Self::CloudInitDisk => {
                value.required(NAME, |name| file_name(&format!("tf-ci-{name}.iso")))?
            }
        };
        let (node, storage) =
            (value.required(PVE_NODE, str::parse)?, value.required(STORAGE, str::parse)?);
        Ok(FilePath { node, storage, content: "iso", name })
    }
}

/// Proxmox would store any other name under a different one.
fn file_name(text: &str) -> Result<String, Invalid> {
    let (stem, ending) = text.rsplit_once('.').unwrap_or_default();
    let is_valid = (1..=250).contains(&stem.len())
        && stem.bytes().all(|c| c.is_ascii_alphanumeric() || b"_.-".contains(&c))
        && ["iso", "img"].contains(&ending.to_ascii_lowercase().as_str());
    is_valid.then(|| text.to_owned()).ok_or_else(|| {
        Invalid::new(
            text,
            "an ISO's name (letters, digits, '_', '.' or '-', and then .iso or .img)",
        )
    })
}

pub fn source(value: &Value) -> Result<(DownloadUrl, Option<ChecksumSource>), Diag> {
    let named = value.text(CHECKSUM_ALGORITHM).replace('-', "");
    let checksum = value.optional(CHECKSUM, |text| match text.parse()? {
        ChecksumSource::Given(sum)
            if !named.is_empty() && !named.eq_ignore_ascii_case(sum.algorithm) =>
        {
            Err(Diag::error(format!(
                "it has the length of a {}, and `checksum_algorithm` names another",
                sum.algorithm
            )))
        }
        source => Ok(source),
    })?;
    Ok((value.required(URL, str::parse)?, checksum))
}

/// The cloud-init disk's bytes. Texts that are unknown count as empty.
pub fn seed(value: &Value) -> Result<Vec<u8>, Diag> {
    let parse = |text: &str| match text.parse::<SnippetContent>() {
        _ if text.len() > MAX_BYTES => {
            Err(Diag::error(format!("it is larger than {} MiB", MAX_BYTES >> 20)))
        }
        Err(error @ ContentError::Yaml { .. }) => Err(error.into()),
        _ => Ok(SnippetContent::normalised(text)),
    };
    let text = |name| value.optional(name, parse).map(Option::unwrap_or_default);
    let seed = NoCloudSeed {
        meta_data: &text(META_DATA)?,
        network_config: &text(NETWORK_CONFIG)?,
        user_data: &text(USER_DATA)?,
        vendor_data: &text(VENDOR_DATA)?,
    };
    Ok(seed.iso())
}

/// As Telmate's provider writes a size: in the largest unit, rounded as Go rounds.
pub fn size(bytes: u64) -> String {
    let power = bytes.checked_ilog(1024).unwrap_or(0);
    let unit = 1024u64.pow(power);
    let (whole, twice_rest) = (bytes / unit, bytes % unit * 2);
    let up = twice_rest > unit || twice_rest == unit && whole % 2 == 1;
    format!("{}{}", whole + u64::from(up), char::from(b"BKMGTPE"[power as usize]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_size_is_rounded_to_the_even_neighbour_as_in_telmates_state() {
        let sizes = [0, 1023, 1536, 2560, 2561, 55_296, 3 << 20].map(super::size);
        assert_eq!(sizes, ["0B", "1023B", "2K", "2K", "3K", "54K", "3M"]);
    }
}
