//! The input and output of the `ssh` or the shell that the node program runs under.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pvelink_model::protocol::MAX_LINE;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, DuplexStream};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::ssh::StderrTail;

pub(super) type ProcessInput = Box<dyn AsyncWrite + Send + Unpin>;
type ProcessOutput = Box<dyn AsyncRead + Send + Sync + Unpin>;

/// The `ssh` or the shell that the node program runs under.
pub(super) struct NodeProcess {
    /// With the task that reads its errors. `None` for a shell behind the API.
    pub child: Option<(Child, JoinHandle<()>)>,
    stdout: BufReader<ProcessOutput>,
    stderr: Arc<Mutex<StderrTail>>,
}

impl NodeProcess {
    /// `command` must have pipes for its input, output and errors.
    pub fn spawn(mut command: Command) -> std::io::Result<(Self, ProcessInput)> {
        let mut child = command.kill_on_drop(true).spawn()?;
        let stdin: ProcessInput = Box::new(child.stdin.take().expect("piped"));
        let stdout = BufReader::<ProcessOutput>::new(Box::new(child.stdout.take().expect("piped")));
        let mut errors = BufReader::new(child.stderr.take().expect("piped"));
        let stderr = Arc::<Mutex<StderrTail>>::default();
        let noted = Arc::clone(&stderr);
        let reader = tokio::spawn(async move {
            while let Some(line) = read_line(&mut errors).await {
                noted.lock().expect("never poisoned").push(&String::from_utf8_lossy(&line));
            }
        });
        Ok((Self { child: Some((child, reader)), stdout, stderr }, stdin))
    }

    pub fn on_terminal(terminal: DuplexStream) -> (Self, ProcessInput) {
        let (screen, keyboard) = tokio::io::split(terminal);
        let stdout = BufReader::<ProcessOutput>::new(Box::new(screen));
        (Self { child: None, stdout, stderr: Arc::default() }, Box::new(keyboard))
    }

    pub async fn line(&mut self) -> Option<Vec<u8>> {
        read_line(&mut self.stdout).await
    }

    pub fn note(&self, text: &str) {
        self.stderr.lock().expect("never poisoned").push(text);
    }

    pub fn clear_output(&self) {
        *self.stderr.lock().expect("never poisoned") = StderrTail::default();
    }

    /// What was printed, once the process has had a moment to end.
    pub async fn final_output(&mut self) -> StderrTail {
        // Bounded, since a proxy command may outlive ssh and keep the pipe open.
        if let Some((child, reader)) = &mut self.child {
            let ended = async { tokio::join!(child.wait(), reader) };
            let _ = timeout(Duration::from_secs(1), ended).await;
        }
        self.stderr.lock().expect("never poisoned").clone()
    }
}

/// The next line, or the next piece of one that is too long.
async fn read_line(reader: &mut BufReader<impl AsyncRead + Unpin>) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let length = reader.take(MAX_LINE).read_until(b'\n', &mut line).await.ok()?;
    (length > 0).then_some(line)
}
