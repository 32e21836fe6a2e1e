//! Reading a file from the web, for what the node cannot download by itself.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_LENGTH, LOCATION};
use pvelink_model::text::excerpt;
use tokio::time::timeout;

use crate::http::{HttpRequest, HttpServer, Method, Transport};
use crate::{Origin, Proxy, TlsTrust};

const REDIRECTS: usize = 10;
const STALL: Duration = Duration::from_secs(60);
const LONGEST: usize = 8 << 10;

/// An HTTP or HTTPS address. It prints without its login and its query, which may be secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct DownloadUrl(String);

impl DownloadUrl {
    pub fn looks_like_url(text: &str) -> bool {
        text.contains("://")
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The last part of its path.
    pub fn file_name(&self) -> String {
        let name = self.path().rsplit('/').next().unwrap_or_default();
        percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned()
    }

    /// The scheme, the authority, and the path with the query.
    fn parts(&self) -> (&str, &str, &str) {
        let (scheme, rest) = self.0.split_once("://").unwrap_or_default();
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        (scheme, authority, target)
    }

    /// With the port, if it has one.
    fn host(&self) -> &str {
        self.parts().1.rsplit('@').next().unwrap_or_default()
    }

    /// The header for its login. A redirect to a whole URL does not take it along.
    fn authorization(&self) -> Option<String> {
        let (login, _) = self.parts().1.rsplit_once('@')?;
        let mut bytes: Vec<u8> = percent_encoding::percent_decode_str(login).collect();
        bytes.extend((!login.contains(':')).then_some(b':'));
        Some(format!("Basic {}", STANDARD.encode(bytes)))
    }

    fn path(&self) -> &str {
        self.parts().2.split('?').next().unwrap_or_default()
    }

    /// Where a redirect leads.
    fn join(&self, location: &str) -> Result<Self, String> {
        let (scheme, authority, _) = self.parts();
        let is_absolute = location.split(['?', '/']).next().is_some_and(|it| it.ends_with(':'));
        let next: Self = if is_absolute {
            location.parse()
        } else if location.starts_with("//") {
            format!("{scheme}:{location}").parse()
        } else if location.starts_with('/') {
            format!("{scheme}://{authority}{location}").parse()
        } else {
            let folder = self.path().rsplit_once('/').unwrap_or_default().0;
            format!("{scheme}://{authority}{folder}/{location}").parse()
        }
        .map_err(|why| format!("it redirects, and {why}"))?;
        if scheme == "https" && next.parts().0 == "http" {
            return Err(format!("it redirects to {next}, which is not encrypted"));
        }
        Ok(next)
    }
}

impl FromStr for DownloadUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().split('#').next().unwrap_or_default();
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let url = Self(format!("{}://{}", scheme.to_ascii_lowercase(), rest.replace(' ', "%20")));
        match url.parts() {
            ("http" | "https", "", _) => Err("the URL has no host"),
            _ if text.len() > LONGEST => Err("the URL is longer than 8 KiB"),
            _ if text.contains(char::is_control) => Err("the URL holds a control character"),
            ("http" | "https", ..) => Ok(url),
            _ => Err("a URL must start with https:// or http://"),
        }
    }
}

impl fmt::Display for DownloadUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host) = (self.parts().0, self.host());
        write!(f, "{scheme}://{host}{}", pvelink_model::text::printable(self.path()))
    }
}

impl fmt::Debug for DownloadUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Why a download did not start.
#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("the server says {0}")]
    Status(StatusCode),
    #[error("{0}")]
    Other(String),
}

impl DownloadError {
    /// Whether the server has no such file, whoever asks.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Status(StatusCode::NOT_FOUND | StatusCode::GONE))
    }
}

impl From<String> for DownloadError {
    fn from(why: String) -> Self {
        Self::Other(why)
    }
}

/// A file on its way here. An error completes "cannot download URL: ...".
pub struct Download {
    /// If the server says.
    pub size: Option<u64>,
    body: Incoming,
}

impl Download {
    /// Trusts the system's roots, follows redirects, and obeys `https_proxy` and `no_proxy`.
    pub async fn start(url: &DownloadUrl) -> Result<Self, DownloadError> {
        let mut url = url.clone();
        for _ in 0..=REDIRECTS {
            let reply = timeout(STALL, get(&url)).await.map_err(|_| silent())??;
            let header = |name| reply.headers().get(name)?.to_str().ok();
            match (reply.status(), header(LOCATION)) {
                (status, _) if status == 200 => {
                    let size = header(CONTENT_LENGTH).and_then(|size| size.parse().ok());
                    return Ok(Self { size, body: reply.into_body() });
                }
                (status, Some(location)) if status.is_redirection() => url = url.join(location)?,
                (status, _) => return Err(DownloadError::Status(status)),
            }
        }
        Err(format!("it redirects more than {REDIRECTS} times").into())
    }

    /// `None` at the end.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, String> {
        match timeout(STALL, self.body.frame()).await.map_err(|_| silent())? {
            None => Ok(None),
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            Some(Err(_)) => Err("the connection broke before the end of the file".to_owned()),
        }
    }
}

fn silent() -> String {
    format!("the server was silent for {} s", STALL.as_secs())
}

async fn get(url: &DownloadUrl) -> Result<hyper::Response<Incoming>, String> {
    let server = format!("{}://{}", url.parts().0, url.host());
    let (origin, _) = Origin::split(&server, 443).map_err(|why| why.to_string())?;
    let proxy = proxy_for(&origin, |name| std::env::var(name).ok())?;
    // Servers that sign their URLs take a usual port in `Host` for another name.
    let mut headers = vec![("host", url.host().into())];
    headers.extend(url.authorization().map(|value| ("authorization", value.into())));
    let trust = vec![TlsTrust::System { name: None }];
    let mut transport = Transport::new(vec![HttpServer { origin, trust }], None);
    transport.proxy_config.proxy = proxy;
    let target = format!("/{}", url.parts().2.strip_prefix('/').unwrap_or(url.parts().2));
    let request =
        HttpRequest { method: Method::GET, target: &target, headers: &headers, body: None };
    let opened = transport.open_for(&request).await;
    let (mut sender, message) = opened.map_err(|failure| failure.to_string())?;
    let reply = async {
        sender.ready().await?;
        sender.send_request(message).await
    };
    reply.await.map_err(|error| excerpt(&error.to_string()))
}

/// Plain HTTP goes directly: proxies open tunnels only for TLS.
fn proxy_for(
    origin: &Origin,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>, String> {
    let read = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    let covers = |entry: &str| {
        let domain = entry.trim().trim_start_matches("*.").trim_start_matches('.').to_lowercase();
        domain == "*" || origin.host == domain || origin.host.ends_with(&format!(".{domain}"))
    };
    if !origin.tls || read("no_proxy").is_some_and(|list| list.split(',').any(covers)) {
        return Ok(None);
    }
    let proxy = read("https_proxy").filter(|text| !text.is_empty());
    let proxy =
        proxy.map(|it| if DownloadUrl::looks_like_url(&it) { it } else { format!("http://{it}") });
    proxy.map(|text| text.parse().map_err(|why| format!("https_proxy: {why}"))).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> DownloadUrl {
        text.parse().unwrap()
    }

    #[test]
    fn a_url_is_shown_without_its_secrets() {
        let url = url(" HTTPS://me:hunter2@example.org/a b/c%2B.img?signature=secret#top\n");
        assert_eq!(url.to_string(), "https://example.org/a%20b/c%2B.img");
        assert_eq!(url.file_name(), "c+.img");
        assert_eq!(url.expose(), "https://me:hunter2@example.org/a%20b/c%2B.img?signature=secret");
    }

    #[test]
    fn a_login_is_sent_only_to_its_own_server() {
        let from = url("https://me:a%40b@example.org/a");
        assert_eq!(from.join("/b").unwrap().authorization().unwrap(), "Basic bWU6YUBi");
        for location in ["//example.net/b", "https://example.net/b"] {
            assert_eq!(from.join(location).unwrap().authorization(), None);
        }
    }

    #[test]
    fn a_redirect_may_be_relative_but_may_not_drop_tls() {
        let from = url("https://example.org/a/b?x=/y");
        for (location, expected) in [
            ("c?next=https://d", "https://example.org/a/c?next=https://d"),
            ("/c", "https://example.org/c"),
            ("//example.net/c", "https://example.net/c"),
            ("https://example.net", "https://example.net"),
        ] {
            assert_eq!(from.join(location).unwrap().expose(), expected);
        }
        assert_eq!(
            from.join("http://example.net/c").unwrap_err(),
            "it redirects to http://example.net/c, which is not encrypted"
        );
        assert!(from.join("file:///etc/passwd").is_err());
    }

    #[test]
    fn the_proxy_is_for_tls_to_hosts_that_are_not_exempt() {
        let variable = |name: &str| match name {
            "HTTPS_PROXY" => Some("proxy.example:3128".to_owned()),
            "no_proxy" => Some("localhost, .example.org".to_owned()),
            _ => None,
        };
        let is_proxied =
            |url| proxy_for(&Origin::split(url, 443).unwrap().0, variable).unwrap().is_some();
        let urls = ["https://a.example.org", "https://notexample.org", "http://example.net"];
        assert_eq!(urls.map(is_proxied), [false, true, false]);
    }
}
