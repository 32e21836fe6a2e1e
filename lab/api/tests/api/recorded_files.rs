//! Recreates the files that the recordings uploaded and downloaded. Only their sizes were recorded.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::LazyLock;

use serde_json::Value;

pub const MULTIPART: &str = "Content-Type: multipart/form-data; boundary=EDGE\r\n";
const IMAGE_SIZE: usize = 196_616;

/// A file of `size` bytes. One of `IMAGE_SIZE` bytes is a qcow2 image of 64 MiB.
fn file(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    if size == IMAGE_SIZE {
        bytes[..4].copy_from_slice(b"QFI\xfb");
        bytes[24..32].copy_from_slice(&(64u64 << 20).to_be_bytes());
    }
    bytes
}

pub fn checksum() -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, &file(IMAGE_SIZE));
    digest.as_ref().iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}

/// The body of a recorded upload.
pub fn form(record: &Value) -> Vec<u8> {
    let mut parts = Vec::new();
    for (field, value) in record["params"].as_object().unwrap() {
        let value = value.as_str().unwrap();
        let head = format!("--EDGE\r\nContent-Disposition: form-data; name=\"{field}\"");
        let described = value.strip_prefix("<multipart file ").and_then(|it| it.split_once(", "));
        parts.push(match described {
            None => (false, format!("{head}\r\n\r\n{value}\r\n").into_bytes()),
            Some((name, size)) => {
                let bytes = file(size.trim_end_matches(" bytes>").parse().unwrap());
                let head = format!("{head}; filename=\"{name}\"\r\n\r\n");
                (true, [head.as_bytes(), &bytes, b"\r\n"].concat())
            }
        });
    }
    parts.sort_by_key(|(is_file, _)| *is_file != (record["step"] == "upload.file-part-first"));
    parts.into_iter().flat_map(|(_, bytes)| bytes).chain(*b"--EDGE--\r\n").collect()
}

/// A recorded URL, moved to a server of our own.
pub fn served(url: &str) -> String {
    static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let lines = BufReader::new(&socket).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let status = if head[0].contains("/cloud.img") { 200 } else { 404 };
                let head = format!("HTTP/1.0 {status} -\r\n\r\n");
                let _ = socket.write_all(&[head.as_bytes(), &file(IMAGE_SIZE)].concat());
            }
        });
        address
    });
    format!("http://{}/{}", *SERVER, url.rsplit('/').next().unwrap())
}
