//! `pvelink ssh` and `pvelink ssh-config`, and the commands that they have `ssh` run.

mod callbacks;
mod way;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use pvelink_cluster::addresses::parse_wait;
use pvelink_connect::ssh::SshTarget;
use pvelink_model::Invalid;
use pvelink_model::text::excerpt;
use pvelink_ssh::{Config, Jump, Login, OwnPath, Suffix, User};

use crate::connection::Connection;
use crate::error::{CommandError, Outcome, Result};
use crate::jump::JumpOption;
use crate::search::{Rules, Search, warn_of_time_as_vmid};
use crate::terminal;
pub use callbacks::{SshHostKey, SshProxy, SshTunnel};
use way::{Call, Way};

/// Log in to a guest, or run a command there
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pvelink ssh web-1\n  pvelink ssh web-1 df -h\n  \
                        pvelink ssh root@200 --jump ops@bastion --wait -- uptime\n\n\
                        Once the guest is found, the exit status is that of ssh.")]
pub struct Ssh {
    /// A vmid or a name. The user is by default its cloud-init user, and root in a container
    #[arg(value_name = "[USER@]GUEST", value_parser = user_and_guest)]
    guest: (Option<User>, String),
    /// What to run there, in place of a shell
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    jump: JumpOption,
    /// Replace the host key that is remembered for this guest
    #[arg(long)]
    accept_new_key: bool,
    /// The user to log in as
    #[arg(short = 'l', long)]
    user: Option<User>,
    /// The guest's SSH port
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// A private key for the guest
    #[arg(short, long, value_name = "FILE")]
    identity: Vec<PathBuf>,
    /// Any option of ssh, such as 'LocalForward=8080 localhost:80'
    #[arg(short, long, value_name = "NAME=VALUE")]
    option: Vec<OsString>,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    #[command(flatten)]
    rules: Rules,
}

fn user_and_guest(text: &str) -> Result<(Option<User>, String), Invalid> {
    Ok(match text.rsplit_once('@') {
        Some((user, guest)) => (Some(user.parse()?), guest.to_owned()),
        None => (None, text.to_owned()),
    })
}

impl Ssh {
    pub async fn run(self, connection: Connection) -> Result<Outcome> {
        let program = self.command.first().and_then(|word| word.to_str());
        if let Some(time) = program.filter(|it| self.rules.wait.is_some() && parse_wait(it).is_ok())
        {
            let time = excerpt(time);
            let hint = format!("if it is a time, write --wait={time}");
            return Err(CommandError::usage_with_hint(
                format!("'{time}' would be run on the guest"),
                hint,
            ));
        }
        warn_of_time_as_vmid([self.guest.1.as_str()]);
        let (pvelink, (user, guest)) = (own_path()?, self.guest);
        let way = Way::open(connection, self.jump.get()?, terminal::is_interactive()).await?;
        let route = way.route.clone();
        let call = Call { port: self.port, rules: self.rules, accept_new_key: self.accept_new_key };
        let Some(met) = way.meet(&guest, call).await? else { return Ok(Outcome::NoAddress) };
        let user = match self.user.or(user) {
            None => pvelink_ssh::cloud_init_user(&met.report.guest, met.report.details.as_deref())
                .map_err(|why| {
                    let (label, vmid) = (&met.visit.label, met.report.guest.vmid);
                    CommandError::new(
                        format!("the cloud-init user of {label} cannot be used\n{why}"),
                        format!("pvelink ssh USER@{vmid}"),
                    )
                })?,
            given => given,
        };
        let mut options: Vec<OsString> = self.tty.then(|| "-t".into()).into_iter().collect();
        options.extend(self.port.map(|port| format!("-p{port}").into()));
        options.extend(self.identity.into_iter().flat_map(|key| ["-i".into(), key.into()]));
        options.extend(self.option.into_iter().flat_map(|option| ["-o".into(), option]));
        let login = Login { address: met.address, route, user, options, command: self.command };
        met.announce(std::process::id(), &met.address.to_string())?;
        Err(become_ssh(login.command(&pvelink)))
    }
}

/// Print an SSH config that looks up each guest's address when you connect
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pvelink ssh-config --jump ops@bastion > ~/.ssh/pvelink\n  \
                        # With `Include pvelink` at the top of ~/.ssh/config:\n  ssh web-1")]
pub struct SshConfig {
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    jump: JumpOption,
    /// End every host name with this, such as .lab
    #[arg(long, value_name = "TEXT")]
    suffix: Option<Suffix>,
}

impl SshConfig {
    pub async fn run(self, connection: Connection) -> Result<Outcome> {
        self.search.warn_of_time_as_vmid();
        let way = Way::open(connection, self.jump.get()?, terminal::is_interactive()).await?;
        let all = way.listing.guests();
        let selected = self.search.selector().select(&all).map_err(CommandError::usage)?;
        let details = way.listing.sources.details(&Vec::from_iter(&selected)).await?;
        let nodes = way.listing.settings.logins.iter().map(|login| &login.target);
        let on_the_way = nodes.chain(way.route.jump.iter().flat_map(Jump::hops));
        let config = Config {
            pvelink: &own_path()?,
            arguments: &[way.lasting_options(), self.search.rules.options()].concat(),
            suffix: &self.suffix.unwrap_or_default(),
            on_the_way: &on_the_way.map(SshTarget::host).collect::<Vec<_>>(),
            all: &all,
            selected: &selected,
            details: &details,
        };
        let (file, warnings) = config.render().map_err(CommandError::usage)?;
        terminal::print(&file)?;
        warnings.iter().cloned().for_each(terminal::warn);
        Ok(Outcome::Done)
    }
}

/// The link on `PATH`, if there is one, since a package's own folder may change with its version.
fn own_path() -> Result<OwnPath> {
    let own = std::env::current_exe()?.canonicalize()?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut links = std::env::split_paths(&path).map(|folder| folder.join("pvelink"));
    let link = links.find(|it| it.is_absolute() && it.canonicalize().is_ok_and(|real| real == own));
    Ok(OwnPath::new(&link.unwrap_or(own))?)
}

/// Gives this process to `ssh`, with its terminal, its signals and its exit status.
fn become_ssh(mut ssh: Command) -> CommandError {
    tracing::debug!("running {ssh:?}");
    pvelink_connect::ConnectError::no_program("ssh", &ssh.exec()).into()
}
