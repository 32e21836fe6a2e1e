//! Generates small disk images, and serves them over HTTP.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use pvelink_tests::Run;

pub const WORKSTATION: &str = "198.19.255.2";

/// A valid, empty qcow2 image of 64 MiB. Different values of `mark` give different files.
pub fn qcow2(mark: u8) -> Vec<u8> {
    const CLUSTER: usize = 1 << 16;
    // The header, the table of reference counts, its one block, and the first-level table.
    let mut bytes = vec![0; 4 * CLUSTER];
    let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
    put(0, b"QFI\xfb\0\0\0\x02");
    for (at, number) in
        [(20, 16u32), (28, 64 << 20), (36, 1), (44, 3 << 16), (52, 1 << 16), (56, 1)]
    {
        put(at, &number.to_be_bytes());
    }
    put(CLUSTER + 4, &(2u32 << 16).to_be_bytes());
    put(2 * CLUSTER, &[0, 1, 0, 1, 0, 1, 0, 1]);
    put(CLUSTER - 1, &[mark]);
    bytes
}

/// A raw image of 4 MiB. It has a run of zeros in the middle, and ends with what looks like a
/// multipart boundary.
pub fn raw() -> Vec<u8> {
    let mut bytes = vec![0; 4 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes[..20_000]);
    let end = b"\r\n--pvelink--\r\n";
    bytes[(4 << 20) - end.len()..].copy_from_slice(end);
    bytes
}

/// Runs a shell script in `folder`, and returns what it printed.
#[track_caller]
pub fn sh(folder: &Path, script: &str) -> String {
    Command::new("sh").args(["-ec", script]).current_dir(folder).succeeds().stdout
}

/// Serves the files of a folder until the test ends. `/moved/NAME` redirects to `/NAME`, and
/// `/private/NAME` needs the login `me:hunter2`.
pub struct WebServer {
    pub base: String,
    /// Each file that was sent, and to which address.
    sent: Arc<Mutex<Vec<String>>>,
}

impl WebServer {
    /// `address` is this machine's address, as the nodes see it.
    pub fn serve(address: &str, folder: &Path) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        let (sent, folder) = (Arc::new(Mutex::new(Vec::new())), folder.to_owned());
        let log = Arc::clone(&sent);
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(path) = head.first().and_then(|it| it.split([' ', '?']).nth(1)) else {
                    continue;
                };
                let name = path.rsplit('/').next().unwrap();
                let (status, body) = match std::fs::read(folder.join(name)) {
                    _ if path.starts_with("/moved/") => {
                        (format!("302 Found\r\nLocation: /{name}"), Vec::new())
                    }
                    _ if path.starts_with("/private/")
                        && !head.iter().any(|line| line.ends_with(": Basic bWU6aHVudGVyMg==")) =>
                    {
                        ("401 Unauthorized".to_owned(), Vec::new())
                    }
                    Ok(bytes) => {
                        log.lock()
                            .unwrap()
                            .push(format!("{name} to {}", socket.peer_addr().unwrap().ip()));
                        ("200 OK".to_owned(), bytes)
                    }
                    Err(_) => ("404 Not Found".to_owned(), Vec::new()),
                };
                let head = format!("HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
                let _ = socket.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        Self { base, sent }
    }

    /// The downloads since the last call, such as `a.img to 198.18.0.2`.
    pub fn sent(&self) -> Vec<String> {
        std::mem::take(&mut self.sent.lock().unwrap())
    }
}
