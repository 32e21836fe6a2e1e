//! `pvelink doctor`.

use std::fmt::Write;
use std::path::Path;

use pvelink_cluster::doctor::{CheckResult, CheckStatus, run_checks};

use crate::connection::Connection;
use crate::error::{Outcome, Result};
use crate::progress::Progress;
use crate::{NODE_PROGRAM, terminal};

/// Check the API, the login, privileges, storage, SSH and every node, and say how to mend them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pvelink doctor --profile ci")]
pub struct Doctor;

impl Doctor {
    pub async fn run(self, connection: Connection) -> Result<Outcome> {
        let flags = connection.flags(terminal::is_interactive());
        let progress = Progress::still("checking...");
        let findings = run_checks(flags, NODE_PROGRAM, Path::new(".")).await;
        drop(progress);
        let mut report = String::new();
        for CheckResult { topic, status, text } in &findings {
            let mark = match status {
                CheckStatus::Pass => "ok",
                CheckStatus::Note => "note",
                CheckStatus::Fail => "FAIL",
            };
            let _ = writeln!(
                report,
                "{mark:<4}  {topic}: {}",
                terminal::laid_out(&terminal::worded(text.clone())).replace('\n', "\n      ")
            );
        }
        terminal::print(&report)?;
        match findings.iter().filter(|finding| finding.status == CheckStatus::Fail).count() {
            0 => Ok(Outcome::Done),
            failed => Err(format!("{failed} of {} checks failed", findings.len()).into()),
        }
    }
}
