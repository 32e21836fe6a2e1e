//! `pvelink awx`.

mod jump;

use std::io;

use pvelink_ansible::awx::{self, Cluster, Controller, Guests, Report, Wish};
use pvelink_cluster::addresses::Sources;
use pvelink_connect::Environment;
use pvelink_model::text::{is_terminal_control, printable};

use crate::connection::Connection;
use crate::error::{CommandError, Outcome, Result};
use crate::progress::{self, Progress, during};
use crate::search::Listing;
use crate::selection::{self, Selection};
use crate::terminal;
use crate::variables::{or, variable};
use jump::{Key, Login, Route, needs_jump};

/// Hand guests, and a way through a jump host, to AWX
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  pvelink awx sync --jump ops@bastion --job-template deploy")]
pub enum Awx {
    Sync(Box<Synchronize>),
    Key(Key),
}

const SYNC_HELP: &str = "Examples:\n  \
    pvelink awx sync --jump ops@bastion --job-template deploy\n  \
    pvelink awx sync --jump-only --jump ops@bastion --job-template deploy\n  \
    pvelink awx sync --jump ops@bastion --container-group pvelink |\n    kubectl apply --server-side -f -\n\n\
    AWX is at CONTROLLER_HOST. The login is CONTROLLER_OAUTH_TOKEN, or CONTROLLER_USERNAME and \
    CONTROLLER_PASSWORD. PVELINK_AWX_CA names the file of its CA, and CONTROLLER_VERIFY_SSL=false does without.";

/// Push the guests to an inventory, and give job templates a credential for the jump host
///
/// It tries the route first, and has jobs check the host keys of both hops. What people added in AWX stays.
#[derive(clap::Args)]
#[command(after_help = format!("{SYNC_HELP}\n\n{}", selection::VARIABLES))]
#[expect(clippy::doc_markdown, reason = "this is help text")]
pub struct Synchronize {
    #[command(flatten)]
    selection: Selection,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Whose inventory, templates and credential they are [default: the only one, or Default] [env: PVELINK_AWX_ORGANIZATION]
    #[arg(long, help_heading = "AWX", value_name = "NAME")]
    organization: Option<Name>,
    /// Where the guests go; one for each cluster [default: proxmox] [env: PVELINK_AWX_INVENTORY]
    #[arg(long, help_heading = "AWX", value_name = "NAME")]
    inventory: Option<Name>,
    /// Let the guests take the place of another cluster's in that inventory
    #[arg(long, help_heading = "AWX", conflicts_with = "jump_only")]
    replace_cluster: bool,
    /// Leave Proxmox out, and change no host: the inventories are only read
    #[arg(long, help_heading = "AWX", conflicts_with_all = ["guests", "tag", "pool"])]
    jump_only: bool,
    #[command(flatten)]
    login: Login,
    #[command(flatten)]
    route: Route,
}

/// The name of something in AWX.
#[derive(Clone)]
struct Name(String);

impl std::str::FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // AWX trims a name, which would then not be found again.
        let name = text.trim();
        if !(1..=512).contains(&name.chars().count()) || name.contains(is_terminal_control) {
            return Err("a name is one line of up to 512 characters");
        }
        Ok(Self(name.to_owned()))
    }
}

impl Awx {
    pub async fn run(self, connection: Connection) -> Result<Outcome> {
        match self {
            Self::Sync(sync) => sync.run(connection).await,
            Self::Key(key) => key.run(&connection).await,
        }
    }
}

impl Synchronize {
    async fn run(self, connection: Connection) -> Result<Outcome> {
        let name = |flag, name| or(flag, || variable(name)).map(|it| it.map(|Name(name)| name));
        let inventory = name(self.inventory, "PVELINK_AWX_INVENTORY")?;
        let wish = Wish {
            organization: name(self.organization, "PVELINK_AWX_ORGANIZATION")?,
            inventory: inventory.or_else(|| (!self.jump_only).then(|| "proxmox".to_owned())),
            replace_cluster: self.replace_cluster,
            jump: self.route.wish(self.login.resolve(&connection).await?)?,
            dry_run: self.dry_run,
        };
        if self.jump_only && wish.jump.is_none() {
            return Err(needs_jump("--jump-only"));
        }
        let controller = Controller::from_environment(&Environment::current()).map_err(blame)?;
        let client = during("logging in to AWX", controller.log_in()).await?;

        let (mut outcome, mut listing) = (Outcome::Done, None);
        if !self.jump_only {
            let selection = self.selection.describe()?;
            let interactive = terminal::is_interactive();
            let (inventory, found, source) =
                self.selection.inventory(connection, interactive).await?;
            inventory.warnings().for_each(terminal::warn);
            (outcome, listing) =
                (found.explain(), Some((inventory, selection, identify(source).await?)));
        }
        let guests = listing.as_ref().map(|(inventory, selection, cluster)| Guests {
            inventory,
            selection,
            cluster,
        });
        let has_secret = wish.jump.as_ref().is_some_and(|jump| jump.container_group.is_some());
        let (report, _progress) = (Terminal { has_secret }, Progress::start("reading AWX"));
        let has_changes =
            awx::sync(&client, &wish, guests.as_ref(), &report).await.map_err(blame)?;
        match (has_changes, self.dry_run) {
            (false, _) => report.note("Nothing to change."),
            (true, true) => report.note("Nothing was changed: this was a dry run."),
            (true, false) => {}
        }
        Ok(outcome)
    }
}

async fn identify(listing: Listing) -> Result<Cluster> {
    let members = match &listing.sources {
        Sources::Probe(nodes, _) => nodes.get(nodes.first().name()).await?.members().await?,
        Sources::Api(_) => Vec::new(),
    };
    Ok(Cluster::new(&members, listing.settings.servers.iter().map(|server| &server.origin)))
}

/// Marks the errors that are mistakes in the command.
fn blame(error: awx::Error) -> CommandError {
    match error {
        awx::Error::Variable(..) | awx::Error::NoLogin | awx::Error::Usage(_) => {
            CommandError::usage(error)
        }
        other => other.into(),
    }
}

struct Terminal {
    /// Then stdout is for `kubectl` alone.
    has_secret: bool,
}

impl Report for Terminal {
    fn progress(&self, text: &str) {
        progress::say(text);
    }

    fn note(&self, text: &str) {
        terminal::note(&text);
    }

    fn warning(&self, text: &str) {
        terminal::warn(text);
    }

    fn change(&self, text: &str) {
        for line in text.lines() {
            if self.has_secret {
                self.note(line);
            } else {
                // The change is made, whether or not it can be told.
                let _ = terminal::print(&(printable(line) + "\n"));
            }
        }
    }

    fn secret(&self, text: &str) -> io::Result<()> {
        terminal::deliver(text)
    }
}
