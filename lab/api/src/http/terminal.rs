//! Imitates pveproxy's websocket, and termproxy behind it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::{ServerConnection, StreamOwned};

use super::request::IncomingRequest;
use crate::cluster::StandInCluster;
use crate::files::user::ROOT;
use crate::locks::lock_mutex;

const MAX_PAYLOAD: usize = 128 << 10;
/// How often to poll. One thread serves both directions, since a TLS stream cannot be split.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

type TlsStream = StreamOwned<ServerConnection, TcpStream>;

pub fn is_websocket_upgrade(request: &IncomingRequest) -> bool {
    request.header("upgrade").is_some_and(|it| it.eq_ignore_ascii_case("websocket"))
        && request.path().ends_with("websocket")
}

/// Takes over a connection whose request `vncwebsocket` has admitted.
pub fn serve(
    cluster: &StandInCluster,
    request: &IncomingRequest,
    stream: TlsStream,
) -> io::Result<()> {
    let port = request.params().and_then(|params| params.get("port")?.parse().ok());
    let proxy = port.and_then(|port| lock_mutex(&cluster.proxies).remove(&port));
    let proxy = proxy.ok_or(ErrorKind::ConnectionRefused)?;
    let _ = proxy.task.send(());
    let mut client = WebSocket::accept(request, stream)?;

    let mut input = Vec::new();
    let line = loop {
        if let Some(end) = input.iter().position(|byte| *byte == b'\n') {
            break input.drain(..=end).collect::<Vec<_>>();
        }
        client.receive(&mut input)?;
    };
    if line != format!("{}:{}\n", proxy.user, proxy.ticket).as_bytes() {
        return Err(ErrorKind::PermissionDenied.into());
    }
    client.send(b"OK")?;

    let (mut pty, mut process) = cluster.backend.terminal(&proxy.node, proxy.user == ROOT)?;
    let pty_output = spawn_pty_reader(pty.try_clone()?);
    let outcome = relay(&mut client, input, &mut pty, &pty_output);
    // The process may have exited already.
    let _ = process.kill();
    process.wait()?;
    outcome
}

fn spawn_pty_reader(mut pty: impl Read + Send + 'static) -> Receiver<Vec<u8>> {
    let (sender, pty_output) = channel();
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = pty.read(&mut buffer) {
            let _ = sender.send(buffer[..length].to_vec());
        }
    });
    pty_output
}

fn relay(
    client: &mut WebSocket,
    mut input: Vec<u8>,
    pty: &mut impl Write,
    pty_output: &Receiver<Vec<u8>>,
) -> io::Result<()> {
    let mut remaining = 0;
    loop {
        while !input.is_empty() {
            if remaining == 0 {
                let Some(length) = take_header(&mut input) else { break };
                remaining = length;
            }
            let length = remaining.min(input.len());
            pty.write_all(input.drain(..length).as_slice())?;
            remaining -= length;
        }
        match pty_output.try_recv() {
            Ok(bytes) => client.send(&bytes)?,
            Err(TryRecvError::Empty) => client.receive(&mut input)?,
            Err(TryRecvError::Disconnected) => return Ok(()),
        }
    }
}

/// Consumes the header `0:LENGTH:` and anything before it, and returns the length. As in termproxy,
/// a header that has only partly arrived is lost.
fn take_header(input: &mut Vec<u8>) -> Option<usize> {
    while input.len() >= 2 {
        if input.remove(0) == b'0' {
            input.remove(0);
            let end = input.iter().position(|byte| *byte == b':')?;
            let digits: Vec<_> = input.drain(..=end).take(end).collect();
            return String::from_utf8_lossy(&digits).parse().ok();
        }
    }
    None
}

struct WebSocket {
    stream: TlsStream,
    frames: Vec<u8>,
}

impl WebSocket {
    fn accept(request: &IncomingRequest, mut stream: TlsStream) -> io::Result<Self> {
        let is_current = request.header("sec-websocket-version") == Some("13");
        let key = request.header("sec-websocket-key").filter(|_| is_current);
        let key =
            format!("{}258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key.ok_or(ErrorKind::InvalidData)?);
        let accept = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, key.as_bytes()));
        let protocol = request.header("sec-websocket-protocol");
        let protocol =
            protocol.map(|it| format!("Sec-WebSocket-Protocol: {it}\r\n")).unwrap_or_default();
        write!(
            stream,
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\
             Sec-WebSocket-Accept: {accept}\r\n{protocol}\r\n"
        )?;
        stream.sock.set_read_timeout(Some(POLL_INTERVAL))?;
        Ok(Self { stream, frames: Vec::new() })
    }

    fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        let head = match u16::try_from(payload.len()).map_err(io::Error::other)?.to_be_bytes() {
            [0, short @ ..=125] => vec![0x82, short],
            [high, low] => vec![0x82, 126, high, low],
        };
        self.stream.write_all(&[&head, payload].concat())
    }

    /// Waits briefly for frames, and appends their payloads to `input`.
    fn receive(&mut self, input: &mut Vec<u8>) -> io::Result<()> {
        let mut buffer = [0; 16 << 10];
        match self.stream.read(&mut buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => self.frames.extend(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        while let Some(payload) = self.take_frame()? {
            input.extend(payload);
        }
        Ok(())
    }

    /// Takes the next complete frame. Like Proxmox, this closes the connection if the frame is
    /// fragmented, uses an extension, has no mask or is too long.
    fn take_frame(&mut self) -> io::Result<Option<Vec<u8>>> {
        let [kind, size, ..] = self.frames[..] else { return Ok(None) };
        let (short, width) = match size & 0x7f {
            126 => (0, 2),
            127 => (0, 8),
            short => (usize::from(short), 0),
        };
        let start = 2 + width + 4;
        let Some(head) = self.frames.get(2..start).map(<[u8]>::to_vec) else { return Ok(None) };
        let (long, mask) = head.split_at(width);
        let length = long.iter().fold(short, |length, byte| length << 8 | usize::from(*byte));
        if ![0x81, 0x82].contains(&kind) || size < 0x80 || length > MAX_PAYLOAD {
            return Err(ErrorKind::InvalidData.into());
        }
        if self.frames.len() < start + length {
            return Ok(None);
        }
        let payload = self.frames.drain(..start + length).skip(start);
        Ok(Some(payload.zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()))
    }
}
