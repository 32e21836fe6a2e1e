//! Serves plain HTTP/1.1 with a thread for each connection, and injects faults.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use serde_json::Value;

use crate::routes::html;
use crate::{AwxFault, AwxServer};

pub fn serve(listener: TcpListener, server: Arc<Mutex<AwxServer>>) {
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let server = server.clone();
            // An error here only means that the client has gone.
            thread::spawn(move || serve_connection(&server, &socket).ok());
        }
    });
}

fn serve_connection(server: &Mutex<AwxServer>, mut socket: &TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(socket);
    loop {
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let Some((request, _)) = head.first().and_then(|line| line.rsplit_once(' ')) else {
            return Ok(());
        };
        let header = |name: &str| {
            let mut headers = head.iter().filter_map(|line| line.split_once(": "));
            headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).unwrap_or_default().1
        };
        let mut body = Vec::new();
        let length = header("content-length").parse().unwrap_or(0);
        reader.by_ref().take(length).read_to_end(&mut body)?;
        let is_json = header("content-type") == "application/json";
        let body = serde_json::from_slice(&body).ok().filter(|_| is_json).unwrap_or_default();

        let mut server = server.lock().unwrap_or_else(PoisonError::into_inner);
        server.log.push(request.to_owned());
        let fault = server.take_fault(request);
        let reply = match fault {
            Some(AwxFault::Drop) => return Ok(()),
            Some(AwxFault::Status(status)) => html(status),
            _ => server.answer(request, header("authorization"), &body),
        };
        drop(server);
        let (status, body) = match fault {
            Some(AwxFault::LoseReply) => return Ok(()),
            Some(AwxFault::Hang) => return io::copy(&mut reader, &mut io::sink()).map(drop),
            Some(AwxFault::Timeout) => html(504),
            _ => reply,
        };
        let (kind, text) = match body {
            Value::Null => ("text/html", String::new()),
            Value::String(page) => ("text/html", page),
            json => ("application/json", json.to_string()),
        };
        let reply = format!(
            "HTTP/1.1 {status} \r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n{text}",
            text.len()
        );
        socket.write_all(reply.as_bytes())?;
    }
}

impl AwxServer {
    /// Removes and returns the oldest fault that matches `request` and has no requests left to
    /// skip.
    fn take_fault(&mut self, request: &str) -> Option<AwxFault> {
        for (index, rule) in self.fault_rules.iter_mut().enumerate() {
            if request.starts_with(&rule.start) {
                match rule.skip.checked_sub(1) {
                    Some(rest) => rule.skip = rest,
                    None => return Some(self.fault_rules.remove(index).fault),
                }
            }
        }
        None
    }
}
