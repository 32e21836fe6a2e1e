//! A TLS server on loopback that says exactly what a test tells it to.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use pvelink_api::{
    ApiToken, ApiUrl, Ca, Client, Credentials, Fingerprint, ProxyConfig, TlsTrust, http::HttpServer,
};
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

pub const SECRET: &str = "0a1b2c3d-0000-4000-8000-00000000beef";

/// A reply that is never sent: the connection closes once the request has been read.
pub const HANG_UP: String = String::new();

pub fn reply(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

pub fn data(json: &str) -> String {
    reply("200 OK", &format!(r#"{{"data":{json}}}"#))
}

pub fn token() -> Credentials {
    Credentials::Token(ApiToken { id: "link@pve!ci".parse().unwrap(), secret: SECRET.into() })
}

#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    pub connection: usize,
    /// The method and the target, without `/api2/json`.
    pub line: String,
    pub headers: String,
    pub body: String,
}

pub struct ScriptedServer {
    pub url: ApiUrl,
    pub ca: Ca,
    pub fingerprint: Fingerprint,
    seen: Arc<Mutex<Vec<ReceivedRequest>>>,
}

impl ScriptedServer {
    pub async fn play(replies: impl IntoIterator<Item = String>) -> Self {
        Self::with_certificate(CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), replies)
            .await
    }

    pub async fn with_certificate(
        leaf: CertificateParams,
        replies: impl IntoIterator<Item = String>,
    ) -> Self {
        // Like a CA made by Proxmox 8, this one has no keyUsage.
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let (authority_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let ca = authority.self_signed(&authority_key).unwrap().pem().parse().unwrap();
        let leaf = leaf.signed_by(&key, &Issuer::new(authority, authority_key)).unwrap();
        #[allow(deprecated, reason = "ring is the only provider that is built")]
        let config = rustls::ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![leaf.der().clone()], key.serialize_der().try_into().unwrap());
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = listener.local_addr().unwrap().to_string().parse().unwrap();
        let script =
            Self { url, ca, fingerprint: Fingerprint::of(leaf.der()), seen: Arc::default() };
        let replies = Arc::new(Mutex::new(VecDeque::from_iter(replies)));
        let seen = script.seen.clone();
        tokio::spawn(async move {
            for connection in 0.. {
                let handshake = acceptor.accept(listener.accept().await.unwrap().0);
                let (replies, seen) = (replies.clone(), seen.clone());
                tokio::spawn(async move {
                    let mut stream = BufReader::new(handshake.await.ok()?);
                    while let Some(request) = read(&mut stream, connection).await {
                        seen.lock().unwrap().push(request);
                        let reply = replies
                            .lock()
                            .unwrap()
                            .pop_front()
                            .filter(|reply| *reply != HANG_UP)?;
                        stream.write_all(reply.as_bytes()).await.ok()?;
                        stream.flush().await.ok()?;
                    }
                    Some(())
                });
            }
        });
        script
    }

    pub fn server(&self) -> HttpServer {
        self.trusted_by(TlsTrust::Ca { ca: self.ca.clone(), name: None })
    }

    pub fn trusted_by(&self, trust: TlsTrust) -> HttpServer {
        HttpServer {
            origin: self.url.origin().clone(),
            trust: vec![trust],
            proxy_config: ProxyConfig::default(),
        }
    }

    pub fn client(&self) -> Client {
        Client::new(vec![self.server()], token())
    }

    pub fn seen(&self) -> Vec<ReceivedRequest> {
        self.seen.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.seen().into_iter().map(|seen| seen.line).collect()
    }
}

async fn read(
    stream: &mut (impl AsyncBufReadExt + Unpin),
    connection: usize,
) -> Option<ReceivedRequest> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).await.ok().filter(|count| *count > 0)?;
    }
    let (line, headers) = head.split_once(" HTTP/1.1\r\n")?;
    let length = headers.lines().find_map(|header| header.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await.ok()?;
    let (line, body) = (line.replace("/api2/json", ""), String::from_utf8(body).ok()?);
    Some(ReceivedRequest { connection, line, headers: headers.to_owned(), body })
}
