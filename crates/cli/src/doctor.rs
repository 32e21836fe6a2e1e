//! `pvelink doctor`.

use std::fmt::Write;
use std::path::Path;

use pvelink_cluster::doctor::{CheckResult, CheckStatus, run_checks};

use crate::connection::ConnectionArgs;
use crate::error::{CommandResult, ExitOutcome};
use crate::node_program::NODE_PROGRAM;
use crate::progress::ProgressGuard;
use crate::terminal;

/// Check the API, the login, privileges, storage, SSH and every node, and say how to fix them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pvelink doctor --profile ci")]
pub struct DoctorArgs;

impl DoctorArgs {
    pub async fn run(self, connection: ConnectionArgs) -> CommandResult<ExitOutcome> {
        let flags = connection.flags(terminal::is_interactive());
        let progress = ProgressGuard::without_spinner("checking...");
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
                terminal::indent_details(&terminal::worded(text.clone())).replace('\n', "\n      ")
            );
        }
        terminal::print(&report)?;
        match findings.iter().filter(|finding| finding.status == CheckStatus::Fail).count() {
            0 => Ok(ExitOutcome::Done),
            failed => Err(format!("{failed} of {} checks failed", findings.len()).into()),
        }
    }
}
