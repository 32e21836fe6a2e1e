//! Where a server listens, as people write it.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use pvelink_model::serde_as_text;

/// A scheme, a host and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub(crate) tls: bool,
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// Never repeats the text, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadUrl(&'static str);

impl pvelink_model::advice::Advice for BadUrl {}

impl Origin {
    /// Splits a URL into its origin and its path. A bare host means HTTPS on `bare_port`.
    pub fn split(url: &str, bare_port: u16) -> Result<(Self, &str), BadUrl> {
        let url = url.trim();
        let (tls, usual_port, rest) = match url.split_once("://") {
            None => (true, bare_port, url),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, 443, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, 80, rest),
            Some(_) => return Err(BadUrl("it must start with https://")),
        };
        // The web interface keeps its state after a `#`, and people paste that address.
        let rest = rest.split(['#', '?']).next().unwrap_or_default();
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err(BadUrl("it must not hold a user or a password"));
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.contains(']') => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, port.ok_or(BadUrl("its port is not a number from 1 to 65535"))?)
            }
            _ => (authority, usual_port),
        };
        let host = if let Some(inner) = host.strip_prefix('[').and_then(|h| h.strip_suffix(']')) {
            inner
                .parse::<Ipv6Addr>()
                .map_err(|_| BadUrl("its IPv6 address is not valid"))?
                .to_string()
        } else if host.contains(':') {
            return Err(BadUrl("an IPv6 address needs square brackets"));
        } else if (1..=253).contains(&host.len())
            && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        {
            host.to_ascii_lowercase()
        } else {
            return Err(BadUrl("it has no valid host name or address"));
        };
        Ok((Self { tls, host, port }, path.trim_end_matches('/')))
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn is_tls(&self) -> bool {
        self.tls
    }

    pub(crate) fn authority(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority())
    }
}

/// The address of one node's API. It prints as `https://host:8006/api2/json`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiUrl(Origin);

impl ApiUrl {
    pub(crate) const BASE: &str = "/api2/json";
    const PORT: u16 = 8006;

    /// The API of the node with this name or address, on Proxmox's own port.
    pub fn of_host(host: &str) -> Result<Self, BadUrl> {
        if host.contains(':') { format!("[{host}]").parse() } else { host.parse() }
    }

    pub fn origin(&self) -> &Origin {
        &self.0
    }
}

impl FromStr for ApiUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let (origin, path) = Origin::split(text, Self::PORT)?;
        if !origin.tls {
            return Err(BadUrl("it must start with https://, or the secret would travel in clear"));
        }
        if !["", "/api2", Self::BASE].contains(&path) {
            return Err(BadUrl("its path must be /api2/json, or empty"));
        }
        Ok(Self(origin))
    }
}

serde_as_text!(ApiUrl);

impl fmt::Display for ApiUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, Self::BASE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_url() {
        for text in [
            "pve",
            "PVE:8006",
            " https://pve:8006\r\n",
            "HTTPS://pve:8006/",
            "https://pve:8006/api2/json/",
            "https://pve:8006/#v1:0:18:4:::::::",
        ] {
            assert_eq!(text.parse::<ApiUrl>().unwrap().to_string(), "https://pve:8006/api2/json");
        }
    }

    #[test]
    fn a_url_without_a_port_means_443_as_in_a_browser() {
        assert_eq!(
            "https://[::1]".parse::<ApiUrl>().unwrap().origin().to_string(),
            "https://[::1]:443"
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for (text, why) in [
            ("https://root:hunter2@pve", "it must not hold a user or a password"),
            ("http://pve:8006", "it must start with https://, or the secret would travel in clear"),
            ("https://pve:8006/api2/extjs", "its path must be /api2/json, or empty"),
            ("https://pve:80066", "its port is not a number from 1 to 65535"),
            ("2001:db8::1", "an IPv6 address needs square brackets"),
            ("https://a b", "it has no valid host name or address"),
            ("", "it has no valid host name or address"),
        ] {
            assert_eq!(text.parse::<ApiUrl>().unwrap_err().to_string(), why);
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default()
        })]
        #[test]
        fn what_parses_prints_as_itself(text in "(https://)?[a-cé1:\\[\\]./#@ ]{0,12}") {
            if let Ok(url) = text.parse::<ApiUrl>() {
                proptest::prop_assert_eq!(url.to_string().parse(), Ok(url));
            }
        }
    }
}
