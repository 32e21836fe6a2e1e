//! `cargo xtask dist try`: installs pvelink in each supported way, and creates VMs with it in a
//! lab.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{folder, pack};
use crate::install::{Prerequisites, hashicorp};
use crate::process::{RunCommand, cargo, command};
use crate::terraform::ExampleProject;
use crate::{lab, workspace};

pub fn run() -> Result<()> {
    Prerequisites {
        packages: &["git", "unzip"],
        tools: &[hashicorp::TERRAFORM],
        ..Prerequisites::LAB
    }
    .install()?;
    ensure!(folder().join(pack::deb()).exists(), "nothing is packed\nfix: cargo xtask dist");
    cargo("build --locked -p pvelink-lab").run()?;
    let outside = tempfile::tempdir()?;
    let place = |method: &str| outside.path().join(method);
    let unpack = |program: &str, option: &str, file: String| {
        let mut unpack = command(program);
        unpack.arg(option).arg(folder().join(file)).current_dir(outside.path());
        unpack
    };

    fs::create_dir(place("archive"))?;
    unpack("tar", "-xf", pack::archive()).args(["-C", "archive"]).run()?;
    test_in_lab(&place("archive/bin"), "program")?;

    unpack("dpkg-deb", "-x", pack::deb()).arg("deb").run()?;
    test_in_lab(&place("deb/usr/bin"), "program")?;

    test_in_lab(outside.path(), "provider")?;

    let url = format!("file://{}", workspace::root().display());
    let mut install = cargo("install --locked pvelink --git");
    install.arg(url).arg("--root").arg(place("cargo")).current_dir(outside.path()).run()?;
    test_in_lab(&place("cargo/bin"), "program")?;
    println!("The archive, the .deb, the provider's zip and `cargo install --git` all work.");
    Ok(())
}

fn test_in_lab(bin: &Path, mode: &str) -> Result<()> {
    lab::enter("--guests 2", None, bin, &["dist", mode])
}

pub fn in_lab(mode: &str) -> Result<()> {
    let project = ExampleProject::clones()?;
    let terraform = |line: &str| {
        let mut terraform = project.command(&format!("terraform {line}"));
        // With no `setup`, the provider needs the administrator's variables.
        let variables = std::env::vars().filter(|(name, _)| {
            mode == "provider" && (name.starts_with("PM_") || name.starts_with("PVELINK_"))
        });
        terraform.envs(variables).capture_stdout()
    };
    if mode == "provider" {
        let mirror = project.0.join("terraform.d/plugins/registry.terraform.io/pvelink/proxmox");
        fs::create_dir_all(&mirror)?;
        fs::copy(folder().join(pack::provider_zip()), mirror.join(pack::provider_zip()))?;
    } else {
        lab::command_line("pvelink setup").current_dir(&project.0).capture_stdout()?;
        lab::check(&project.command("pvelink ip --format map").capture_stdout()?)?;
        project.command("pvelink provider install").capture_stdout()?;
    }
    for vmid in lab::real_addresses()?.keys() {
        lab::control(&format!("stop {vmid}"))?;
    }
    terraform("init")?;
    terraform("apply -auto-approve")?;
    let found = lab::check(&terraform("output -json addresses")?)?;
    ensure!(found.len() == 9, "{} VMs have an address, not nine", found.len());
    println!("Nine VMs were made, and came back with the addresses that they hold.");
    Ok(())
}
