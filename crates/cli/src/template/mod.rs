//! `pvelink template`.

mod arguments;
mod create;

use std::time::Duration;

use pvelink_cluster::template::{TemplateSummary, Templates};

use crate::connection::Connection;
use crate::error::{CommandError, Outcome, Result};
use crate::formats::{self, ListFormat};
use crate::progress::during;
use crate::terminal;
use arguments::Create;

/// How long one task may take. The longest is a node's download.
const PATIENCE: Duration = Duration::from_secs(6 * 3600);

/// Make templates from cloud images, and list them
#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  pvelink template create debian-13 --image debian-13-genericcloud-amd64.qcow2"
)]
pub enum Template {
    Create(Box<Create>),
    /// List the VM templates of every node
    #[command(after_help = "Example:\n  pvelink template list --format json")]
    List {
        #[command(flatten)]
        format: ListFormat,
    },
}

impl Template {
    pub async fn run(self, connection: Connection) -> Result<Outcome> {
        match self {
            Self::Create(create) => Box::pin(create.run(connection)).await?,
            Self::List { format } => {
                let settings = connection.settings(terminal::is_interactive()).await?;
                let templates = during("reading the templates", open(&settings)?.list()).await?;
                terminal::print(&format.render("templates", &templates, table))?;
            }
        }
        Ok(Outcome::Done)
    }
}

fn open(settings: &pvelink_connect::Settings) -> Result<Templates> {
    let api = settings.api().ok_or_else(|| {
        CommandError::usage_with_hint(
            "there are no credentials for the Proxmox API",
            "pvelink setup root@NODE",
        )
    })?;
    Ok(Templates::new(api, PATIENCE))
}

fn table(templates: &[TemplateSummary]) -> String {
    let rows =
        templates.iter().map(|TemplateSummary { vmid, name, node, storage, disk_size, image }| {
            let (vmid, node) = (Some(vmid.to_string()), Some(node.to_string()));
            let cells = [&vmid, name, &node, storage, disk_size, image];
            cells.map(|cell| cell.as_deref().unwrap_or("-").to_owned())
        });
    formats::table(["VMID", "NAME", "NODE", "STORAGE", "DISK", "IMAGE"], rows)
}
