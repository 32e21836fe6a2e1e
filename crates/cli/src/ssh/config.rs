//! `pvelink ssh-config`, which prints an SSH config for the guests.

use pvelink_connect::ssh::SshTarget;
use pvelink_ssh::{GuestSshConfig, HostSuffix, JumpChain};

use super::callbacks::pvelink_path;
use super::resolver::GuestResolver;
use crate::connection::ConnectionArgs;
use crate::error::{CommandError, CommandResult, ExitOutcome};
use crate::jump::JumpArgs;
use crate::search::SearchArgs;
use crate::terminal;

/// Print an SSH config that looks up each guest's address when you connect
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pvelink ssh-config --jump ops@bastion > ~/.ssh/pvelink\n  \
                        # With `Include pvelink` at the top of ~/.ssh/config:\n  ssh web-1")]
pub struct SshConfigArgs {
    #[command(flatten)]
    search: SearchArgs,
    #[command(flatten)]
    jump: JumpArgs,
    /// End every host name with this, such as .lab
    #[arg(long, value_name = "TEXT")]
    suffix: Option<HostSuffix>,
}

impl SshConfigArgs {
    pub async fn run(self, connection: ConnectionArgs) -> CommandResult<ExitOutcome> {
        self.search.warn_if_time_read_as_vmid();
        let resolver =
            GuestResolver::open(connection, self.jump.get()?, terminal::is_interactive()).await?;
        let all = resolver.listing.guests();
        let selected = self.search.selector().select(&all).map_err(CommandError::usage)?;
        let details = resolver.listing.sources.details(&Vec::from_iter(&selected)).await?;
        let nodes = resolver.listing.settings.logins.iter().map(|login| &login.target);
        let intermediate_hosts = nodes.chain(resolver.route.jump.iter().flat_map(JumpChain::hops));
        let config = GuestSshConfig {
            pvelink: &pvelink_path()?,
            arguments: &[resolver.persistent_flags(), self.search.rules.to_flags()].concat(),
            suffix: &self.suffix.unwrap_or_default(),
            intermediate_hosts: &intermediate_hosts.map(SshTarget::host).collect::<Vec<_>>(),
            all: &all,
            selected: &selected,
            details: &details,
        };
        let (file, warnings) = config.render().map_err(CommandError::usage)?;
        terminal::print(&file)?;
        warnings.iter().cloned().for_each(terminal::warn);
        Ok(ExitOutcome::Done)
    }
}
