//! `pvelink setup`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{anyhow, bail};
use pvelink_cluster::access::{
    Administrator, Destinations, Error, Extra, Holder, Name, Old, Report, Rights, Store, Wish,
    is_restricted,
};
use pvelink_connect::ssh::{Ssh, Target};
use pvelink_connect::{Environment, ExportFormat, Field, Flags, quoted, read_ca};
use pvelink_model::text::printable;
use pvelink_model::{PoolName, Vmid};

use crate::connection::Connection;
use crate::web_shell::{self, Place};
use crate::{NODE_PROGRAM, Outcome, Usage, terminal};

/// Make a least-privilege token and a restricted SSH key, over one administrator login
///
/// It can be run again at any time, to finish an interrupted run, cover a new node or change a holder's scope.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pvelink setup root@pve\n  pvelink setup root@pve --name ci --pool ci --export\n  pvelink setup root@pve --vault secret/proxmox/terraform\n  pvelink setup pve --web-shell"
)]
#[command(group = clap::ArgGroup::new("change").multiple(true))]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Setup {
    /// The administrator's login on any node; not needed on a node itself
    #[arg(value_name = "[USER@]HOST[:PORT]")]
    login: Option<Target>,
    /// Log in with root@pam's password, through the shell of the web interface, in place of SSH
    #[arg(long)]
    web_shell: bool,
    /// The holder: each has its own token and key [default: default]
    #[arg(long)]
    name: Option<Name>,
    /// Print the equivalent pveum commands, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before removing, or before adding a content type to a storage
    #[arg(long)]
    yes: bool,

    /// Only list guests and find their addresses
    #[arg(long, help_heading = "Scope", group = "change")]
    read_only: bool,
    /// Only the guests in this pool
    #[arg(long, help_heading = "Scope", group = "change")]
    pool: Option<PoolName>,
    /// A template outside that pool which may be cloned
    #[arg(
        long,
        help_heading = "Scope",
        group = "change",
        value_name = "VMID",
        value_delimiter = ','
    )]
    template: Vec<Vmid>,
    /// Add privileges that open more than they are for: ha, startup, delete-files, agent, pools, devices
    #[arg(
        long,
        help_heading = "Scope",
        group = "change",
        value_name = "LIST",
        value_delimiter = ','
    )]
    allow: Vec<Extra>,
    /// Forget the scope of earlier runs, which is otherwise kept
    #[arg(long, help_heading = "Scope", group = "change")]
    reset_scope: bool,

    /// Print the secrets as variables, in place of saving a profile
    #[arg(long, help_heading = "Secrets", group = "change", value_name = "FORMAT", num_args = 0..=1, require_equals = true, default_missing_value = "shell")]
    export: Option<Format>,
    /// Replace other credentials in the profile or in Vault
    #[arg(long, help_heading = "Secrets", group = "change")]
    overwrite: bool,
    /// Make a new token and key, and remove the old ones if no copy of them is left in use
    #[arg(long, help_heading = "Secrets", group = "change")]
    rotate: bool,
    /// Leave older tokens and keys working, until the next run
    #[arg(long, help_heading = "Secrets", group = "change")]
    keep_old: bool,
    /// Remove older tokens and keys, wherever they were put
    #[arg(long, help_heading = "Secrets", group = "change", conflicts_with = "keep_old")]
    drop_old: bool,

    /// List the holders
    #[arg(long, help_heading = "Holders", conflicts_with_all = ["change", "remove"])]
    list: bool,
    /// Remove all that setup made for the holder
    #[arg(long, help_heading = "Holders", conflicts_with = "change")]
    remove: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// export NAME='value', for eval
    Shell,
    /// NAME=value, for a CI system's environment file
    Env,
}

/// How the administrator gets to a node.
enum Way {
    /// `None` on the node itself.
    Ssh(Option<Ssh>),
    WebShell(Place),
}

struct Terminal;

impl Report for Terminal {
    fn progress(&self, text: &str) {
        terminal::note(&text);
    }

    fn warning(&self, text: &str) {
        terminal::warn(&text);
    }

    /// Unlike with other results, a reader that has gone is an error: the secrets went nowhere.
    fn output(&self, text: &str) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
    }
}

impl Setup {
    pub async fn run(self, connection: Connection) -> anyhow::Result<Outcome> {
        let environment = Environment::current();
        let mut flags = connection.flags(terminal::is_interactive());
        flags.ssh = self.login.clone().or(flags.ssh);
        let way = self.way_in(&mut flags, &environment).await?;
        let log_in = Box::pin(self.log_in(way, &flags, &environment));
        if self.list {
            let holders = log_in.await?.holders().await?;
            terminal::print(&table(
                holders
                    .iter()
                    .filter(|holder| self.name.as_ref().is_none_or(|name| *name == holder.name)),
            ))?;
            return Ok(Outcome::Done);
        }

        let destinations = self.destinations(&flags, &environment);
        let store = Store::open(destinations.clone(), environment.clone()).await?;
        let name = store.holder(self.name.clone());
        if self.remove {
            self.confirm_removal(&name, flags.interactive)?;
            let administrator = log_in.await?;
            administrator.remove(&name, &store).await?;
            match (administrator.has_changed(), self.dry_run) {
                (false, _) => {
                    terminal::note(&format!("Nothing to change: there is no holder '{name}'."));
                }
                (true, false) => terminal::note(&format!("The holder '{name}' is removed.")),
                (true, true) => {}
            }
            return Ok(Outcome::Done);
        }

        let wish = self.wish(name, &flags)?;
        let administrator = log_in.await?;
        let outcome = administrator.set_up(&wish, &store).await?;
        if !outcome.rights.read_only {
            self.offer_content(&administrator, flags.interactive).await?;
        }
        let summary = format!(
            "the holder '{}' has the token {}, with {}",
            wish.name,
            outcome.token,
            scope(&outcome.rights)
        );
        match (administrator.has_changed(), self.dry_run) {
            (false, _) => terminal::note(&format!("Nothing to change: {summary}.")),
            (true, false) => {
                terminal::note(&format!("Done: {summary}."));
                if outcome.has_secrets && destinations.export.is_none() {
                    terminal::note(&next_step(&destinations, &wish.name));
                    warn_of_variables(&environment);
                }
            }
            (true, true) => {}
        }
        Ok(Outcome::Done)
    }

    async fn way_in(&self, flags: &mut Flags, environment: &Environment) -> anyhow::Result<Way> {
        let variables = environment.values();
        let ssh = flags
            .administrator(environment, is_restricted)
            .map_err(|error| Usage(error.to_string()))?;
        let has_no_login = ssh.is_none() && !Path::new("/etc/pve").is_dir();
        let has_password = web_shell::root_password(&variables).is_some()
            && (flags.api.is_some() || variables.text(Field::URL).is_some());
        if self.web_shell || has_no_login && has_password {
            if flags.insecure {
                bail!(Usage("root's password goes only to a certificate that is trusted\nfix: leave out --insecure, and confirm the certificate or give --fingerprint".to_owned()));
            }
            let place = Place::find(flags, &variables).await?;
            flags.api = Some(place.url.clone());
            return Ok(Way::WebShell(place));
        }
        if flags.insecure || flags.fingerprint.is_some() {
            bail!(Usage("setup pins the certificates that it reads on the nodes\nfix: leave out --insecure and --fingerprint".to_owned()));
        }
        if has_no_login {
            bail!(Usage(
                "no node to log in to\nfix: name one, as in `pvelink setup root@pve`".to_owned()
            ));
        }
        Ok(Way::Ssh(ssh))
    }

    async fn log_in(
        &self,
        way: Way,
        flags: &Flags,
        environment: &Environment,
    ) -> anyhow::Result<Administrator<'static>> {
        let (program, dry_run) = (NODE_PROGRAM, self.dry_run);
        let opened = match way {
            Way::Ssh(ssh) => {
                Administrator::log_in(ssh, program, flags.interactive, dry_run, &Terminal).await
            }
            Way::WebShell(place) => {
                let api = place.log_in(flags, &environment.values()).await?;
                Administrator::through_shell(&api, place.ssh, program, dry_run, &Terminal).await
            }
        };
        opened.map_err(|error| match error {
            Error::Connect(pvelink_connect::Error::LoginRefused { .. }) => {
                anyhow!("{error}\nfix: or add --web-shell, to start from the password of root@pam")
            }
            _ => error.into(),
        })
    }

    fn destinations(&self, flags: &Flags, environment: &Environment) -> Destinations {
        let export = self.export.map(|format| match format {
            Format::Shell => ExportFormat::Shell,
            Format::Env => ExportFormat::Env,
        });
        // Like the other two flags, --export beats the variables.
        let (vault, profile) = flags.places(&if export.is_some() {
            Environment::default()
        } else {
            environment.clone()
        });
        Destinations { profile, vault, export }
    }

    fn wish(&self, name: Name, flags: &Flags) -> Result<Wish, Usage> {
        let (templates, allow) =
            (self.template.iter().copied().collect(), self.allow.iter().copied().collect());
        Ok(Wish {
            name,
            rights: Rights { read_only: self.read_only, pool: self.pool.clone(), templates, allow },
            reset_scope: self.reset_scope,
            rotate: self.rotate,
            old: match (self.keep_old, self.drop_old) {
                (true, _) => Old::Keep,
                (_, true) => Old::Drop,
                _ => Old::DropReplaced,
            },
            overwrite: self.overwrite,
            api: flags.api.clone(),
            ca: flags
                .ca
                .as_deref()
                .map(read_ca)
                .transpose()
                .map_err(|why| Usage(format!("--ca: {why}")))?,
        })
    }

    /// Unlike the rest, this changes something that is not ours, so it is asked.
    async fn offer_content(
        &self,
        administrator: &Administrator<'_>,
        interactive: bool,
    ) -> anyhow::Result<()> {
        let Some(addition) = administrator.missing_content().await? else { return Ok(()) };
        let (missing, storage) = (addition.missing.join(", "), printable(&addition.storage.id));
        let question =
            format!("Templates and snippets need a place. Add {missing} to the storage {storage}?");
        if self.yes || interactive && !self.dry_run && agrees(&question)? {
            // The token and the key are made by now, and serve all else without it.
            if let Err(error) = administrator.add_content(&addition).await {
                terminal::warn(&format!(
                    "{missing} could not be added to the storage {storage}\n{}\n\
                     fix: add them under Datacenter > Storage; templates need Proxmox 8.4 or later",
                    error.to_string().lines().next().unwrap_or_default()
                ));
            }
        } else {
            terminal::warn(&format!(
                "no storage takes {missing}\nTemplates need import, and snippets need snippets.\n\
                 fix: run this again with --yes, or on a node: {addition}"
            ));
        }
        Ok(())
    }

    fn confirm_removal(&self, name: &Name, interactive: bool) -> anyhow::Result<()> {
        if self.yes || self.dry_run {
            return Ok(());
        }
        let consequence =
            format!("whatever uses the token or the key of the holder '{name}' will stop working");
        if !interactive {
            bail!(Usage(format!(
                "{consequence}\nfix: add --yes to go ahead, or --dry-run to see what would go"
            )));
        }
        if !agrees(&format!("If you go on, {consequence}. Remove it?"))? {
            bail!("nothing was removed");
        }
        Ok(())
    }
}

fn agrees(question: &str) -> io::Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// People come to `setup` with an administrator's token in their shell's start-up file.
fn warn_of_variables(environment: &Environment) {
    let secrets =
        [Field::TOKEN_SECRET, Field::PASSWORD, Field::SSH_KEY].map(|field| field.variable);
    let set: Vec<_> = secrets.into_iter().filter(|name| environment.get(name).is_some()).collect();
    if !set.is_empty() {
        terminal::warn(&format!(
            "credentials in the environment win over the new ones\nfix: unset {}",
            set.join(" ")
        ));
    }
}

fn scope(rights: &Rights) -> String {
    if *rights == Rights::default() { "the standard scope".to_owned() } else { rights.to_string() }
}

fn next_step(destinations: &Destinations, name: &Name) -> String {
    let (option, place) = match destinations {
        Destinations { vault: Some(path), .. } => ("--vault", path.clone()),
        Destinations { profile, .. } => {
            ("--profile", profile.clone().unwrap_or_else(|| name.to_string()))
        }
    };
    format!("Check it with: pvelink doctor {option} {}", quoted(&place))
}

fn table<'a>(holders: impl Iterator<Item = &'a Holder>) -> String {
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(["HOLDER", "SCOPE", "TOKEN", "KEPT IN"]);
    for Holder { name, rights, tokens } in holders {
        let scope = rights.as_ref().map_or("unknown".to_owned(), |rights| {
            scope(rights).replace("the standard scope", "standard")
        });
        let mut rows: Vec<_> =
            tokens.iter().map(|token| (name.token(&token.name), token.kept_in())).collect();
        if rows.is_empty() {
            rows.push(("-".to_owned(), "-".to_owned()));
        }
        table.add_rows(rows.iter().map(|(token, places)| {
            [&name.to_string(), &scope, token, places].map(|cell| printable(cell))
        }));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}
