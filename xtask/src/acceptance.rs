//! `cargo xtask acceptance`: the API's end-to-end tests, against the Proxmox that the connection
//! variables name. `cargo xtask test` runs the same tests in the lab.

use anyhow::{Result, ensure};

use crate::install::apt;
use crate::process::{RunCommand, cargo};

pub fn run() -> Result<()> {
    let needed = [
        "PM_API_URL",
        "PM_API_TOKEN_ID",
        "PM_API_TOKEN_SECRET",
        "PVELINK_SSH",
        "LAB_ROOT_PASSWORD",
    ];
    let unset: Vec<_> =
        needed.into_iter().filter(|name| std::env::var_os(name).is_none()).collect();
    ensure!(
        unset.is_empty(),
        "no Proxmox to test against\n\
         fix: set {} for an administrator of a test cluster, and PVELINK_CA if its CA is its own",
        unset.join(", ")
    );
    apt::install(&["openssh-client"])?;
    cargo("build --locked -p pvelink").run()?;
    cargo("test --locked -p pvelink-tests --test e2e acceptance:: -- --test-threads 1")
        .env("PVELINK_ACCEPTANCE", "1")
        .run()
}
