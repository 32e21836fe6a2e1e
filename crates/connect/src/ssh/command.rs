//! The `ssh` command line for a login.

use itertools::Itertools;
use tokio::process::Command;

use super::config::EffectiveConfig;
use super::{PINNED_NAME, SshAgent, SshLogin, piped_command, without_prompts};
use crate::ConnectResult;

/// Options for a plain pipe to one command. A dead connection is noticed within ten seconds.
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
    // Debian and Apple add these. Either one could skip the check of the host key.
    ("gssapikeyexchange", "no"),
    ("nohostauthenticationforproxycommand", "no"),
];

impl SshLogin {
    /// The `ssh` that runs `remote` on the node.
    pub(crate) async fn command(&self, remote: &str, interactive: bool) -> ConnectResult<Command> {
        let agent = async {
            let Some(key) = &self.key else { return Ok(None) };
            self.agent.get_or_try_init(|| SshAgent::start(key)).await.map(Some)
        };
        let (config, agent) = tokio::try_join!(EffectiveConfig::of(self), agent)?;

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
            options.push("IdentityFile=none".to_owned());
            options.push("PreferredAuthentications=publickey".to_owned());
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
        let lines = self.host_keys.iter().map(|key| format!("\"{PINNED_NAME} {key}\""));
        // A node has keys of several kinds, and ssh would not ask for the pinned kind by itself.
        let algorithms = self.host_keys.iter().map(|key| match key.to_string().split(' ').next() {
            Some("ssh-rsa") => "rsa-sha2-512,rsa-sha2-256".to_owned(),
            kind => kind.unwrap_or_default().to_owned(),
        });
        vec![
            "StrictHostKeyChecking=yes".to_owned(),
            format!("HostKeyAlgorithms={}", algorithms.format(",")),
            format!("HostKeyAlias={PINNED_NAME}"),
            format!("KnownHostsCommand=/usr/bin/env printf \"%%s\\n\" {}", lines.format(" ")),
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
