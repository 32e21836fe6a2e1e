//! The jump host, and the SSH config that leads a job through it.

use std::path::PathBuf;
use std::str::FromStr;

use pvelink_connect::ssh::SshLogin;
use pvelink_model::Invalid;
use pvelink_ssh::JumpChain;

use super::AwxError;

/// The jump host's name in the SSH config and in `known_hosts`.
pub const JUMP_ALIAS: &str = "pvelink-jump";

/// A jump host as a job reaches it: aliases are resolved, and every field is safe in an SSH config.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{user}@{}", with_port_unless_22(host, *port))]
pub struct JumpHost {
    pub(super) user: String,
    pub(super) host: String,
    pub(super) port: u16,
}

impl JumpHost {
    /// Looks the host up in the user's SSH config, which a job will not have.
    pub async fn resolve(jump: &JumpChain, config: Option<PathBuf>) -> Result<Self, AwxError> {
        let too_many_hops = || {
            let why = "lies behind another jump host or a proxy, and a job can pass only one";
            let hint = "give --jump the USER@ADDRESS of a host that AWX reaches directly";
            AwxError::usage(format!("{jump} {why}"), hint)
        };
        let [target] = jump.hops() else { return Err(too_many_hops()) };
        let mut ssh = SshLogin::new(target.clone());
        ssh.config = config;
        let route = ssh.route().await?;
        if route.proxied {
            return Err(too_many_hops());
        }
        Self::new(&route.user, &route.host, route.port).map_err(|why| {
            let hint = format!("correct what your SSH config says about {jump}");
            AwxError::usage(why.to_string(), hint)
        })
    }

    fn new(user: &str, host: &str, port: u16) -> Result<Self, Invalid> {
        if !is_safe_word(user, "-._+@") {
            return Err(Invalid::new(user, "a user name"));
        }
        Ok(Self { user: user.to_owned(), host: normalize_host(host)?, port })
    }

    pub fn credential_name(&self) -> String {
        format!("pvelink jump {}", self.host)
    }

    /// `login` is how ssh finds the jump key, and `files` where it finds `known_hosts`.
    pub(super) fn config(&self, targets: &HostPatterns, login: &str, files: &str) -> String {
        let endpoint = [self.host.as_str(), &self.port.to_string(), &self.user];
        ssh_config(endpoint, login, &targets.0, &format!("ProxyJump {JUMP_ALIAS}"))
            + &format!("  UserKnownHostsFile {files}\n")
    }
}

pub fn with_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub fn with_port_unless_22(host: &str, port: u16) -> String {
    if port == 22 { host.to_owned() } else { with_port(host, port) }
}

/// A host's name or address in the form that ssh uses: lower case, and IPv6 compressed.
pub fn normalize_host(text: &str) -> Result<String, Invalid> {
    if is_safe_word(text, "-._") {
        return Ok(text.to_ascii_lowercase());
    }
    let address = text.parse::<std::net::Ipv6Addr>().map(|it| it.to_string());
    address.map_err(|_| Invalid::new(text, "a host name or an address"))
}

fn is_safe_word(word: &str, more: &str) -> bool {
    (1..=253).contains(&word.len())
        && !word.starts_with('-')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
}

/// The patterns of an SSH config's `Host` line: which addresses lie behind the jump host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPatterns(pub(super) String);

impl FromStr for HostPatterns {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let patterns: Vec<&str> = text.split([' ', ',']).filter(|it| !it.is_empty()).collect();
        let is_pattern =
            |word: &&str| is_safe_word(word.strip_prefix('!').unwrap_or(word), "-._:*?");
        if patterns.len() > 200
            || !patterns.iter().all(is_pattern)
            || patterns.iter().all(|pattern| pattern.starts_with('!'))
        {
            let expected = "a list of SSH host patterns, such as '10.0.* !10.0.0.1'";
            return Err(Invalid::new(text, expected));
        }
        Ok(Self(patterns.join(" ").to_ascii_lowercase()))
    }
}

pub fn ssh_config(endpoint: [&str; 3], login: &str, targets: &str, proxy: &str) -> String {
    let [host, port, user] = endpoint;
    let login: String = login.lines().flat_map(|line| ["  ", line, "\n"]).collect();
    format!(
        "Host {JUMP_ALIAS}\n  HostName {host}\n  Port {port}\n  User {user}\n  HostKeyAlias {JUMP_ALIAS}\n\
         {login}  BatchMode yes\n  ConnectTimeout 10\n  ProxyCommand none\n\
         Host {targets}\n  {proxy}\n\
         Host *\n  StrictHostKeyChecking yes\n  GlobalKnownHostsFile /dev/null\n  \
         UpdateHostKeys no\n  ForwardAgent no\n"
    )
}

/// Makes ssh offer only the key file, and not the keys in the Machine credential's agent.
pub const KEY_FILE_ONLY: &str = "IdentitiesOnly yes\nIdentityAgent none";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_can_add_a_line_or_a_word_to_the_config() {
        for bad in ["a\n  ProxyCommand x", "a b", "a\"", "%h", "$(id)", "-oX", "a#", "é", ""] {
            assert!(JumpHost::new(bad, "bastion", 22).is_err(), "{bad}");
            assert!(JumpHost::new("ops", bad, 22).is_err(), "{bad}");
        }
        for bad in ["a\nMatch exec x", "10.0.0.0/24", "!10.0.0.1", "a\"", "", "!!a b"] {
            assert!(bad.parse::<HostPatterns>().is_err(), "{bad}");
        }
    }

    #[test]
    fn patterns_may_be_separated_by_commas() {
        assert_eq!(
            "10.0.*, !10.0.0.1 *.LAN".parse::<HostPatterns>().unwrap().0,
            "10.0.* !10.0.0.1 *.lan"
        );
    }
}
