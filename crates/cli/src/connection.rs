//! The flags that say which cluster to reach.

use std::path::PathBuf;

use pvelink_connect::ssh::Target;
use pvelink_connect::{Flags, Settings};
use pvelink_model::Subnet;

use crate::Usage;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Connecting")]
#[expect(clippy::doc_markdown, reason = "this is help text")]
pub struct Connection {
    /// A node, or an alias from your SSH config [env: PVELINK_SSH]
    #[arg(long, global = true, value_name = "[USER@]HOST[:PORT]")]
    pub ssh: Option<Target>,
    /// An SSH config to use in place of your own [env: PVELINK_SSH_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// A range to ask about, where the node has no address of its own [env: PVELINK_SUBNETS]
    #[arg(long, global = true, value_name = "[BRIDGE[.VLAN]=]CIDR", value_delimiter = ',')]
    pub subnet: Vec<Subnet>,
}

impl Connection {
    /// `interactive` says whether a person may be asked for a password.
    pub async fn settings(self, interactive: bool) -> anyhow::Result<Settings> {
        let flags = Flags {
            ssh: self.ssh,
            ssh_config: self.ssh_config,
            subnets: self.subnet,
            interactive,
            ..Flags::default()
        };
        let settings = Settings::resolve(flags).await.map_err(|error| Usage(error.to_string()))?;
        settings.warnings.iter().for_each(crate::terminal::warn);
        Ok(settings)
    }
}
