//! Whether every node has somewhere to put disks, images and snippets.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use pvelink_api::{Client, StorageEntry};
use pvelink_model::NodeName;
use pvelink_model::text::{listed, printable};

use super::CheckResult;
use super::CheckStatus::{Fail, Note, Pass};
use crate::storage_content::{self, ContentAddition};

/// Proxmox's content types. A new install lacks some, and VMs can be cloned without them.
const NEEDED: [&str; 4] = ["images", "import", "iso", "snippets"];

pub(super) async fn examine(client: &Client) -> Vec<CheckResult> {
    let nodes = match client.nodes().await {
        Ok(nodes) => nodes,
        Err(error) => return vec![Fail.on("storage", error.to_string())],
    };
    let lists = nodes
        .into_iter()
        .filter(|node| !node.offline)
        .map(|node| async { (client.storages(&node.name).await, node.name) });
    let (mut findings, mut seen) = (Vec::new(), Vec::new());
    for (storages, node) in join_all(lists).await {
        match storages {
            Ok(storages) => seen.push((node, storages)),
            Err(error) => {
                findings.push(Fail.on(
                    "storage",
                    super::with_fix(&error, &format!("on {node}, see: pvesm status")),
                ));
            }
        }
    }
    findings.extend(judge(&seen));
    findings
}

fn judge(nodes: &[(NodeName, Vec<StorageEntry>)]) -> Vec<CheckResult> {
    // Storages are defined for the whole cluster, so one command usually mends every node.
    let mut gaps = BTreeMap::<_, Vec<_>>::new();
    for (node, storages) in nodes {
        let missing = storage_content::missing(storages, &NEEDED);
        let fix = ContentAddition::among(storages, missing.clone()).map_or_else(
            || format!("pvesm add dir files --path /var/lib/files --content {}", missing.join(",")),
            |addition| addition.to_string(),
        );
        if !missing.is_empty() {
            gaps.entry((missing, printable(&fix))).or_default().push(node);
        }
    }
    if gaps.is_empty() && !nodes.is_empty() {
        return vec![Pass.on(
            "storage",
            format!(
                "{} can be stored on {}",
                listed(NEEDED),
                listed(nodes.iter().map(|(node, _)| node))
            ),
        )];
    }
    let finding = |((missing, fix), nodes): ((Vec<&str>, String), Vec<&NodeName>)| {
        let status = if missing.contains(&"images") { Fail } else { Note };
        status.on(
            "storage",
            format!("no storage on {} takes {}\nfix: {fix}", listed(nodes), listed(missing)),
        )
    };
    gaps.into_iter().map(finding).collect()
}
