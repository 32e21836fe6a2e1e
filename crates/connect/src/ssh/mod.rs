//! Logging in through the user's own `ssh`, so that their config, agent and jump hosts work.

mod agent;
mod config;
mod key;
mod stderr;
mod target;

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use pvelink_model::HostKey;
use tokio::process::Command;
use tokio::sync::OnceCell;

pub use agent::SshAgent;
pub use config::{SshRoute, quote_for_proxy_command};
pub use key::{PublicKey, SshKey};
pub use stderr::StderrTail;
pub use target::SshTarget;

use crate::ConnectError;
use config::Config;

/// The name under which pinned keys are shown to `ssh`.
const PINNED_NAME: &str = "pvelink-pinned";

/// For a clean pipe to one command, and a dead connection noticed in ten seconds.
const ALWAYS: [&str; 11] = [
    "RequestTTY=no",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "ControlMaster=no",
    "NoHostAuthenticationForLocalhost=no",
    // Below this, ssh does not say why a server hung up.
    "LogLevel=INFO",
    "ServerAliveInterval=3",
    "ServerAliveCountMax=2",
];

/// As [`ALWAYS`], but not in every `ssh`, so set only where it knows them.
const IF_KNOWN: [(&str, &str); 5] = [
    ("sessiontype", "default"),
    ("stdinnull", "no"),
    ("forkafterauthentication", "no"),
    // Debian's and Apple's. Either would do without the host key.
    ("gssapikeyexchange", "no"),
    ("nohostauthenticationforproxycommand", "no"),
];

/// One way to log in to a node.
#[derive(Clone, Debug)]
pub struct SshLogin {
    pub target: SshTarget,
    /// In place of `~/.ssh/config`.
    pub config: Option<PathBuf>,
    /// If given, no other key and no password is tried.
    pub key: Option<SshKey>,
    /// If given, no other host key is accepted.
    pub host_keys: Vec<HostKey>,
    /// Another member of the cluster, reached with the user, port and jump host of `target`.
    pub address: Option<IpAddr>,
    pub(crate) agent: Arc<OnceCell<SshAgent>>,
}

impl SshLogin {
    pub fn new(target: SshTarget) -> Self {
        Self {
            target,
            config: None,
            key: None,
            host_keys: Vec::new(),
            address: None,
            agent: Arc::default(),
        }
    }

    /// Where this goes, for messages.
    pub fn destination(&self) -> String {
        self.address.map_or_else(|| self.target.to_string(), |address| address.to_string())
    }

    /// The `ssh` that runs `remote` on the node.
    pub(crate) async fn command(
        &self,
        remote: &str,
        interactive: bool,
    ) -> Result<Command, ConnectError> {
        let agent = async {
            let Some(key) = &self.key else { return Ok(None) };
            self.agent.get_or_try_init(|| SshAgent::start(key)).await.map(Some)
        };
        let (config, agent) = tokio::try_join!(Config::of(self), agent)?;

        // Of two values for an option, ssh takes the first.
        let mut options: Vec<String> = ALWAYS.map(str::to_owned).into();
        let known = IF_KNOWN.iter().filter(|(name, _)| config.get(name).is_some());
        options.extend(known.map(|(name, value)| format!("{name}={value}")));
        options.extend(self.address.map(|address| format!("HostName={address}")));
        let is_strict = config.get("stricthostkeychecking") == Some("true");
        options.extend(self.host_key_options(interactive && !is_strict));
        // The limit covers a proxy's whole login, in which a person may be typing.
        let seconds = match (config.is_proxied(), interactive) {
            (true, true) => 120,
            (true, false) => 10,
            (false, _) => 5,
        };
        options.extend([format!("ConnectTimeout={seconds}"), "ConnectionAttempts=1".to_owned()]);

        let mut ssh = piped_command("ssh");
        if !interactive {
            options.push("BatchMode=yes".to_owned());
            without_prompts(&mut ssh);
        }
        if let Some(agent) = agent {
            // No option takes back an IdentityFile of the user's config, and ssh would fall back
            // on it if our key were refused. So the config is left out, and its route passed on.
            ssh.args(["-F", "none"]);
            options.push(format!("IdentityAgent={}", agent.socket.display()));
            options.extend(
                ["IdentityFile=none", "PreferredAuthentications=publickey"].map(str::to_owned),
            );
            options.extend(config.route_options());
            if std::env::var_os("SSH_AUTH_SOCK").is_none() {
                // For a jump host, in CI, where this may be the only key there is.
                ssh.env("SSH_AUTH_SOCK", &agent.socket);
            }
        } else {
            ssh.args(config.arguments());
        }
        tracing::debug!("ssh to {} with {options:?}", self.destination());
        ssh.args(options.iter().flat_map(|option| ["-o", option]));
        ssh.args(self.target.arguments()).arg(remote);
        Ok(ssh)
    }

    fn host_key_options(&self, may_ask: bool) -> Vec<String> {
        if self.host_keys.is_empty() {
            return vec![format!("StrictHostKeyChecking={}", if may_ask { "ask" } else { "yes" })];
        }
        let lines: Vec<String> =
            self.host_keys.iter().map(|key| format!("\"{PINNED_NAME} {key}\"")).collect();
        // A node has keys of several kinds, and ssh would not ask for the pinned kind by itself.
        let algorithms = self.host_keys.iter().map(|key| match key.to_string().split(' ').next() {
            Some("ssh-rsa") => "rsa-sha2-512,rsa-sha2-256".to_owned(),
            kind => kind.unwrap_or_default().to_owned(),
        });
        vec![
            "StrictHostKeyChecking=yes".to_owned(),
            format!("HostKeyAlgorithms={}", algorithms.collect::<Vec<_>>().join(",")),
            format!("HostKeyAlias={PINNED_NAME}"),
            format!("KnownHostsCommand=/usr/bin/env printf \"%%s\\n\" {}", lines.join(" ")),
            "UserKnownHostsFile=/dev/null".to_owned(),
            "GlobalKnownHostsFile=/dev/null".to_owned(),
            "VerifyHostKeyDNS=no".to_owned(),
            "UpdateHostKeys=no".to_owned(),
            "CheckHostIP=no".to_owned(),
            // An open connection would be used with no look at its host key.
            "ControlPath=none".to_owned(),
        ]
    }
}

/// A program on pipes, with none of our secrets in its environment.
pub fn piped_command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    for secret in ["PVELINK_SSH_KEY", "PM_API_TOKEN_SECRET", "PM_PASS", "PM_OTP", "VAULT_TOKEN"] {
        command.env_remove(secret);
    }
    for secret in ["OAUTH_TOKEN", "TOKEN", "PASSWORD"] {
        command.env_remove(format!("CONTROLLER_{secret}")).env_remove(format!("TOWER_{secret}"));
    }
    command.env_remove("PVELINK_AWX_JUMP_KEY");
    command
}

/// Makes every prompt fail at once. Unlike `BatchMode`, this reaches the `ssh` of a jump host.
fn without_prompts(command: &mut Command) -> &mut Command {
    command.env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force")
}
