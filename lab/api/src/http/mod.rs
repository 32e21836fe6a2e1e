//! Imitates pveproxy: serves HTTP over TLS, with a thread for each connection.

mod proxy;
mod reply;
mod request;
mod terminal;
mod upload;

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustls::{ServerConnection, StreamOwned};

use self::reply::OutgoingResponse;
use self::request::IncomingRequest;
use crate::cluster::StandInCluster;

const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const REQUESTS_PER_CONNECTION: usize = 100;
const TLS_HANDSHAKE: u8 = 0x16;

impl StandInCluster {
    /// Serves a node's API from now on. While the node is down, nothing is answered.
    pub fn serve(self: &Arc<Self>, node: &str, listener: TcpListener) {
        let (cluster, node) = (self.clone(), node.to_owned());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (cluster, node) = (cluster.clone(), node.clone());
                // An error here only means that the client has gone.
                thread::spawn(move || serve_connection(&cluster, &node, socket).ok());
            }
        });
    }
}

fn serve_connection(
    cluster: &Arc<StandInCluster>,
    node: &str,
    socket: TcpStream,
) -> io::Result<()> {
    socket.set_read_timeout(Some(IDLE_TIMEOUT))?;
    socket.set_nodelay(true)?;
    let mut first = [0];
    if socket.peek(&mut first)? == 0 || !cluster.backend.is_up(node) {
        return Ok(());
    }
    if first != [TLS_HANDSHAKE] {
        return redirect(socket);
    }
    let session = ServerConnection::new(cluster.tls(node)?).map_err(io::Error::other)?;
    let mut stream = BufReader::new(StreamOwned::new(session, socket));
    for served in 1..=REQUESTS_PER_CONNECTION {
        let Ok(request) = IncomingRequest::read(&mut stream) else { break };
        let is_up = || cluster.backend.is_up(node);
        let reply = is_up().then(|| proxy::answer(cluster, node, &request, &mut stream)).flatten();
        let Some(reply) = reply.filter(|_| is_up()) else { return Ok(()) };
        if reply.status == 200 && terminal::is_websocket_upgrade(&request) {
            return terminal::serve(cluster, &request, stream.into_inner());
        }
        let keeps_alive =
            reply.status < 400 && request.keeps_alive() && served < REQUESTS_PER_CONNECTION;
        stream.get_mut().write_all(&reply.encode(&request, keeps_alive)?)?;
        if !keeps_alive {
            break;
        }
    }
    // An empty reply has no `Content-Length`, so closing the connection marks its end.
    let mut stream = stream.into_inner();
    stream.conn.send_close_notify();
    stream.flush()?;
    // Closing with unread input would reset the connection, and the client would lose the reply.
    stream.sock.shutdown(std::net::Shutdown::Write)?;
    io::copy(&mut stream.sock.take(1 << 24), &mut io::sink()).map(drop)
}

fn redirect(socket: TcpStream) -> io::Result<()> {
    let mut stream = BufReader::new(socket);
    let request = IncomingRequest::read(&mut stream)?;
    let location =
        format!("https://{}{}", request.header("host").unwrap_or_default(), request.target);
    let reply = OutgoingResponse {
        header: Some(("Location", location)),
        ..OutgoingResponse::empty(301, "Moved Permanently")
    };
    stream.get_mut().write_all(&reply.encode(&request, false)?)
}
