//! The arguments of `proxmox_storage_iso` and `proxmox_cloud_init_disk`. They are Telmate's.

use pvelink_api::DownloadUrl;
use pvelink_cluster::files::nocloud::{MAX_BYTES, NoCloudSeed};
use pvelink_cluster::files::{ChecksumSource, FilePath};
use pvelink_cluster::snippet::{ContentError, SnippetContent};
use pvelink_model::Invalid;
use pvelink_tfplugin::{Attribute, Block, Diagnostic, Mode, Nested, Nesting, Type, Value};

use super::{given, needed};

const TEXTS: [&str; 4] = ["meta_data", "network_config", "user_data", "vendor_data"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Iso,
    CloudInitDisk,
}

impl Kind {
    pub fn schema(self) -> Block {
        use Mode::{Computed, Optional, Required};
        let text = |mode, description| Attribute::new(Type::String, mode, description);
        match self {
            Self::Iso => Block::new("An ISO from a URL. The node downloads it, and if it cannot, this machine does. Any change replaces it. Import it as `NODE/STORAGE:iso/FILE`.")
                .attribute("url", text(Required, "Where it comes from."))
                .attribute("filename", text(Required, "Its name on the storage, which ends in `.iso` or `.img`."))
                .attribute("checksum", text(Optional, "Its checksum, or the URL or path of a list such as `SHA256SUMS`."))
                .attribute("checksum_algorithm", text(Optional, "`md5`, `sha1`, `sha224`, `sha256`, `sha384` or `sha512`. By default, the checksum's length tells."))
                .attribute("was_there", Attribute::new(Type::Bool, Computed, "Whether the same file was there before this resource. If so, it is never deleted."))
                .block("timeouts", Nested::new(Nesting::Single, crate::timeouts::block().block())),
            Self::CloudInitDisk => Block::new("A NoCloud ISO for cloud-init, which needs only a token. Attach it as a CD-ROM, in place of a cloud-init drive. Any change replaces it.")
                .attribute("name", text(Required, "The file is called `tf-ci-NAME.iso`."))
                .attribute("user_data", text(Optional, "The file `user-data`."))
                .attribute("meta_data", text(Optional, "The file `meta-data`."))
                .attribute("vendor_data", text(Optional, "The file `vendor-data`."))
                .attribute("network_config", text(Optional, "The file `network-config`."))
                .attribute("sha256", text(Computed, "The ISO's checksum."))
                .attribute("size", text(Computed, "The ISO's size, such as `54K`.")),
        }
        .attribute("pve_node", text(Required, "The node."))
        .attribute("storage", text(Required, "A storage that takes ISOs."))
        .attribute("id", text(Computed, "The volume, for a CD-ROM's `iso`."))
    }

    pub fn path(self, value: &Value) -> Result<FilePath, Diagnostic> {
        let name = match self {
            Self::Iso => needed(value, "filename", file_name)?,
            Self::CloudInitDisk => {
                needed(value, "name", |name| file_name(&format!("tf-ci-{name}.iso")))?
            }
        };
        let (node, storage) =
            (needed(value, "pve_node", str::parse)?, needed(value, "storage", str::parse)?);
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

pub fn source(value: &Value) -> Result<(DownloadUrl, Option<ChecksumSource>), Diagnostic> {
    let algorithm = value["checksum_algorithm"].as_str().filter(|name| !name.is_empty());
    let checksum = given(value, "checksum", |text| match (text.parse()?, algorithm) {
        (ChecksumSource::Given(found), Some(name))
            if !name.replace('-', "").eq_ignore_ascii_case(found.algorithm) =>
        {
            Err(format!(
                "it has the length of a {}, and `checksum_algorithm` names another",
                found.algorithm
            ))
        }
        (expected, _) => Ok(expected),
    })?;
    Ok((needed(value, "url", str::parse)?, checksum))
}

/// The ISO. Texts that are unknown count as empty.
pub fn seed(value: &Value) -> Result<Vec<u8>, Diagnostic> {
    let [meta_data, network_config, user_data, vendor_data] = TEXTS.map(|name| {
        let text = given(value, name, |text| match text.parse::<SnippetContent>() {
            _ if text.len() > MAX_BYTES => {
                Err(format!("it is larger than {} MiB", MAX_BYTES >> 20))
            }
            Err(error @ ContentError::Yaml { .. }) => Err(error.to_string()),
            _ => Ok(SnippetContent::normalised(text)),
        });
        text.map(Option::unwrap_or_default)
    });
    let seed = NoCloudSeed {
        meta_data: &meta_data?,
        network_config: &network_config?,
        user_data: &user_data?,
        vendor_data: &vendor_data?,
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
