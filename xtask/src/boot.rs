//! `cargo xtask boot`: the slow test, from a cloud image to a login in a real guest.

use std::time::Instant;

use anyhow::Result;

use crate::install::{Prerequisites, cloud_image, hashicorp};
use crate::process::{RunCommand, cargo};

const PREREQUISITES: Prerequisites = Prerequisites {
    packages: &["genisoimage", "qemu-system-x86", "qemu-utils"],
    tools: &[hashicorp::TERRAFORM],
    ..Prerequisites::LAB
};

pub fn run() -> Result<()> {
    PREREQUISITES.install()?;
    let image = cloud_image::build()?;
    // This selects the same packages as `cargo xtask test`, so that neither task forces a rebuild
    // for the other.
    cargo("build --workspace --locked --bins --test e2e").run()?;
    let start = Instant::now();
    cargo("test --workspace --locked --test e2e -- --ignored --nocapture boot::")
        .env("PVELINK_TEST_IMAGE", image)
        .run()?;
    eprintln!("The test took {} s.", start.elapsed().as_secs());
    Ok(())
}
