//! Shows the progress and the output of `setup` on the terminal.

use std::io;

use pvelink_cluster::access::SetupReporter;
use pvelink_model::advice::Message;

use crate::terminal;

/// What goes to stdout: the commands of a dry run, or exported secrets.
pub enum TerminalSetupReporter {
    Script,
    Secrets,
}

impl SetupReporter for TerminalSetupReporter {
    fn progress(&self, text: &str) {
        terminal::note(&text);
    }

    fn warning(&self, message: Message) {
        terminal::warn(message);
    }

    fn output(&self, text: &str) -> io::Result<()> {
        match self {
            Self::Script => terminal::print(text),
            Self::Secrets => terminal::print_secret(text),
        }
    }
}
