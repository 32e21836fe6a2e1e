//! An SSH destination, as the user writes it.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use pvelink_model::Invalid;

/// `[user@]host[:port]`, where the host may be an alias from the user's SSH config.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshTarget {
    user: Option<String>,
    host: String,
    port: Option<u16>,
}

impl SshTarget {
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The arguments that make `ssh` go here.
    pub fn arguments(&self) -> Vec<String> {
        let user = self.user.iter().flat_map(|user| ["-l".to_owned(), user.clone()]);
        let port = self.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]);
        user.chain(port).chain([self.host.clone()]).collect()
    }
}

impl FromStr for SshTarget {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const EXPECTED: &str = "an SSH destination ([user@]host[:port], or an alias)";
        let bare = text.strip_prefix("ssh://").unwrap_or(text);
        let (user, place) =
            bare.rsplit_once('@').map_or((None, bare), |(user, place)| (Some(user), place));
        if user.is_some_and(|user| user.contains(':')) {
            let expected = "an SSH destination: leave the password out";
            return Err(Invalid::new(&format!("...:...@{place}"), expected));
        }
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !place.ends_with(']') && place.parse::<Ipv6Addr>().is_err() => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, Some(port.ok_or_else(|| Invalid::new(text, EXPECTED))?))
            }
            _ => (place, None),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        // ssh puts both into the user's ProxyCommand, which a shell runs.
        let plain = |word: &str, more: &str| {
            !word.is_empty()
                && !word.starts_with('-')
                && word.chars().all(|c| c.is_alphanumeric() || more.contains(c))
        };
        if !(plain(host, "-._+") || host.parse::<Ipv6Addr>().is_ok())
            || user.is_some_and(|user| !plain(user, "-._+@"))
        {
            return Err(Invalid::new(text, EXPECTED));
        }
        Ok(Self { user: user.map(str::to_owned), host: host.to_owned(), port })
    }
}

impl fmt::Display for SshTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.user.as_ref().map_or(Ok(()), |user| write!(f, "{user}@"))?;
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_becomes_the_right_arguments() {
        for (text, arguments) in [
            ("pve", "pve"),
            ("root@pve:2222", "-l root -p 2222 pve"),
            ("ssh://me@corp@pve", "-l me@corp pve"),
            ("2001:db8::22", "2001:db8::22"),
            ("root@[2001:db8::1]:22", "-l root -p 22 2001:db8::1"),
            ("[2001:db8::1]", "2001:db8::1"),
        ] {
            let target: SshTarget = text.parse().unwrap();
            assert_eq!(target.arguments().join(" "), arguments);
            assert_eq!(target.to_string().parse(), Ok(target));
        }
    }

    #[test]
    fn a_destination_cannot_be_an_option_or_a_command() {
        for bad in [
            "-oProxyCommand=x",
            "-l@pve",
            "$(id)",
            "a b",
            "pve:0",
            "pve:ssh",
            "@pve",
            "https://pve:8006",
            "",
        ] {
            assert!(bad.parse::<SshTarget>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_password_in_a_destination_is_not_repeated() {
        assert_eq!(
            "root:hunter2@pve".parse::<SshTarget>().unwrap_err().to_string(),
            "'...:...@pve' is not an SSH destination: leave the password out"
        );
    }
}
