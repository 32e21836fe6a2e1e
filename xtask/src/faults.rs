//! `cargo xtask faults`: every kind of fault at every step of each command that changes something.

use anyhow::Result;

use crate::process::{Run, cargo};
use crate::test;

pub fn run() -> Result<()> {
    test::NEEDS.install()?;
    cargo("build --workspace --all-targets --locked").run()?;
    let mut tests =
        cargo("test --workspace --locked --test e2e -- --skip vm:: --nocapture faults::");
    eprintln!("This is slow, and prints only at the end.");
    let output = tests.env("PVELINK_TEST_EVERY_FAULT", "1").read()?;
    output.lines().filter_map(|line| line.strip_prefix("faults: ")).for_each(|it| println!("{it}"));
    Ok(())
}
