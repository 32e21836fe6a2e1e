//! `pvelink template`.

mod arguments;
mod create;
mod list;

use crate::connection::ConnectionArgs;
use crate::error::{CommandResult, ExitOutcome};
use crate::formats::ListFormat;
use crate::progress::during;
use crate::terminal;
use arguments::CreateArgs;
use list::{open, table};

/// Make templates from cloud images, and list them
#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  pvelink template create debian-13 --image debian-13-genericcloud-amd64.qcow2"
)]
pub enum TemplateCommand {
    Create(Box<CreateArgs>),
    /// List the VM templates of every node
    #[command(after_help = "Example:\n  pvelink template list --format json")]
    List {
        #[command(flatten)]
        format: ListFormat,
    },
}

impl TemplateCommand {
    pub async fn run(self, connection: ConnectionArgs) -> CommandResult<ExitOutcome> {
        match self {
            Self::Create(create) => Box::pin(create.run(connection)).await?,
            Self::List { format } => {
                let settings = connection.settings(terminal::is_interactive()).await?;
                let templates = during("reading the templates", open(&settings)?.list()).await?;
                terminal::print(&format.render("templates", &templates, table))?;
            }
        }
        Ok(ExitOutcome::Done)
    }
}
