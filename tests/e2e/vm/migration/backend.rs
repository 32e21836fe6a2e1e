//! A server for Terraform's `http` state backend, on the lab's loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

/// Starts the server, and returns its URL.
pub fn serve(state: Arc<Mutex<String>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/state", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
            let body = std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap();
            let mut state = state.lock().unwrap();
            if head.first().is_some_and(|line| line.starts_with("POST")) {
                *state = body;
            }
            let _ = write!(
                &stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{state}",
                state.len()
            );
        }
    });
    url
}
