//! `cargo xtask faults`: injects every kind of fault at every step of each command that changes
//! something.

use std::fs::File;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::process::{RunCommand, cargo};
use crate::{test, workspace};

/// The modules of `tests/e2e/faults`.
const PARTS: [&str; 4] = ["setup", "template", "provider", "awx"];

/// `words` is empty, or one of [`PARTS`] followed by optional text that a case's name must contain.
pub fn run(words: &[&str]) -> Result<()> {
    let (parts, text) = match words {
        [] => (&PARTS[..], String::new()),
        [part, text @ ..] if PARTS.contains(part) => (&words[..1], text.join(" ")),
        [part, ..] => bail!("there is no part `{part}`\nfix: give one of {}", PARTS.join(", ")),
    };
    test::PREREQUISITES.install()?;
    cargo("build --workspace --all-targets --locked").run()?;

    // A lab shows its output only when it ends, so progress is read from a log file.
    let path = workspace::target().join("faults.log");
    std::fs::write(&path, "")?;
    let mut log = File::open(&path)?;
    let mut tests = cargo("test --workspace --locked --test e2e -- --quiet --test-threads 6");
    tests.args(parts.iter().map(|part| format!("faults::{part}::")));
    tests.env("PVELINK_TEST_EVERY_FAULT", text).env("PVELINK_TEST_FAULT_LOG", &path);
    let mut tests = tests.spawn()?;
    loop {
        let status = tests.try_wait()?;
        std::io::copy(&mut log, &mut std::io::stdout())?;
        if let Some(status) = status {
            ensure!(status.success(), "not every fault was recovered from: see {}", path.display());
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}
