//! Handing a key to `ssh` without touching the disk or a command line.

use std::path::PathBuf;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;

use super::{SshKey, StderrTail, piped_command, without_prompts};
use crate::{ConnectError, ConnectResult};

/// An `ssh-agent` that holds one key, and ends when this is dropped or the process dies.
#[derive(Debug)]
pub struct SshAgent {
    pub socket: PathBuf,
    _process: Child,
}

impl SshAgent {
    pub async fn start(key: &SshKey) -> ConnectResult<Self> {
        // The shell waits for its input to close, which even SIGKILL of pvelink brings about.
        const CLEAN_UP: &str =
            r#"trap "" PIPE; echo; read -r _; kill "$SSH_AGENT_PID"; rm -rf "$0""#;
        let failed = |program, cause: std::io::Error| ConnectError::no_program(program, &cause);
        // Not TMPDIR: a socket's path is limited to about 100 bytes.
        let folder = tempfile::Builder::new().prefix("pvelink-").tempdir_in("/tmp");
        let folder = folder.map_err(|cause| failed("ssh-agent", cause))?;
        let socket = folder.path().join("agent");
        let mut agent = piped_command("ssh-agent");
        agent.arg("-a").arg(&socket).args(["sh", "-c", CLEAN_UP]).arg(folder.path());
        // In a group of its own, so that Ctrl-C does not end it before it has cleaned up.
        agent.process_group(0).stderr(Stdio::null());
        let mut process = agent.spawn().map_err(|cause| failed("ssh-agent", cause))?;
        let mut ready = BufReader::new(process.stdout.take().expect("piped"));
        if !matches!(ready.read_line(&mut String::new()).await, Ok(1..)) {
            return Err(ConnectError::no_program("ssh-agent", &"it ended at once"));
        }
        let _ = folder.keep();

        let mut add = piped_command("ssh-add");
        without_prompts(&mut add).args(["-q", "-"]).env("SSH_AUTH_SOCK", &socket);
        let added = async {
            let mut add = add.spawn()?;
            add.stdin.take().expect("piped").write_all(key.expose().as_bytes()).await?;
            add.wait_with_output().await
        };
        let added = added.await.map_err(|cause| failed("ssh-add", cause))?;
        if !added.status.success() {
            return Err(ConnectError::BadKey { stderr: StderrTail::of(&added.stderr).to_string() });
        }
        Ok(Self { socket, _process: process })
    }
}
