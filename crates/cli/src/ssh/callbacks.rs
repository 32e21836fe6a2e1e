//! What `ssh` runs. Users' SSH configs name these commands, so their arguments are a promise.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::Command;

use pvelink_connect::{Environment, SettingKey};
use pvelink_model::HostKey;
use pvelink_ssh::{HostKeys, Jump, Route, Suffix, Verdict};

use super::way::{Call, Way};
use crate::connection::Connection;
use crate::error::{CommandError, Outcome, Result};
use crate::search::Rules;
use crate::terminal;

/// The proxies that this process is, or was started under, each as `PID:HOST`.
const PROXIES: &str = "PVELINK_SSH_PROXIES";

/// Join stdin and stdout to a guest's port, for the config that `ssh-config` prints
#[derive(clap::Args)]
#[command(hide = true)]
pub struct SshProxy {
    host: String,
    port: u16,
    #[arg(long)]
    jump: Option<Jump>,
    #[arg(long)]
    suffix: Option<Suffix>,
    #[command(flatten)]
    rules: Rules,
}

impl SshProxy {
    pub async fn run(self, connection: Connection) -> Result<Outcome> {
        start_afresh(&self.host, &connection)?;
        // Stdin is ssh's pipe, and prompts go to the terminal by themselves.
        let way = Way::open(connection, self.jump, io::stderr().is_terminal()).await?;
        let route = way.route.clone();
        let name = self.suffix.unwrap_or_default().strip(&self.host).unwrap_or(&self.host);
        let call = Call { port: Some(self.port), rules: self.rules, accept_new_key: false };
        let Some(met) = way.meet(name, call).await? else { return Ok(Outcome::NoAddress) };
        met.announce(parent_id(), &self.host)?;
        let guest = SocketAddr::new(met.address, self.port);
        if let Some(tunnel) = route.tunnel(&guest.to_string()) {
            return run_tunnel(&tunnel).await;
        }
        tokio::task::spawn_blocking(move || pvelink_ssh::relay(guest))
            .await
            .map_err(io::Error::from)?
            .map_err(|cause| {
                CommandError::new(
                    format!("cannot reach {} at {guest}: {cause}", met.visit.label),
                    "check that its SSH server runs; if only a jump host can reach it, \
                 run `pvelink ssh-config --jump HOST`",
                )
            })?;
        Ok(Outcome::Done)
    }
}

/// Join stdin and stdout to a port behind jump hosts, for the ssh that `pvelink ssh` runs
#[derive(clap::Args)]
#[command(hide = true)]
pub struct SshTunnel {
    destination: String,
    #[arg(long)]
    jump: Jump,
}

impl SshTunnel {
    pub async fn run(self, connection: Connection) -> Result<Outcome> {
        let route = Route { jump: Some(self.jump), config: connection.ssh_config };
        run_tunnel(&route.tunnel(&self.destination).expect("it has a jump host")).await
    }
}

async fn run_tunnel(tunnel: &Command) -> Result<Outcome> {
    tracing::debug!("running {tunnel:?}");
    pvelink_ssh::run_tunnel(tunnel)
        .await
        .map_err(|why| pvelink_connect::ConnectError::no_program("ssh", &why))?;
    Ok(Outcome::Done)
}

/// Runs this command again, once, without [`misleading_variables`] and with a mark for its children.
///
/// The user's config may lead to a node through one of its own guests, and without the mark each
/// lookup would start another for ever.
fn start_afresh(host: &str, connection: &Connection) -> Result<()> {
    let marks = std::env::var(PROXIES).unwrap_or_default();
    let own = format!("{}:{host}", std::process::id());
    if marks.split(' ').any(|mark| mark == own) {
        return Ok(());
    }
    if marks.split(' ').any(|mark| mark.split_once(':').is_some_and(|(_, its)| its == host)) {
        return Err(CommandError::new(
            format!("the way to {host} leads through {host} itself"),
            "give the guests names of their own: pvelink ssh-config --suffix .pve",
        ));
    }
    let mut again = Command::new(std::env::current_exe()?);
    again.args(std::env::args_os().skip(1)).env(PROXIES, format!("{marks} {own}"));
    for name in misleading_variables(connection, &Environment::current()) {
        again.env_remove(name);
    }
    Err(again.exec().into())
}

/// A shell may be set up for another cluster than the config's, with guests of the same names.
fn misleading_variables(connection: &Connection, environment: &Environment) -> Vec<&'static str> {
    // Guests are listed by the node, and this flag beats every variable.
    if connection.ssh.is_some() {
        return Vec::new();
    }
    let places = [SettingKey::SSH, SettingKey::NODES, SettingKey::URL].map(|field| field.variable);
    let mut names = [&places[..], &["PVELINK_PROFILE", "PVELINK_VAULT"]].concat();
    // Credentials belong to the place that they were exported with.
    if connection.api.is_none() && places.iter().any(|name| environment.get(name).is_some()) {
        names.extend(SettingKey::ALL.iter().map(|field| field.variable));
    }
    names
}

/// Check a guest's host key, for the ssh that runs this
#[derive(clap::Args)]
#[command(hide = true)]
pub struct SshHostKey {
    destination: String,
    reason: String,
    kind: String,
    key: String,
    #[arg(id = "key_fingerprint")]
    fingerprint: String,
}

impl SshHostKey {
    /// Prints the keys that ssh may accept. A failure stops ssh, whatever its options say.
    pub fn run(self) -> Result<Outcome> {
        let Self { destination, reason, kind, key, fingerprint } = self;
        let keys = HostKeys::locate(&Environment::current())?;
        let visit = keys.visit(parent_id(), &destination)?;
        // Before the guest has offered a key, ssh asks in order to prefer a kind that is known.
        let accepted = if reason == "HOSTNAME" {
            keys.end_visit(parent_id(), &destination);
            let key: HostKey = format!("{kind} {key}").parse()?;
            let news = match keys.check(&visit, &key, &fingerprint)? {
                Verdict::Known => None,
                Verdict::First => Some("Remembered the host key"),
                Verdict::Replaced => Some("Accepted the new host key"),
            };
            if let Some(news) = news {
                terminal::note(&format!("{news} of {}: {fingerprint}", visit.label));
            }
            vec![key]
        } else {
            keys.known(&visit)?
        };
        for key in accepted {
            terminal::print(&format!("* {key}\n"))?;
        }
        Ok(Outcome::Done)
    }
}
