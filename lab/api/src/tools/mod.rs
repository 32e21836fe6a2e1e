//! Implements `pvesh`, `pveum` and `pvesm`, and the control command `api`.
//!
//! All of them run inside the process that serves the cluster. The programs on a node's `PATH` only
//! send their arguments there over a Unix socket, and print the output.

mod invocation;
mod options;
mod print;
mod pveum;
mod switches;

use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use serde::{Deserialize, Serialize};

use crate::cluster::StandInCluster;

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolOutput {
    pub code: u8,
    pub stdout: String,
    pub stderr: String,
}

impl ToolOutput {
    fn success(stdout: String) -> Self {
        Self { stdout, ..Self::default() }
    }

    fn failure(code: u8, stderr: String) -> Self {
        Self { code, stderr, ..Self::default() }
    }
}

impl StandInCluster {
    /// Runs a command line, the tool's name first, as root on a node.
    pub fn run(self: &Arc<Self>, node: &str, line: &[&str]) -> ToolOutput {
        match line {
            ["api", ..] => switches::run(self, line),
            ["pvesh", rest @ ..] => invocation::pvesh(self, node, rest),
            ["pveum" | "pvesm", ..] => pveum::run(self, node, line),
            _ => ToolOutput::failure(127, format!("no such tool: {}\n", line.join(" "))),
        }
    }

    /// Answers [`run_remotely`].
    pub fn serve_tools(self: &Arc<Self>, listener: UnixListener) {
        let cluster = self.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let cluster = cluster.clone();
                thread::spawn(move || {
                    let (node, line): (String, Vec<String>) =
                        serde_json::from_reader(BufReader::new(&socket))?;
                    let line: Vec<_> = line.iter().map(String::as_str).collect();
                    send(&socket, &cluster.run(&node, &line))
                });
            }
        });
    }
}

/// [`StandInCluster::run`], from another process.
pub fn run_remotely(socket: &Path, node: &str, line: &[String]) -> io::Result<ToolOutput> {
    let socket = UnixStream::connect(socket)?;
    send(&socket, &(node, line))?;
    socket.shutdown(Shutdown::Write)?;
    Ok(serde_json::from_reader(BufReader::new(socket))?)
}

/// Sends a message in one write. serde would otherwise make a write for each quote in a log.
fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&serde_json::to_vec(message)?)
}
