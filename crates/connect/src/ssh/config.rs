//! Reading the user's SSH config for a host, and passing its route to an `ssh` that reads none.

use std::collections::BTreeMap;

use pvelink_model::text::quoted;

use super::{SshLogin, SshTarget, StderrTail, piped_command};
use crate::{ConnectError, ConnectResult};

/// The options for reaching and recognising a host, as opposed to those for logging in.
const ROUTE: [&str; 14] = [
    "hostname",
    "user",
    "port",
    "proxyjump",
    "proxycommand",
    "proxyusefdpass",
    "addressfamily",
    "bindaddress",
    "bindinterface",
    "hostkeyalias",
    "userknownhostsfile",
    "globalknownhostsfile",
    "knownhostscommand",
    "revokedhostkeys",
];

/// Where a login really goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshRoute {
    /// The name or address behind an alias.
    pub host: String,
    pub port: u16,
    pub user: String,
    /// Whether it passes a jump host or a proxy, which only the config describes.
    pub proxied: bool,
}

impl SshLogin {
    pub async fn route(&self) -> ConnectResult<SshRoute> {
        let config = EffectiveConfig::of(self).await?;
        Ok(SshRoute {
            host: config.get("hostname").unwrap_or(self.target.host()).to_owned(),
            port: config.get("port").and_then(|port| port.parse().ok()).unwrap_or(22),
            user: config.get("user").unwrap_or_default().to_owned(),
            proxied: config.is_proxied(),
        })
    }
}

pub(super) struct EffectiveConfig {
    /// In place of `~/.ssh/config`.
    file: Option<String>,
    /// As `ssh -G` prints them: names in lower case, and values with no quotes.
    options: BTreeMap<String, String>,
}

impl EffectiveConfig {
    pub async fn of(ssh: &SshLogin) -> ConnectResult<Self> {
        let file = ssh.config.as_ref().map(|path| path.to_string_lossy().into_owned());
        let mut config = Self { file, options: BTreeMap::new() };
        let mut dump = piped_command("ssh");
        dump.arg("-G").args(config.arguments()).args(ssh.target.arguments());
        let output =
            dump.output().await.map_err(|cause| ConnectError::no_program("ssh", &cause))?;
        if !output.status.success() {
            let stderr = StderrTail::of(&output.stderr).to_string();
            return Err(ConnectError::SshConfig { place: ssh.destination(), stderr });
        }
        let lines = String::from_utf8_lossy(&output.stdout);
        let options = lines.lines().filter_map(|line| line.split_once(' '));
        config.options.extend(options.map(|(name, value)| (name.to_owned(), value.to_owned())));
        Ok(config)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn is_proxied(&self) -> bool {
        self.get("proxyjump").or(self.get("proxycommand")).is_some()
    }

    /// What makes another `ssh` read the same config.
    pub fn arguments(&self) -> Vec<String> {
        self.file.iter().flat_map(|file| ["-F".to_owned(), file.clone()]).collect()
    }

    /// The route as `-o` options. `ssh -G` removes quotes and expands `%`, so both are restored.
    pub fn route_options(&self) -> impl Iterator<Item = String> {
        ROUTE.into_iter().filter_map(|name| {
            let value = self.get(name)?;
            let value = match name {
                "proxyjump" => return Some(format!("proxycommand={}", self.jump_command(value))),
                "proxycommand" | "knownhostscommand" => value.to_owned(),
                "hostname" => value.replace('%', "%%"),
                "globalknownhostsfile" => files(value),
                "userknownhostsfile" | "revokedhostkeys" => files(&value.replace('%', "%%")),
                _ => format!("\"{value}\""),
            };
            Some(format!("{name}={value}"))
        })
    }

    /// `ProxyJump` as the command that ssh makes of it, but with the user's config for the hops.
    fn jump_command(&self, hops: &str) -> String {
        let (before, last) =
            hops.rsplit_once(',').map_or((None, hops), |(before, last)| (Some(before), last));
        let mut words = self.arguments();
        words.extend(before.into_iter().flat_map(|before| ["-J".to_owned(), before.to_owned()]));
        // Not an ssh:// URI, which can hold no IPv6 address, and no `@` or `+` in a user's name.
        let as_it_is = |_| vec!["--".to_owned(), last.to_owned()];
        words.extend(last.parse().map_or_else(as_it_is, |hop: SshTarget| hop.arguments()));
        let words: Vec<_> = words.iter().map(|word| quote_for_proxy_command(word)).collect();
        format!("ssh -W '[%h]:%p' {}", words.join(" "))
    }
}

/// Quotes each path of a space-separated list. A path may itself hold a space: `/home/Ann Lee/x`.
fn files(list: &str) -> String {
    let mut paths: Vec<String> = Vec::new();
    for word in list.split(' ') {
        match paths.last_mut() {
            Some(path) if path.starts_with('/') && !word.starts_with(['/', '~', '.']) => {
                path.extend([" ", word]);
            }
            _ => paths.push(word.to_owned()),
        }
    }
    format!("\"{}\"", paths.join("\" \""))
}

/// `text` as one word of a `ProxyCommand`, which ssh expands before a shell runs it.
pub fn quote_for_proxy_command(text: &str) -> String {
    quoted(text).replace('%', "%%")
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(text: &str) -> EffectiveConfig {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let ssh =
            SshLogin { config: Some(file.path().into()), ..SshLogin::new("pve".parse().unwrap()) };
        EffectiveConfig { file: None, ..EffectiveConfig::of(&ssh).await.unwrap() }
    }

    #[tokio::test]
    async fn ssh_reads_a_route_that_is_passed_on_as_it_read_the_users_own() {
        let own = read(
            "HostName fe80::1%%eth0\nUser \"Ann Lee\"\nProxyCommand nc '%h' %p\n\
             UserKnownHostsFile \"/home/Ann Lee/100%% known\" /etc/known ./known",
        )
        .await;
        let options: Vec<_> = own.route_options().collect();
        let files = r#"userknownhostsfile="/home/Ann Lee/100%% known" "/etc/known" "./known""#;
        assert!(options.iter().any(|option| option == files), "{options:?}");
        assert_eq!(read(&options.join("\n")).await.options, own.options);
    }

    #[tokio::test]
    async fn the_last_hop_may_be_any_that_proxyjump_takes() {
        for (hops, arguments) in [
            ("a,b,me+ci@corp@gate:2222", "-J a,b -l me+ci@corp -p 2222 gate"),
            ("[2001:db8::1]", "2001:db8::1"),
            ("me=x@gate", "-- 'me=x@gate'"),
        ] {
            let config = read(&format!("ProxyJump {hops}")).await;
            let command = format!("proxycommand=ssh -W '[%h]:%p' {arguments}");
            assert_eq!(config.route_options().find(|it| it.starts_with("proxyc")), Some(command));
        }
    }
}
