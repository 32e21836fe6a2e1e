//! `pvelink awx`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::bail;
use indicatif::ProgressBar;
use pvelink_ansible::Jump;
use pvelink_ansible::awx::{
    self, Cluster, ContainerGroup, Controller, Guests, JumpHost, JumpKey, JumpWish, KeySource,
    Label, Report, Targets, Wish,
};
use pvelink_cluster::addresses::Sources;
use pvelink_connect::Environment;
use pvelink_connect::ssh::Target;
use pvelink_model::HostKey;
use pvelink_model::text::{drives_terminal, printable};

use crate::connection::Connection;
use crate::ip::Listing;
use crate::selection::{self, Selection, or, variable};
use crate::{Outcome, Usage, terminal};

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
    pvelink awx sync --jump ops@bastion --container-group pvelink | kubectl apply --server-side -f -\n\n\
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
    /// [default: the only one, or Default] [env: PVELINK_AWX_ORGANIZATION]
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

/// Make the jump key if there is none, and print its locked-down line for authorized_keys
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pvelink awx key --jump ops@bastion | ssh ops@bastion 'cat >> .ssh/authorized_keys'"
)]
#[expect(clippy::doc_markdown, reason = "this is help text")]
pub struct Key {
    #[command(flatten)]
    login: Login,
    /// Let the key reach only this host; if repeated, these [default: port 22 of any host]
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    host: Vec<Target>,
    /// Say which file would be made, and make none
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Jump host")]
#[expect(clippy::doc_markdown, reason = "this is help text")]
struct Login {
    /// As AWX reaches it, or an alias from your SSH config [env: PVELINK_JUMP]
    #[arg(long, value_name = "[USER@]HOST[:PORT]")]
    jump: Option<Jump>,
    /// Its private key, with no passphrase [default: one that pvelink generates] [env: PVELINK_AWX_JUMP_KEY, the key's text]
    #[arg(long, value_name = "FILE")]
    jump_key: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Jump host")]
#[expect(clippy::doc_markdown, reason = "this is help text")]
struct Route {
    /// Its host key, so that the first contact is not taken on trust [env: PVELINK_AWX_JUMP_HOST_KEY]
    #[arg(long, value_name = "'TYPE BASE64'")]
    jump_host_key: Option<HostKey>,
    /// A job template that gets the credential; may be repeated
    #[arg(long, value_name = "NAME")]
    job_template: Vec<Name>,
    /// The credential's name [default: pvelink jump HOST]
    #[arg(long, value_name = "NAME")]
    credential: Option<Name>,
    /// A host behind it that no inventory names; may be repeated
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    host: Vec<Target>,
    /// The addresses behind it, as SSH patterns; jobs reach others directly [default: *]
    #[arg(long, value_name = "PATTERNS")]
    targets: Option<Targets>,
    /// Accept a changed host key of this host, or of pvelink-jump; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    accept_new_key: Vec<String>,
    /// For ad hoc commands: make this container group, and print its Secret
    #[arg(long, value_name = "NAME")]
    container_group: Option<Label>,
    /// Where that group's pods run [default: awx]
    #[arg(long, value_name = "NAME", requires = "container_group")]
    namespace: Option<Label>,
}

/// The name of something in AWX.
#[derive(Clone)]
struct Name(String);

impl std::str::FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // AWX trims a name, which would then not be found again.
        let name = text.trim();
        if !(1..=512).contains(&name.chars().count()) || name.contains(drives_terminal) {
            return Err("a name is one line of up to 512 characters");
        }
        Ok(Self(name.to_owned()))
    }
}

impl Awx {
    pub async fn run(self, connection: Connection) -> anyhow::Result<Outcome> {
        match self {
            Self::Sync(sync) => sync.run(connection).await,
            Self::Key(key) => key.run(&connection).await,
        }
    }
}

fn needs_jump(what: &str) -> Usage {
    Usage(format!("{what} needs a jump host\nfix: add --jump USER@HOST"))
}

impl Login {
    async fn resolve(
        self,
        connection: &Connection,
    ) -> anyhow::Result<Option<(JumpHost, KeySource)>> {
        let Some(jump) = or(self.jump, || variable("PVELINK_JUMP"))? else {
            return if self.jump_key.is_some() {
                bail!(needs_jump("--jump-key"))
            } else {
                Ok(None)
            };
        };
        let config = or(connection.ssh_config.clone(), || variable("PVELINK_SSH_CONFIG"))?;
        let host = JumpHost::resolve(&jump, config).await.map_err(blame)?;
        let key =
            KeySource::choose(self.jump_key, &host, &Environment::current()).map_err(blame)?;
        Ok(Some((host, key)))
    }
}

impl Route {
    fn wish(self, login: Option<(JumpHost, KeySource)>) -> anyhow::Result<Option<JumpWish>> {
        let Some((host, key)) = login else {
            let given = [
                ("--jump-host-key", self.jump_host_key.is_some()),
                ("--job-template", !self.job_template.is_empty()),
                ("--credential", self.credential.is_some()),
                ("--host", !self.host.is_empty()),
                ("--targets", self.targets.is_some()),
                ("--accept-new-key", !self.accept_new_key.is_empty()),
                ("--container-group", self.container_group.is_some()),
            ];
            let flag = given.iter().find(|(_, is_given)| *is_given);
            return flag.map_or(Ok(None), |(flag, _)| bail!(needs_jump(flag)));
        };
        let namespace = self.namespace.map_or_else(|| "awx".parse(), Ok)?;
        Ok(Some(JumpWish {
            host_key: or(self.jump_host_key, || variable("PVELINK_AWX_JUMP_HOST_KEY"))?,
            credential: self.credential.map_or_else(|| host.credential_name(), |name| name.0),
            targets: self.targets,
            hosts: self.host,
            job_templates: self.job_template.into_iter().map(|name| name.0).collect(),
            accept_new_keys: self.accept_new_key,
            container_group: self.container_group.map(|name| ContainerGroup { name, namespace }),
            host,
            key,
        }))
    }
}

impl Synchronize {
    async fn run(self, connection: Connection) -> anyhow::Result<Outcome> {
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
            bail!(needs_jump("--jump-only"));
        }
        let controller = Controller::from_environment(&Environment::current()).map_err(blame)?;
        let client = controller.log_in().await?;

        let (mut outcome, mut listing) = (Outcome::Done, None);
        if !self.jump_only {
            let selection = self.selection.describe()?;
            let interactive = terminal::is_interactive();
            let (inventory, found, source) =
                self.selection.inventory(connection, interactive).await?;
            inventory.warnings().for_each(|warning| terminal::warn(&warning));
            (outcome, listing) =
                (found.explain(), Some((inventory, selection, identify(source).await?)));
        }
        let guests = listing.as_ref().map(|(inventory, selection, cluster)| Guests {
            inventory,
            selection,
            cluster,
        });
        let has_secret = wish.jump.as_ref().is_some_and(|jump| jump.container_group.is_some());
        let report = Terminal { spinner: terminal::spinner(), has_secret };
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

impl Key {
    async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let (_, source) = self.login.resolve(connection).await?.ok_or(needs_jump("a key"))?;
        let key = match source.missing_file() {
            None => source.read().await?,
            Some(file) if self.dry_run => {
                terminal::note(&format!("It would make a key in {}.", file.display()));
                return Ok(Outcome::Done);
            }
            Some(file) => {
                let key = JumpKey::generate(Some(file)).await?;
                terminal::note(&format!("Made a key in {}.", file.display()));
                key
            }
        };
        let places = self.host.iter().map(|host| (host.host(), host.port().unwrap_or(22)));
        terminal::print(&(key.authorization(places) + "\n"))?;
        Ok(Outcome::Done)
    }
}

async fn identify(listing: Listing) -> anyhow::Result<Cluster> {
    let members = match &listing.sources {
        Sources::Probe(nodes, _) => nodes.get(nodes.first().name()).await?.members().await?,
        Sources::Api(_) => Vec::new(),
    };
    Ok(Cluster::new(&members, listing.settings.servers.iter().map(|server| &server.origin)))
}

/// Marks the errors that are mistakes in the command.
fn blame(error: awx::Error) -> anyhow::Error {
    match error {
        awx::Error::Variable(..) | awx::Error::NoLogin | awx::Error::Usage(_) => {
            Usage(error.to_string()).into()
        }
        other => other.into(),
    }
}

struct Terminal {
    spinner: ProgressBar,
    /// Then stdout is for `kubectl` alone.
    has_secret: bool,
}

impl Report for Terminal {
    fn progress(&self, text: &str) {
        self.spinner.set_message(printable(text));
    }

    fn note(&self, text: &str) {
        self.spinner.suspend(|| terminal::note(&text));
    }

    fn warning(&self, text: &str) {
        self.spinner.suspend(|| terminal::warn(&text));
    }

    fn change(&self, text: &str) {
        for line in text.lines() {
            if self.has_secret {
                self.note(line);
            } else {
                // The change is made, whether or not it can be told.
                let _ = self.spinner.suspend(|| terminal::print(&(printable(line) + "\n")));
            }
        }
    }

    /// Unlike with other results, a reader that has gone is an error: the Secret went nowhere.
    fn secret(&self, text: &str) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        self.spinner.suspend(|| stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
    }
}
