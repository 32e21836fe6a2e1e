//! `pm_debug` and `pm_log_*`.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;

use pvelink_connect::parse_bool;
use pvelink_model::text::excerpt;
use pvelink_tfplugin::{Diagnostic, Path};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use super::arguments::Arguments;

pub fn start(arguments: &Arguments) -> Result<(), Diagnostic> {
    let config = arguments.config;
    let debug =
        arguments.get("pm_debug", parse_bool)?.unwrap_or_default().then_some(LevelFilter::DEBUG);
    let (writer, level) = if config["pm_log_enable"].as_bool() == Some(true) {
        let path = config["pm_log_file"].as_str().filter(|path| !path.is_empty());
        let path = path.unwrap_or("terraform-plugin-proxmox.log");
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
        let file = file.map_err(|error| {
            Diagnostic::warning(format!("cannot log to {}: {error}", excerpt(path)))
                .at("pm_log_file")
        })?;
        let levels = config["pm_log_levels"].entries().map(|(key, name)| level(key, name.as_str()));
        let level = levels.collect::<Result<Vec<_>, _>>()?.into_iter().chain(debug).max();
        (BoxMakeWriter::new(file), level.unwrap_or(LevelFilter::INFO))
    } else if let Some(level) = debug {
        (BoxMakeWriter::new(std::io::stderr), level)
    } else {
        return Ok(());
    };
    // Our own crates only: a library's log might hold a header with a secret.
    let log = tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(writer))
        .with(Targets::new().with_target("pvelink", level));
    // PVELINK_LOG may have set the global one. Every call runs on this thread.
    std::mem::forget(tracing::subscriber::set_default(log));
    Ok(())
}

fn level(key: &str, name: Option<&str>) -> Result<LevelFilter, Diagnostic> {
    match name.unwrap_or_default() {
        _ if key == "_capturelog" => Ok(LevelFilter::DEBUG),
        "panic" | "fatal" => Ok(LevelFilter::ERROR),
        name => name.parse().map_err(|_| {
            let message = "that is no log level, so nothing is logged\nfix: use error, warn, info, debug or trace";
            Diagnostic::warning(message).at(Path::from("pm_log_levels").key(key))
        }),
    }
}
