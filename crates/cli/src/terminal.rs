//! Results on stdout; progress, warnings and errors on stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use pvelink_model::text::{drives_terminal, printable};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Whether a person is there to answer a prompt.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Writes a result. A reader that has gone, such as `head`, is no error.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Ends the program as clap would, but an argument that it quotes cannot drive the terminal.
pub fn refuse(error: &clap::Error) -> ! {
    if std::env::args_os().any(|word| word.to_string_lossy().contains(drives_terminal))
        && error.use_stderr()
    {
        let lines: Vec<String> = error.to_string().lines().map(printable).collect();
        let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
        std::process::exit(error.exit_code());
    }
    error.exit()
}

pub fn warn(message: &impl Display) {
    say("warning", message);
}

pub fn error(message: &impl Display) {
    say("error", message);
}

/// Progress that is worth keeping in a log.
pub fn note(message: &impl Display) {
    let _ = writeln!(io::stderr(), "{}", laid_out(&message.to_string()));
}

fn say(kind: &str, message: &impl Display) {
    note(&format!("{kind}: {message}"));
}

/// A message made safe to show, with its details indented between the first line and the fix.
pub fn laid_out(message: &str) -> String {
    let line = |(index, line): (usize, &str)| {
        let is_placed = index == 0 || line.starts_with(' ') || line.starts_with("fix: ");
        format!("{}{}", if is_placed { "" } else { "  " }, printable(line))
    };
    message.lines().enumerate().map(line).collect::<Vec<_>>().join("\n")
}

/// A line that shows long work on a terminal, and nothing in a pipe. It clears itself when dropped.
pub fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(120));
    }
    spinner
}

/// Logs our own crates only: a library's log might hold a header with a secret.
pub fn start_log(verbosity: u8) {
    let level = match verbosity {
        0 => std::env::var("PVELINK_LOG")
            .ok()
            .filter(|level| !level.is_empty())
            .and_then(|level| level.parse().ok()),
        1 => Some(LevelFilter::INFO),
        2 => Some(LevelFilter::DEBUG),
        _ => Some(LevelFilter::TRACE),
    };
    if let Some(level) = level {
        let format = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_timer(tracing_subscriber::fmt::time::uptime());
        tracing_subscriber::registry()
            .with(format)
            .with(Targets::new().with_target("pvelink", level))
            .init();
    }
}
