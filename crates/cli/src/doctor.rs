//! `pvelink doctor`.

use std::fmt::Write;
use std::path::Path;

use pvelink_cluster::doctor::{Finding, Verdict, examine};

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
        let findings = examine(flags, NODE_PROGRAM, Path::new(".")).await;
        drop(progress);
        let mut report = String::new();
        for Finding { topic, verdict, text } in &findings {
            let mark = match verdict {
                Verdict::Pass => "ok",
                Verdict::Advice => "note",
                Verdict::Fail => "FAIL",
            };
            let _ = writeln!(
                report,
                "{mark:<4}  {topic}: {}",
                terminal::laid_out(&terminal::worded(text.clone())).replace('\n', "\n      ")
            );
        }
        terminal::print(&report)?;
        match findings.iter().filter(|finding| finding.verdict == Verdict::Fail).count() {
            0 => Ok(Outcome::Done),
            failed => Err(format!("{failed} of {} checks failed", findings.len()).into()),
        }
    }
}
