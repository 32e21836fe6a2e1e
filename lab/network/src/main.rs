//! The command behind `cargo xtask networks`. It also starts itself inside the VM.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use pvelink_networks::{runner, suite};

/// Runs the cases of lab/networks under a real kernel
#[derive(Parser)]
#[command(bin_name = "cargo xtask networks")]
struct NetworksArguments {
    /// The names of cases, in which * stands for any text; by default, all cases
    #[arg(value_name = "GLOB")]
    globs: Vec<String>,
    /// Only the cases that `cargo xtask test` runs
    #[arg(long)]
    sample: bool,
    /// Show what pvelink prints
    #[arg(short, long)]
    verbose: bool,
    /// The binary to test; by default, this checkout's debug build
    #[arg(long, value_name = "FILE")]
    pvelink: Option<PathBuf>,
    /// How many VMs share the cases; by default, one for each core
    #[arg(short, long, value_name = "N")]
    jobs: Option<usize>,
    /// The VM's number, and how many VMs there are
    #[arg(long, hide = true, value_delimiter = ',')]
    in_vm_share: Vec<usize>,
    #[arg(long, hide = true)]
    in_vm_case: Option<String>,
}

fn main() -> ExitCode {
    match run(NetworksArguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Says whether every case passed.
fn run(arguments: NetworksArguments) -> Result<bool> {
    let NetworksArguments { globs, sample, verbose, pvelink, jobs, in_vm_share, in_vm_case } =
        arguments;
    if let Some(name) = in_vm_case {
        return runner::run_case(&name, verbose);
    }
    if let [job, jobs] = in_vm_share[..] {
        return runner::run_share(job, jobs, verbose).map(|()| true);
    }
    let pvelink = pvelink.unwrap_or(std::env::current_exe()?.with_file_name("pvelink"));
    let jobs = jobs.unwrap_or(std::thread::available_parallelism()?.get());
    suite::run(&suite::choose(&globs, sample)?, &pvelink, jobs, verbose)
}
