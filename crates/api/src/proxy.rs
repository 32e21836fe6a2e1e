//! Reaching a server through an HTTP or SOCKS proxy, or through a gateway that needs extra headers.

use std::io;
use std::str::FromStr;

use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::percent_decode_str;
use pvelink_model::advice::Message;
use secrecy::{ExposeSecret, SecretString};
use tokio::net::TcpStream;
use tower_service::Service;

use crate::{Origin, basic_auth, root_cause};

/// The route to a server. The default is a direct connection with no extra headers.
#[derive(Clone, Debug, Default)]
pub struct ProxyConfig {
    pub proxy: Option<Proxy>,
    pub headers: ExtraHeaders,
}

impl From<Option<Proxy>> for ProxyConfig {
    fn from(proxy: Option<Proxy>) -> Self {
        Self { proxy, ..Self::default() }
    }
}

/// Headers to add to every request, written `Name,value,Name,value`.
#[derive(Clone, Debug, Default)]
pub struct ExtraHeaders(pub(crate) HeaderMap);

impl FromStr for ExtraHeaders {
    type Err = Message;

    fn from_str(text: &str) -> Result<Self, Message> {
        let parts: Vec<&str> = text.split(',').map(str::trim).take(201).collect();
        let mut headers = HeaderMap::new();
        for pair in parts.chunks(2) {
            let [name, value] = *pair else {
                let why = "it is not up to 100 pairs of a name and a value";
                return Err(Message::new(why, "write Name,value,Name,value"));
            };
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = pair.ok_or("it holds characters that HTTP cannot carry")?;
            if ["content-length", "transfer-encoding", "host"].contains(&name.as_str()) {
                return Err("Host, Content-Length and Transfer-Encoding cannot be set".into());
            }
            value.set_sensitive(true);
            headers.append(name, value);
        }
        Ok(Self(headers))
    }
}

/// An HTTP or SOCKS 5 proxy. TLS runs from end to end, so the proxy cannot read HTTPS traffic.
#[derive(Clone, Debug)]
pub struct Proxy {
    protocol: ProxyProtocol,
    origin: Origin,
    login: Option<(String, SecretString)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ProxyProtocol {
    /// A tunnel, opened with `CONNECT`.
    Connect,
    /// Plain HTTP requests that name the whole URL. Most proxies refuse `CONNECT` to port 80.
    Forward,
    Socks5,
}

impl FromStr for Proxy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let (protocol, port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (ProxyProtocol::Connect, 80),
            "socks5" | "socks5h" => (ProxyProtocol::Socks5, 1080),
            _ => return Err("it must start with http:// or socks5://".to_owned()),
        };
        // People leave `/`, `?` and `#` unescaped in a password, where they would end a URL's host.
        let (login, address) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        Ok(Self {
            protocol,
            origin: Origin::split(address, port).map_err(|why| why.to_string())?.0,
            login: login.map(|(user, password)| (decoded(user), decoded(password).into())),
        })
    }
}

impl Proxy {
    /// The proxy for `server` according to `https_proxy`, `http_proxy`, `all_proxy` and `no_proxy`,
    /// in lower or upper case.
    ///
    /// An error is the name of a variable and what is wrong with its value.
    pub fn from_variables(
        server: &Origin,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, (&'static str, String)> {
        let read = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
        if read("no_proxy").is_some_and(|list| is_exempt(server, &list)) {
            return Ok(None);
        }
        // `Matcher` could read these too, but it ignores a bad value and connects directly.
        let names = [if server.tls { "https_proxy" } else { "http_proxy" }, "all_proxy"];
        let is_set = |name| Some((name, read(name).filter(|text| !text.is_empty())?));
        let Some((name, text)) = names.into_iter().find_map(is_set) else { return Ok(None) };
        let url = if text.contains("://") { text } else { format!("http://{text}") };
        let mut proxy: Self = url.parse().map_err(|why| (name, why))?;
        if !server.tls && proxy.protocol == ProxyProtocol::Connect {
            proxy.protocol = ProxyProtocol::Forward;
        }
        Ok(Some(proxy))
    }

    /// Whether each request must name its whole URL and carry [`Self::authorization`].
    pub(crate) fn forwards_requests(&self) -> bool {
        self.protocol == ProxyProtocol::Forward
    }

    /// The value of the `Proxy-Authorization` header.
    pub(crate) fn authorization(&self) -> Option<HeaderValue> {
        let (user, password) = self.login.as_ref()?;
        let login = basic_auth(format!("{user}:{}", password.expose_secret()));
        let mut value = HeaderValue::try_from(login).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    pub(crate) async fn connect(&self, server: &Origin) -> io::Result<TcpStream> {
        let (proxy, mut tcp) = (uri(&self.origin), HttpConnector::new());
        let stream = match self.protocol {
            ProxyProtocol::Forward => tcp.call(proxy).await.map_err(|error| root_cause(&error)),
            ProxyProtocol::Connect => {
                let tunnel = Tunnel::new(proxy, tcp);
                let mut tunnel = self.authorization().into_iter().fold(tunnel, Tunnel::with_auth);
                tunnel.call(uri(server)).await.map_err(|error| root_cause(&error))
            }
            ProxyProtocol::Socks5 => {
                let mut anonymous = SocksV5::new(proxy, tcp);
                let stream = if let Some((user, password)) = &self.login {
                    let password = password.expose_secret().to_owned();
                    let mut socks = anonymous.clone().with_auth(user.clone(), password);
                    match socks.call(uri(server)).await {
                        // `SocksV5` offers one method only, and the proxy may not support logins.
                        Err(error) => anonymous.call(uri(server)).await.or(Err(error)),
                        stream => stream,
                    }
                } else {
                    anonymous.call(uri(server)).await
                };
                stream.map_err(|error| error.to_string())
            }
        };
        let failed =
            |why| io::Error::other(format!("the proxy {}: {why}", self.origin.authority()));
        Ok(stream.map_err(failed)?.into_inner())
    }
}

/// Whether `no_proxy` lists the server.
fn is_exempt(server: &Origin, no_proxy: &str) -> bool {
    // `Matcher` does not know `*.example.org`, and its `*` covers names but not addresses.
    no_proxy.split(',').any(|entry| entry.trim() == "*") || {
        let matcher = Matcher::builder().all("http://proxy").no(no_proxy.replace("*.", "."));
        matcher.build().intercept(&uri(server)).is_none()
    }
}

/// The host and the port as hyper-util takes them. It only opens TCP, whatever runs on top.
fn uri(origin: &Origin) -> Uri {
    format!("http://{}", origin.authority()).parse().expect("an origin has a valid host and port")
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    fn chosen(url: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let variable =
            |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let proxy = Proxy::from_variables(&Origin::split(url, 443).unwrap().0, variable);
        let proxy = proxy.map_err(|(name, why)| format!("{name}: {why}"))?;
        Ok(proxy.map(|it| format!("{:?} {}", it.protocol, it.origin.authority())))
    }

    #[test]
    fn each_scheme_has_its_variable_in_either_case_and_all_proxy_is_the_fallback() {
        let (https, http) = (("HTTPS_PROXY", "a:3128"), ("http_proxy", "http://b"));
        let all = ("ALL_PROXY", "socks5h://c");
        for (url, variables, expected) in [
            ("https://awx", &[https, http, all][..], Some("Connect a:3128")),
            ("https://awx", &[https, ("https_proxy", "d:443")], Some("Connect d:443")),
            ("http://awx", &[https, http, all], Some("Forward b:80")),
            ("https://awx", &[http, all], Some("Socks5 c:1080")),
            ("https://awx", &[http], None),
            ("http://awx", &[https], None),
        ] {
            assert_eq!(chosen(url, variables).unwrap().as_deref(), expected, "{url} {variables:?}");
        }
    }

    #[test]
    fn no_proxy_lists_domains_addresses_and_subnets() {
        for (url, list, is_direct) in [
            ("a.example.org", "localhost, .example.org", true),
            ("a.example.org", "*.EXAMPLE.org", true),
            ("example.org", "*.example.org", true),
            ("notexample.org", "example.org,.example.org", false),
            ("192.0.2.7", "192.0.2.0/24", true),
            ("192.0.3.7", "192.0.2.0/24", false),
            ("[2001:db8::1]", "2001:db8::1", true),
            ("192.0.2.7", "a, *", true),
        ] {
            let proxy = chosen(url, &[("https_proxy", "proxy"), ("NO_PROXY", list)]).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{url} {list}");
        }
    }

    #[test]
    fn a_bad_proxy_is_an_error_that_does_not_repeat_its_password() {
        assert_eq!(
            chosen("awx", &[("HTTPS_PROXY", "ftp://me:hunter2@proxy")]).unwrap_err(),
            "https_proxy: it must start with http:// or socks5://"
        );
    }

    #[test]
    fn a_password_may_have_unescaped_characters() {
        let proxy: Proxy = "http://CORP\\me:a/b#c@d%21@proxy:3128/".parse().unwrap();
        let expected = format!("Basic {}", STANDARD.encode("CORP\\me:a/b#c@d!"));
        assert_eq!(proxy.authorization().unwrap(), expected);
        assert_eq!(proxy.origin.authority(), "proxy:3128");
    }
}
