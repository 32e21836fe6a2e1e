//! `pvelink-lab run`, in three processes: [`isolate`] stays outside, [`init`] is the first in the
//! new namespaces, and [`build`] makes the lab and runs the command.
//!
//! Nothing needs cleaning up. When the first process of a PID namespace ends, the kernel ends the
//! others, and the links and mounts go with them.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use clap::Args;
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::{geteuid, sethostname};

use crate::node::LabNode;
use crate::state::{self, LabSettings};
use crate::{api, guest, host, lan, mounts, pve, scenario, ssh};

/// The programs that the lab runs, and their Debian packages.
const TOOLS: [(&str, &str); 9] = [
    ("ip", "iproute2"),
    ("unshare", "util-linux"),
    ("nsenter", "util-linux"),
    ("setpriv", "util-linux"),
    ("dnsmasq", "dnsmasq-base"),
    ("busybox", "busybox-static"),
    ("nft", "nftables"),
    ("sshd", "openssh-server"),
    ("ssh-keygen", "openssh-client"),
];

/// Variables that would lead a command to the user's real cluster, keys or settings.
const USER_VARIABLES: [&str; 8] = [
    "CONTROLLER_",
    "TOWER_",
    "SSH_AUTH_SOCK",
    "SSH_AGENT_PID",
    "PM_",
    "PVELINK_",
    "VAULT_",
    "XDG_",
];

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    settings: LabSettings,
    /// Add the guests and the surroundings of a file in lab/scenarios
    #[arg(long, value_name = "FILE", conflicts_with = "guests")]
    scenario: Option<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Starts [`init`] in new namespaces, and returns its exit code.
pub fn isolate(_: &RunArguments) -> Result<u8> {
    for (tool, package) in TOOLS {
        ensure!(
            host::PATH.split(':').any(|folder| Path::new(folder).join(tool).exists()),
            "the lab needs `{tool}`\nfix: apt-get install {package}"
        );
    }
    let mut namespaces = vec!["--net", "--mount", "--uts", "--ipc", "--pid", "--kill-child"];
    if !geteuid().is_root() {
        namespaces.extend(["--user", "--map-current-user", "--keep-caps"]);
    }
    host::run_with_stdin(Command::new("unshare").args(&namespaces).arg("true"), "").map_err(|error| {
        anyhow::anyhow!(
            "this user may not make namespaces\n  {}\nfix: run as root, or allow user namespaces \
             (Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)",
            error.to_string().trim()
        )
    })?;
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(format!(":/usr/sbin:/sbin:{}/bin", state::DIR));

    // A script's background job ignores SIGINT, and so would every program that a test interrupts.
    let mut lab = Command::new("env");
    lab.args(["--default-signal=INT", "setpriv"]);
    // unshare ignores SIGTERM, so this process stays as its parent, and the lab is killed when it
    // dies.
    lab.args(["--pdeathsig", "KILL", "unshare", "--mount-proc"]).args(namespaces);
    lab.arg(std::env::current_exe()?).arg("init").args(std::env::args_os().skip(2));
    host::remove_variables(&mut lab, &USER_VARIABLES);
    Ok(code(lab.env("PATH", path).status()?))
}

/// Sets up the workstation as PID 1 of the lab, and starts [`build`].
pub fn init(arguments: &RunArguments) -> Result<u8> {
    ensure!(std::process::id() == 1, "`init` is internal\nfix: use `pvelink-lab run`");
    // `mount_over` is not used, because it would keep the files of an enclosing lab.
    mounts::mount_new("tmpfs", "/run")?;
    for folder in ["bin", "home", "hosts", "locks", "log"] {
        fs::create_dir_all(state::path(folder))?;
    }
    let prefix = arguments.scenario.as_deref().map(scenario::install).transpose()?.flatten();
    let prefix = prefix.unwrap_or(arguments.settings.prefix);
    let settings = &LabSettings { prefix, ..arguments.settings.clone() };
    settings.save()?;
    state::write(state::path("path"), std::env::var("PATH")?)?;
    state::write(state::path("truth.json"), "{}\n")?;
    symlink(std::env::current_exe()?, state::path("bin/pvelink-lab"))?;
    mounts::write_etc(&state::path("etc"), "workstation", &state::path("home"), settings)?;
    mounts::mount_over("/etc", Some(&state::path("etc")))?;
    sethostname("workstation")?;
    host::reset_network()?;

    // As PID 1, this process reaps orphans. If it also built the lab, reaping would steal the exit
    // statuses of the builder's own children, so the builder is another process.
    let mut builder = Command::new(std::env::current_exe()?);
    let builder =
        builder.arg("build").args(std::env::args_os().skip(2)).spawn()?.id().cast_signed();
    loop {
        match wait()? {
            WaitStatus::Exited(pid, code) if pid.as_raw() == builder => return Ok(code.try_into()?),
            WaitStatus::Signaled(pid, ..) if pid.as_raw() == builder => return Ok(crate::FAILED),
            _ => {}
        }
    }
}

/// Builds the nodes and guests, runs the user's command, and returns its exit code.
pub fn build(arguments: &RunArguments) -> Result<u8> {
    let settings = LabSettings::load()?;
    let nodes = LabNode::all(&settings);
    let guests = pve::create(&settings)?;
    ssh::authorize_administrator()?;
    lan::build(&settings)?;
    std::thread::scope(|scope| {
        let builders: Vec<_> = nodes.iter().map(|it| scope.spawn(|| it.build(&settings))).collect();
        builders.into_iter().try_for_each(|it| it.join().expect("building does not panic"))
    })?;
    guest::start_all(&[guests, scenario::build(&settings, &nodes[0])?].concat())?;

    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]).envs(ssh::variables(&nodes[0])?);
    command.env("HOME", state::path("home")).env("USER", "root").env("LOGNAME", "root");
    command.env("LAB_TRUTH", state::path("truth.json")).envs(api::serve(&settings, &nodes)?);
    let status = command.status();
    Ok(code(status.with_context(|| format!("cannot run {}", arguments.command[0].display()))?))
}

pub fn with_awx(command: &[OsString]) -> Result<u8> {
    let awx = pvelink_lab_awx::AwxStandIn::start()?;
    awx.job_template("deploy", None, None);
    let status = Command::new(&command[0]).args(&command[1..]).envs(awx.variables()).status();
    Ok(code(status.with_context(|| format!("cannot run {}", command[0].display()))?))
}

/// The exit code, as a shell would report it.
fn code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(crate::FAILED)
}
