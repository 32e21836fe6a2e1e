//! Passes on what long tasks report. Terraform shows no progress, so that goes to the log.

use pvelink_cluster::access::SetupReporter;
use pvelink_cluster::files::ProgressSink;
use pvelink_model::advice::Message;

use crate::schema::Operation;

impl ProgressSink for Operation {
    fn step(&self, what: &str, _: Option<u64>) {
        tracing::info!("{what}");
    }

    fn warning(&self, message: Message) {
        self.warn(message);
    }
}

impl SetupReporter for Operation {
    /// Only a dry run and an export have output.
    fn output(&self, _: &str) -> std::io::Result<()> {
        Ok(())
    }
}
