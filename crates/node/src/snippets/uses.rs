//! Which guests name which snippets.

use std::io;

use pvelink_model::property::Properties;
use pvelink_model::{NodeName, Scope, StorageId, Vmid};

use crate::{files, pve};

pub struct SnippetUse {
    pub file: String,
    pub vmid: Vmid,
    pub node: NodeName,
    pub is_hook: bool,
    /// Whether the guest is within this login's scope.
    pub is_visible: bool,
}

/// The uses of files on `storages`, by every guest and template of the cluster.
pub fn read(storages: &[&StorageId], scope: Option<&Scope>) -> io::Result<Vec<SnippetUse>> {
    let mut uses = Vec::new();
    for pve::GuestFile { guest, .. } in pve::guests(None, |_| true)? {
        let config = match files::read(pve::config_file(&guest)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            // A config that cannot be read may be the one that needs the file.
            config => config?,
        };
        for (storage, file, is_hook) in named(&config) {
            if storages.iter().any(|id| id.as_str() == storage) {
                uses.push(SnippetUse {
                    file: file.to_owned(),
                    vmid: guest.vmid,
                    node: guest.node.clone(),
                    is_hook,
                    is_visible: scope.is_none_or(|scope| scope.covers(&guest)),
                });
            }
        }
    }
    Ok(uses)
}

/// Each storage and file, and whether it is run. A pending change or a snapshot needs its files at
/// the next start or rollback. `[special:cloudinit]` only records what has been replaced.
fn named(config: &str) -> Vec<(&str, &str, bool)> {
    let (mut named, mut is_past) = (Vec::new(), false);
    for line in config.lines().map(str::trim) {
        if line.starts_with('[') {
            is_past = line == "[special:cloudinit]";
        }
        if let Some((key @ ("cicustom" | "hookscript"), value)) = line.split_once(':')
            && !is_past
        {
            let parts = Properties::parse(value);
            let files = parts.values().filter_map(|volume| volume.split_once(":snippets/"));
            named.extend(files.map(|(storage, file)| (storage, file, key == "hookscript")));
        }
    }
    named
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_section_that_can_come_into_force_counts() {
        let config = "#cicustom: user=local:snippets/comment\n\
                      cicustom: user=local:snippets/a,vendor=nas:snippets/b\r\n\
                      [PENDING]\ncicustom: meta=local:snippets/c\n\
                      [special:cloudinit]\ncicustom: user=local:snippets/old\n\
                      [before]\nhookscript: local:snippets/d.sh\n";
        assert_eq!(
            super::named(config),
            [
                ("local", "a", false),
                ("nas", "b", false),
                ("local", "c", false),
                ("local", "d.sh", true)
            ]
        );
    }
}
