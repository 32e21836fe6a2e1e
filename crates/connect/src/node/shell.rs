//! From root's login shell on a terminal to a clean pipe to one command.
//!
//! Only fixed text is typed at the prompt. All else passes once the terminal is raw and the shell
//! is gone, so nothing of it is echoed or kept.

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::process::{Input, Process};

const PATIENCE: Duration = Duration::from_secs(30);
/// `login` drops what is typed before the shell runs, and no prompt can be told from a banner.
const ASK_AGAIN: Duration = Duration::from_secs(1);

/// Whether `command` is now running.
pub(super) async fn run(process: &mut Process, input: &mut Input, command: &str) -> bool {
    // The quotes keep the terminal's echo of a line from passing for the answer to it.
    let ready = async {
        loop {
            input.write_all(b" unset HISTFILE; echo pvelink-'ready'\n").await.ok()?;
            if let Ok(answer) = timeout(ASK_AGAIN, skip_to(process, "pvelink-ready")).await {
                break answer?;
            }
        }
        let line = format!(" stty raw -echo -iexten && echo pvelink-'raw' && exec {command}\n");
        input.write_all(line.as_bytes()).await.ok()?;
        skip_to(process, "pvelink-raw").await
    };
    let is_running = timeout(PATIENCE, ready).await == Ok(Some(()));
    if is_running {
        process.forget_noise();
    }
    is_running
}

/// `None` if the terminal closes first.
async fn skip_to(process: &mut Process, mark: &str) -> Option<()> {
    loop {
        let line = String::from_utf8_lossy(&process.line().await?).into_owned();
        if line.trim_end().ends_with(mark) {
            return Some(());
        }
        if !line.contains("pvelink") {
            process.note(&line);
        }
    }
}
