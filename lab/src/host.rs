//! A machine in the lab, which is a set of network, mount and UTS namespaces that one process keeps
//! open.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, sethostname};

use crate::node::LabNode;
use crate::state::{self, LabSettings};
use crate::{lan, mounts};

/// Root's `PATH` on a node.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Debug)]
pub struct LabHost {
    pub name: String,
    pub pid: u32,
}

impl LabHost {
    /// Where the lab's first process, and the user's command, run.
    pub fn workstation() -> Self {
        Self { name: "workstation".into(), pid: 1 }
    }

    pub fn find(name: &str) -> Result<Self> {
        let pid = fs::read_to_string(pid_file(name)).ok().and_then(|text| text.parse().ok());
        let pid = pid.with_context(|| {
            format!("no host `{name}` is running\nfix: name a node, a running guest's vmid, or lan")
        })?;
        Ok(Self { name: name.into(), pid })
    }

    /// Makes a host that does nothing by itself.
    pub fn create(name: &str) -> Result<Self> {
        HostProcess::spawn(name, &["hold", name])?.wait_for_stage()?;
        Self::find(name)
    }

    /// Moves this process into new namespaces, and registers them as the host `name`. The process
    /// must have only one thread.
    pub fn enter_new_namespaces(name: &str, hostname: &str) -> Result<Self> {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS)?;
        sethostname(hostname)?;
        reset_network()?;
        match LabNode::named(name) {
            Ok(node) => node.mount()?,
            Err(_) => {
                ["/var/lib", "/run"].iter().try_for_each(|it| mounts::mount_over(it, None))?;
            }
        }
        state::write(pid_file(name), std::process::id().to_string())?;
        Self::find(name)
    }

    /// A command that will run on this host. It can be started from any other host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", PATH).stdin(Stdio::null());
        command.args(["--net", "--mount", "--uts", "--target", &self.pid.to_string()]).arg(program);
        command
    }

    /// Runs `ip` commands, one on each line.
    pub fn ip(&self, lines: &str) -> Result<()> {
        run_with_stdin(self.command("ip").args(["-batch", "-"]), lines)
            .with_context(|| format!("cannot set up the network of {}", self.name))
    }

    /// Starts a server that logs to `log/NAME.log`, and waits until it has logged `ready`.
    pub fn serve(&self, name: &str, command: &[&str], ready: &str) -> Result<u32> {
        let log = log_file(name);
        let mut server = (self.command(command[0]).args(&command[1..]).process_group(0))
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn()?;
        let is_ready = || state::read(&log).is_ok_and(|text| text.contains(ready));
        state::wait_until(name, || is_ready() || !matches!(server.try_wait(), Ok(None)))?;
        ensure!(is_ready(), "{name} did not start\n{}", state::read(&log)?);
        Ok(server.id())
    }

    /// Replaces this process with `command` on this host. The current folder is kept if the host
    /// has it too.
    pub fn exec(&self, command: &[OsString]) -> Result<()> {
        let folder = std::env::current_dir()?;
        for kind in ["net", "uts", "mnt"] {
            setns(File::open(format!("/proc/{}/ns/{kind}", self.pid))?, CloneFlags::empty())?;
        }
        let mut process = Command::new(&command[0]);
        process.args(&command[1..]).current_dir(if folder.is_dir() {
            &folder
        } else {
            Path::new("/")
        });
        if LabNode::named(&self.name).is_ok() {
            remove_variables(&mut process, &["PVELINK_", "PM_"]);
            let mut path = OsString::from("/usr/local/sbin:");
            path.push(std::env::var_os("PATH").unwrap_or_default());
            process.env("HOME", "/root").env("PATH", path);
        }
        Err(process.exec()).with_context(|| format!("cannot run {}", command[0].display()))
    }

    /// The processes in this host's network namespace.
    pub fn processes(&self) -> Result<Vec<Pid>> {
        let namespace = |process: &Path| process.join("ns/net").read_link().ok();
        let Some(own) = namespace(Path::new(&format!("/proc/{}", self.pid))) else {
            return Ok(Vec::new());
        };
        let entries = fs::read_dir("/proc")?.flatten();
        let inside = entries.filter(|entry| namespace(&entry.path()).as_ref() == Some(&own));
        Ok(inside
            .filter_map(|it| it.file_name().to_str()?.parse().ok())
            .map(Pid::from_raw)
            .collect())
    }

    /// Kills every process on this host, like a power cut.
    pub fn destroy(self) -> Result<()> {
        for process in self.processes()? {
            // The process may have exited in the meantime.
            let _ = kill(process, Signal::SIGKILL);
        }
        Ok(fs::remove_file(pid_file(&self.name))?)
    }
}

/// The process that sets up a new host and keeps it alive. It prints a line at each stage of its
/// start-up.
pub struct HostProcess {
    name: String,
    stages: BufReader<ChildStdout>,
}

impl HostProcess {
    pub fn spawn(name: &str, arguments: &[&str]) -> Result<Self> {
        let mut command = LabHost::workstation().command(std::env::current_exe()?);
        command.args(arguments).process_group(0);
        let mut child =
            command.stdout(Stdio::piped()).stderr(File::create(log_file(name))?).spawn()?;
        let stages = BufReader::new(child.stdout.take().context("no pipe")?);
        std::thread::spawn(move || child.wait());
        Ok(Self { name: name.into(), stages })
    }

    /// Waits for the next stage.
    pub fn wait_for_stage(&mut self) -> Result<()> {
        let alive = self.stages.read_line(&mut String::new())? > 0;
        ensure!(alive, "{} did not start\n{}", self.name, state::read(log_file(&self.name))?);
        Ok(())
    }

    /// Tells the parent process, if it is still waiting, that the next stage is reached.
    pub fn report_stage() {
        let _ = writeln!(std::io::stdout());
    }
}

/// The main function of the process that [`LabHost::create`] starts.
pub fn hold(name: &str, settings: &LabSettings) -> Result<()> {
    let host = LabHost::enter_new_namespaces(name, name)?;
    if name == lan::NAME {
        lan::route(&host, settings)?;
    }
    HostProcess::report_stage();
    loop {
        std::thread::park();
    }
}

/// Resets the settings that a new network namespace inherits from the real machine. IPv6 is turned
/// off, because it would send unsolicited traffic.
pub fn reset_network() -> Result<()> {
    mounts::mount_new("sysfs", "/sys")?;
    sysctl("ipv4/ip_forward", 0)?;
    for setting in ["rp_filter", "arp_ignore", "arp_announce", "arp_filter", "proxy_arp"] {
        sysctl(&format!("ipv4/conf/all/{setting}"), 0)?;
        sysctl(&format!("ipv4/conf/default/{setting}"), 0)?;
    }
    sysctl("ipv6/conf/default/disable_ipv6", 1)?;
    run_with_stdin(Command::new("ip").args(["link", "set", "lo", "up"]), "")
}

/// Sets a file below `/proc/sys/net` for this process's own host.
pub fn sysctl(name: &str, value: u8) -> Result<()> {
    fs::write(format!("/proc/sys/net/{name}"), value.to_string())
        .with_context(|| format!("cannot set net/{name}"))
}

/// Runs `command` with `input` on stdin. If the command fails, the error holds its stderr.
pub fn run_with_stdin(command: &mut Command, input: &str) -> Result<()> {
    let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()))
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    // If the command has stopped reading, its exit status gives the reason.
    let _ = child.stdin.take().context("no pipe")?.write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}\n{input}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// Removes the variables that start with one of `prefixes`. `PVELINK_TEST_*` are kept, because they
/// tell tests where their tools are.
pub fn remove_variables(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in std::env::vars_os() {
        let has = |prefix: &&str| name.to_string_lossy().starts_with(prefix);
        if prefixes.iter().any(has) && !has(&"PVELINK_TEST_") {
            command.env_remove(name);
        }
    }
}

fn pid_file(name: &str) -> PathBuf {
    state::path("hosts").join(name)
}

fn log_file(name: &str) -> PathBuf {
    state::path(format!("log/{name}.log"))
}
