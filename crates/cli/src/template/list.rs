//! Reads the cluster's templates and shows them as a table, for `template list` and `create`.

use std::time::Duration;

use pvelink_cluster::template::{TemplateSummary, Templates};

use crate::error::{CommandError, CommandResult};
use crate::formats;

/// How long one task may take. The longest is a node's download.
const TASK_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

pub fn open(settings: &pvelink_connect::Settings) -> CommandResult<Templates> {
    let missing = "there are no credentials for the Proxmox API";
    let api = settings
        .api()
        .ok_or_else(|| CommandError::usage_with_hint(missing, "pvelink setup root@NODE"))?;
    Ok(Templates::new(api, TASK_TIMEOUT))
}

pub fn table(templates: &[TemplateSummary]) -> String {
    let rows =
        templates.iter().map(|TemplateSummary { vmid, name, node, storage, disk_size, image }| {
            let (vmid, node) = (Some(vmid.to_string()), Some(node.to_string()));
            let cells = [&vmid, name, &node, storage, disk_size, image];
            cells.map(|cell| cell.as_deref().unwrap_or("-").to_owned())
        });
    formats::table(["VMID", "NAME", "NODE", "STORAGE", "DISK", "IMAGE"], rows)
}
