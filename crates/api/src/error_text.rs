//! Turning text from a server or a library into one line of an error message.

use std::time::Duration;

use itertools::Itertools;
use pvelink_model::text::printable;

/// A server's text on one line, so that it cannot control a terminal or pose as a hint.
pub(crate) fn one_line(text: &str) -> String {
    let line = text.split_whitespace().join(" ");
    printable(&line.chars().take(1000).collect::<String>())
}

/// The innermost cause, without the operating system's error number.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(source) => root_cause(source),
        None => error.to_string().split(" (os error").next().unwrap_or_default().to_owned(),
    }
}

pub(crate) fn silent_for(timeout: Duration) -> String {
    format!("silent for {} s", timeout.as_secs())
}
