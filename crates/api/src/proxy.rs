//! What may lie between us and the API: a proxy, and a gateway that wants headers of its own.

use std::io;
use std::net::IpAddr;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Origin;
use crate::error::one_line;

const MAX_PROXY_REPLY: usize = 16 << 10;

#[derive(Clone, Debug, Default)]
pub struct ProxyConfig {
    pub proxy: Option<Proxy>,
    pub headers: ExtraHeaders,
}

/// Written `Name,value,Name,value`.
#[derive(Clone, Debug, Default)]
pub struct ExtraHeaders(pub(crate) HeaderMap);

impl FromStr for ExtraHeaders {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<&str> = text.split(',').map(str::trim).take(201).collect();
        let mut headers = HeaderMap::new();
        for pair in parts.chunks(2) {
            let [name, value] = *pair else {
                return Err(
                    "it is not up to 100 pairs of a name and a value\nfix: write Name,value,Name,value",
                );
            };
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = pair.ok_or("it holds characters that HTTP cannot carry")?;
            if ["content-length", "transfer-encoding", "host"].contains(&name.as_str()) {
                return Err("Host, Content-Length and Transfer-Encoding cannot be set");
            }
            value.set_sensitive(true);
            headers.append(name, value);
        }
        Ok(Self(headers))
    }
}

/// It only carries bytes: TLS is still between us and Proxmox.
#[derive(Clone, Debug)]
pub struct Proxy {
    is_socks: bool,
    origin: Origin,
    login: Option<(String, SecretString)>,
}

impl FromStr for Proxy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let (is_socks, port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (false, 80),
            "socks5" | "socks5h" => (true, 1080),
            _ => return Err("it must start with http:// or socks5://".to_owned()),
        };
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        Ok(Self {
            is_socks,
            origin: Origin::split(place, port).map_err(|why| why.to_string())?.0,
            login: login.map(|(user, password)| (decoded(user), decoded(password).into())),
        })
    }
}

impl Proxy {
    pub(crate) async fn connect(&self, to: &Origin) -> io::Result<TcpStream> {
        let tunnel = async {
            let mut tcp = TcpStream::connect((self.origin.host.as_str(), self.origin.port)).await?;
            if self.is_socks {
                self.socks(&mut tcp, to).await?;
            } else {
                self.http(&mut tcp, to).await?;
            }
            Ok(tcp)
        };
        tunnel.await.map_err(|error: io::Error| {
            io::Error::other(format!("the proxy {}: {error}", self.origin.authority()))
        })
    }

    async fn http(&self, tcp: &mut TcpStream, to: &Origin) -> io::Result<()> {
        let login = self.login.as_ref().map(|(user, password)| {
            let pair = STANDARD.encode(format!("{user}:{}", password.expose_secret()));
            format!("Proxy-Authorization: Basic {pair}\r\n")
        });
        let (to, login) = (to.authority(), login.unwrap_or_default());
        tcp.write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{login}\r\n").as_bytes())
            .await?;
        // A byte at a time, because all that follows belongs to TLS.
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_PROXY_REPLY {
            reply.push(tcp.read_u8().await?);
        }
        let reply = String::from_utf8_lossy(&reply);
        let status =
            reply.lines().next().and_then(|line| line.split_once(' ')).unwrap_or_default().1;
        refused_unless(status.starts_with('2'), &format!("it says {}", one_line(status)))
    }

    /// RFC 1928, with the password login of RFC 1929.
    async fn socks(&self, tcp: &mut TcpStream, to: &Origin) -> io::Result<()> {
        let counted = |text: &str| {
            let length =
                u8::try_from(text.len()).map_err(|_| io::Error::other("its login is too long"))?;
            io::Result::Ok([&[length], text.as_bytes()].concat())
        };
        tcp.write_all(if self.login.is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] }).await?;
        match (tcp.read_u16().await?, &self.login) {
            (0x0502, Some((user, password))) => {
                let login = [vec![1], counted(user)?, counted(password.expose_secret())?];
                tcp.write_all(&login.concat()).await?;
                refused_unless(
                    tcp.read_u16().await?.to_be_bytes()[1] == 0,
                    "it refuses the login",
                )?;
            }
            (choice, _) => refused_unless(choice == 0x0500, "it wants a login, or is not SOCKS 5")?,
        }
        let address = match to.host.parse() {
            Ok(IpAddr::V4(ip)) => [&[1][..], &ip.octets()].concat(),
            Ok(IpAddr::V6(ip)) => [&[4][..], &ip.octets()].concat(),
            Err(_) => [vec![3], counted(&to.host)?].concat(),
        };
        tcp.write_all(&[&[5, 1, 0], &address[..], &to.port.to_be_bytes()].concat()).await?;
        let [_, status, _, kind] = tcp.read_u32().await?.to_be_bytes();
        refused_unless(status == 0, &format!("it cannot connect (SOCKS reply {status})"))?;
        let own_address = match kind {
            1 => 4,
            4 => 16,
            _ => tcp.read_u8().await?.into(),
        };
        tcp.read_exact(&mut vec![0; own_address + 2]).await.map(drop)
    }
}

fn refused_unless(is_accepted: bool, why: &str) -> io::Result<()> {
    if is_accepted { Ok(()) } else { Err(io::Error::other(why)) }
}
