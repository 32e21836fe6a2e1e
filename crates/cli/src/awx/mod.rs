//! `pvelink awx`, which dispatches to `sync` and `key`.

mod jump;
mod name;
mod sync;

use crate::connection::ConnectionArgs;
use crate::error::{CommandResult, ExitOutcome};
use jump::KeyArgs;
use sync::SyncArgs;

/// Hand guests, and a way through a jump host, to AWX
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  pvelink awx sync --jump ops@bastion --job-template deploy")]
pub enum AwxCommand {
    Sync(Box<SyncArgs>),
    Key(KeyArgs),
}

impl AwxCommand {
    pub async fn run(self, connection: ConnectionArgs) -> CommandResult<ExitOutcome> {
        match self {
            Self::Sync(sync) => sync.run(connection).await,
            Self::Key(key) => key.run(&connection).await,
        }
    }
}
