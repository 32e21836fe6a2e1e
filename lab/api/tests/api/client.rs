//! Provides a raw HTTPS client, and a stand-in to point it at.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pvelink_lab_api::{ClusterSettings, Loopback, PveRelease};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;

pub const RELEASES: [PveRelease; 2] = [PveRelease::Eight, PveRelease::Nine];
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct TestResponse {
    pub status: u16,
    pub reason: String,
    pub headers: BTreeMap<String, String>,
    /// The parsed body, or a string if it is not JSON.
    pub body: Value,
}

impl TestResponse {
    pub fn line(&self) -> String {
        format!("{} {}", self.status, self.reason)
    }

    #[track_caller]
    pub fn data(self) -> Value {
        assert_eq!(self.line(), "200 OK", "{}", self.body);
        self.body["data"].clone()
    }
}

pub struct TestConnection(pub BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl TestConnection {
    pub fn open(port: u16, ca: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.as_bytes()).unwrap()).unwrap();
        #[allow(deprecated, reason = "the stand-in's own provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
        let session = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap());
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(BufReader::new(StreamOwned::new(session.unwrap(), socket)))
    }

    /// `line` is a method and a path below `/api2/json`. `None` if no reply comes.
    pub fn send(
        &mut self,
        line: &str,
        headers: &str,
        body: &(impl AsRef<[u8]> + ?Sized),
    ) -> Option<TestResponse> {
        let body = body.as_ref();
        let (line, length) = (line.replacen(' ', " /api2/json", 1), body.len());
        let head = format!("{line} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n");
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat()).ok()?;
        let mut lines =
            self.0.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let first = lines.next()?;
        let (status, reason) = first.strip_prefix("HTTP/1.1 ")?.split_once(' ')?;
        let pair =
            |line: String| line.split_once(": ").map(|(name, value)| (name.into(), value.into()));
        let headers: BTreeMap<String, String> = lines.filter_map(pair).collect();
        let length = headers.get("Content-Length").map_or(u64::MAX, |it| it.parse().unwrap());
        let mut reader: Box<dyn Read> = Box::new(self.0.by_ref().take(length));
        if headers.contains_key("Content-Encoding") {
            reader = Box::new(flate2::read::GzDecoder::new(reader));
        }
        let text = std::io::read_to_string(reader).unwrap();
        let body = serde_json::from_str(&text).unwrap_or(Value::String(text));
        Some(TestResponse { status: status.parse().unwrap(), reason: reason.into(), headers, body })
    }
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub fn token_header(id: &str, secret: &str) -> String {
    format!("Authorization: PVEAPIToken={id}={secret}\r\n")
}

/// The headers that authenticate with the ticket in a login's reply.
pub fn ticket_headers(login: &Value) -> String {
    let [ticket, csrf] = ["ticket", "CSRFPreventionToken"].map(|key| login[key].as_str().unwrap());
    format!("Cookie: PVEAuthCookie={}\r\nCSRFPreventionToken: {csrf}\r\n", encode(ticket))
}

#[track_caller]
pub fn wait_for<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct TestPve {
    pub api: Loopback,
    /// The administrator's token, as a header.
    pub admin: String,
}

impl TestPve {
    /// Starts a stand-in with Proxmox's waits shortened.
    pub fn start(release: PveRelease) -> Self {
        let pve = Self::with_real_waits(release, |_| {});
        pve.run("api hurry");
        pve
    }

    pub fn with_real_waits(release: PveRelease, adjust: impl FnOnce(&mut ClusterSettings)) -> Self {
        let api = Loopback::start_with(release, adjust).unwrap();
        let pve = Self { admin: token_header(&api.token_id, &api.token_secret), api };
        pve.run("api unchecked");
        pve
    }

    /// Runs a command line that must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let output = self.api.run(&line.split(' ').collect::<Vec<_>>());
        assert_eq!(output.code, 0, "{line}: {}", output.stderr);
        output.stdout
    }

    /// Makes a token such as `ann@pve tf`, and returns it as a header.
    pub fn add_token(&self, arguments: &str) -> String {
        let made = self.run(&format!("pveum user token add {arguments} --output-format json"));
        let made: Value = serde_json::from_str(&made).unwrap();
        token_header(made["full-tokenid"].as_str().unwrap(), made["value"].as_str().unwrap())
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.api.folder.join(file)).unwrap()
    }

    pub fn write(&self, file: &str, text: &str) {
        std::fs::write(self.api.folder.join(file), text).unwrap();
    }

    pub fn boot(&self, vmid: u32, addresses: &str) {
        self.api.machines.running.lock().unwrap().insert(vmid, addresses.into());
    }

    pub fn connect(&self) -> TestConnection {
        TestConnection::open(self.api.ports[0], &self.read("pve-root-ca.pem"))
    }

    #[track_caller]
    pub fn send_as(&self, headers: &str, line: &str, body: &str) -> TestResponse {
        self.connect().send(line, headers, body).expect("a reply")
    }

    #[track_caller]
    pub fn send(&self, line: &str, body: &str) -> TestResponse {
        self.send_as(&self.admin, line, body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), "").data()
    }

    pub fn log_in(&self, user: &str, password: &str, more: &str) -> TestResponse {
        self.send_as(
            "",
            "POST /access/ticket",
            &format!("username={user}&password={}{more}", encode(password)),
        )
    }

    /// Waits for a task, and returns its exit status.
    pub fn wait_for_task(&self, upid: &str) -> String {
        let path =
            format!("/nodes/{}/tasks/{}/status", upid.split(':').nth(1).unwrap(), encode(upid));
        wait_for(|| self.get(&path)["exitstatus"].as_str().map(String::from))
    }

    /// Starts a task such as `200/status/start`, and returns its UPID.
    #[track_caller]
    pub fn start_task(&self, action: &str) -> String {
        self.send(&format!("POST /nodes/pve/qemu/{action}"), "").data().as_str().unwrap().into()
    }

    pub fn requests(&self) -> Vec<Value> {
        self.run("api log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A file of `shared/proxmox`, beside the checkout.
pub fn shared_file(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/proxmox").join(name)
}
